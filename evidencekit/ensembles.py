"""What an ensemble said of some signals. Classifiers write this, and the builder reads it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from evidencekit.cases import case_ids

SIGNAL, NONE, ALL = "signal", "none", "all"
"""The prefix of a measurement's column; no attack, or no member; and the target of an attack on every member."""
ATTACK, CLASS, MEMBER = "attack", "final_class", "trusted_member"
"""The names of the decisions about a signal."""
ABOUT = ("label", "perturbation", "target", "noise", "group", "split", "channel", "simulated", "ensemble")
"""The columns of a file that describe a row. None of them is evidence."""
WEIGHT = "weight"
"""After a member's name, it names the measurement of how much say that member had in a fused answer."""
_FORMULA = re.compile(r"(^|[;\t\r\n])(?=[ \"]*[=+@-])(?![+-]\d+(\.\d+)?\Z)")
"""Some spreadsheets part a line at semicolons or tabs, so a cell may start after one. A signed number is no formula."""


def as_cell(name: str) -> str:
    """A name that no spreadsheet takes for a formula.

    >>> as_cell("=1+1"), as_cell("a;@b"), as_cell("-1")
    ('./=1+1', 'a;./@b', '-1')
    """
    return _FORMULA.sub(r"\1./", name)


def _as_cells(names: pl.Series) -> pl.Series:
    changed = {name: cell for name in names.drop_nulls().unique() if (cell := as_cell(name)) != name}
    return names.replace(changed) if changed else names


def check_names(names: Sequence[str]) -> None:
    """The stored name of a member or a decision becomes that of a file, which has to lie in the run."""
    if not all(re.fullmatch(r"\w[\w .+-]*", name) for name in names):
        raise ValueError("a name is not a plain one")


@dataclass(frozen=True)
class Outputs:
    """`about` has the `source` and `row` of each signal, and any of `ABOUT` as text."""

    members: tuple[str, ...]
    classes: tuple[str, ...]
    probabilities: np.ndarray
    """By member, signal and class."""
    measurements: dict[str, np.ndarray]
    about: pl.DataFrame

    def __len__(self) -> int:
        return self.probabilities.shape[1]

    def column(self, name: str) -> pl.Series:
        """One of `ABOUT`, blank if the file lacks it."""
        return self.about.get_column(name, default=pl.repeat(None, len(self), dtype=pl.String, eager=True))

    @cached_property
    def ids(self) -> list[str]:
        return case_ids(self.about).to_list()

    @cached_property
    def places(self) -> list[tuple[str, str, int]]:
        """Each signal's id, source and row."""
        return list(zip(self.ids, self.about["source"], self.about["row"], strict=True))

    @cached_property
    def perturbations(self) -> pl.Series:
        """The attack on each signal, which is none where the file names no attack."""
        return self.column("perturbation").fill_null(NONE)

    @cached_property
    def truth(self) -> np.ndarray:
        """The position in `classes` of each label, or -1."""
        return self.column("label").replace_strict(self.classes, range(len(self.classes)), default=-1).to_numpy()

    @cached_property
    def said(self) -> np.ndarray:
        """Each member's class, by member and signal."""
        return self.probabilities.argmax(axis=2)

    @cached_property
    def confidence(self) -> np.ndarray:
        return self.probabilities.max(axis=2)

    @cached_property
    def mean(self) -> np.ndarray:
        return self.probabilities.mean(axis=0)

    @cached_property
    def votes(self) -> np.ndarray:
        """By signal and class."""
        return (self.said[..., None] == np.arange(len(self.classes))).sum(axis=0)

    @cached_property
    def majority(self) -> np.ndarray:
        """A tie goes to the class with the higher mean probability."""
        return (self.votes + self.mean / 2).argmax(axis=1)

    @cached_property
    def agreement(self) -> np.ndarray:
        """The share of members that name the commonest class."""
        return self.votes.max(axis=1) / len(self.members)

    def take(self, index: np.ndarray) -> Outputs:
        measured = {name: values[index] for name, values in self.measurements.items()}
        return replace(self, probabilities=self.probabilities[:, index], measurements=measured, about=self.about[index])

    @classmethod
    def joined(cls, parts: Sequence[Outputs]) -> Outputs:
        """They have the same members, classes and measurements."""
        return replace(
            parts[0],
            probabilities=np.concatenate([part.probabilities for part in parts], axis=1),
            measurements={n: np.concatenate([part.measurements[n] for part in parts]) for n in parts[0].measurements},
            about=pl.concat([part.about for part in parts], how="diagonal"),
        )

    def to_frame(self) -> pl.DataFrame:
        """In the columns of a file."""
        columns = {
            f"{member}:{name}": own[:, at]
            for member, own in zip(self.members, self.probabilities, strict=True)
            for at, name in enumerate(self.classes)
        }
        columns |= {f"{SIGNAL}:{name}": values for name, values in self.measurements.items()}
        return self.about.hstack(pl.DataFrame(columns))

    def marked(self, ensemble: str, simulated: bool) -> pl.DataFrame:
        """The same as a CSV file may hold it, with the name of these very members."""
        written = replace(
            self,
            members=tuple(map(as_cell, self.members)),
            classes=tuple(map(as_cell, self.classes)),
            measurements={as_cell(name): values for name, values in self.measurements.items()},
            about=self.about.with_columns(_as_cells(cells) for cells in self.about if cells.dtype == pl.String),
        )
        return written.to_frame().with_columns(simulated=pl.lit(simulated), ensemble=pl.lit(ensemble))

    @classmethod
    def from_frame(
        cls, frame: pl.DataFrame, members: tuple[str, ...], classes: tuple[str, ...], measurements: Sequence[str]
    ) -> Outputs:
        said = [[frame[f"{member}:{name}"].to_numpy() for name in classes] for member in members]
        measured = {name: frame[f"{SIGNAL}:{name}"].to_numpy() for name in measurements}
        about = frame.select(name for name in frame.columns if ":" not in name)
        return cls(members, classes, np.array(said).transpose(0, 2, 1), measured, about)
