"""The audit's detectors as one ensemble: its folder, its fingerprints, and its outputs for the reasoner."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras
import numpy as np
import polars as pl
from safetensors.numpy import save
from scipy.special import softmax

from evidencekit.ensembles import ALL, NONE, Outputs, check_names
from evidencekit.runs import RunFolder, write_json
from evidencekit.tables.spec import fold

from .. import attacks, defences, stored  # noqa: F401 - `defences` tells Keras of a layer in the stored models.
from ..fingerprints import Fingerprint, fingerprint
from ..robustness import Samples, logits
from .settings import ATTACKS, SPARSE_MOVE
from .space import Space
from .threat import Threat

_RIDGE = 1e-6
_SHOWN, _STRETCHES = 8, 40
_ODDNESS, _AT_LIMITS = "oddness", "at limits"


@dataclass(frozen=True)
class Contents:
    """What `contents.json` holds. `shown` are the numbers that go to the reasoner as they are."""

    members: tuple[str, ...]
    classes: tuple[str, ...]
    space: Space
    shown: tuple[str, ...]
    spec: dict[str, Any]

    def __post_init__(self) -> None:
        check_names(self.members)


@dataclass(frozen=True)
class TableEnsemble:
    """Each member maps the inputs of `contents.space` to logits."""

    contents: Contents
    members: dict[str, keras.Model]
    centre: np.ndarray
    whitening: np.ndarray

    @classmethod
    def of(cls, contents: Contents, members: dict[str, keras.Model], x: np.ndarray) -> TableEnsemble:
        variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(x, rowvar=False)))
        return cls(contents, members, x.mean(axis=0), axes / np.sqrt(variances.clip(0) + _RIDGE))

    def save(self, folder: Path) -> None:
        stored.save_models(self.members, folder)
        write_json(folder / "contents.json", self.contents)
        (folder / "spread.safetensors").write_bytes(save({"centre": self.centre, "whitening": self.whitening.copy()}))

    @classmethod
    def load(cls, folder: Path) -> TableEnsemble:
        contents = RunFolder(folder).read("contents.json", Contents)
        spread = stored.load_arrays(folder / "spread.safetensors")
        return cls(contents, stored.load_models(contents.members, folder), spread["centre"], spread["whitening"])

    def outputs(self, cells: pl.DataFrame, about: pl.DataFrame) -> Outputs:
        """`oddness` is the log of the Mahalanobis distance. It leaps where a row breaks a law that ties its columns."""
        space = self.contents.space
        x = space.samples(cells, np.zeros(len(cells))).x
        limits = [(cells[n.name] <= n.low) | (cells[n.name] >= n.high) for n in space.numbers if not n.fixed]
        measured = {
            _ODDNESS: np.log10(np.linalg.norm((x - self.centre) @ self.whitening, axis=1) + 1e-9).round(3),
            _AT_LIMITS: sum((at.fill_null(False).to_numpy() for at in limits), np.zeros(len(x))),
        }
        # As they are written in the table, or the digits that an attack leaves behind would give it away.
        decimals = {number.name: number.decimals for number in space.numbers}
        measured |= {name: cells[name].to_numpy().round(decimals[name]) for name in self.contents.shown}
        said = softmax([logits(model, x) for model in self.members.values()], axis=-1)
        return Outputs(self.contents.members, self.contents.classes, said, measured, about)

    def fingerprints(self, threat: Threat, samples: Samples, seed: int) -> list[Fingerprint]:
        found = []
        for member, model in self.members.items():
            start, clean = threat.switched(model, samples), logits(model, samples.x)
            for name in ATTACKS:
                budget = f"{threat.sparse} by {SPARSE_MOVE:g}" if name == "JSMA" else f"peak {threat.epsilon:g}"
                attacked = logits(model, threat.attack(name, model, start, seed))
                found.append(fingerprint(member, name, budget, self.contents.classes, samples.y, clean, attacked))
        return found

    def staged(self, threat: Threat, cells: pl.DataFrame, y: np.ndarray, seed: int) -> Outputs:
        """Every row clean, and half of them under each attack: on all members at once, or on one of them."""
        rng, samples = np.random.default_rng(seed), threat.space.samples(cells, y)
        models = {ALL: attacks.joint(self.members), **self.members}
        aims = np.array([ALL] * len(self.members) + list(self.members))
        # A row's versions and its neighbours share a group, so that the reasoner is not tested on what it was tuned on.
        about = pl.DataFrame(
            {"label": np.array(self.contents.classes)[y], "group": np.arange(len(y)) * _STRETCHES // len(y)}
        )
        parts = [self.outputs(cells, about.with_columns(perturbation=pl.lit(NONE), target=pl.lit(None, pl.String)))]
        for name in ATTACKS:
            aim = np.where(rng.random(len(y)) < 0.5, rng.choice(aims, len(y)), "")
            for target in (target for target in models if target in aim):
                rows = np.flatnonzero(aim == target)
                x = threat.attack(name, models[target], threat.switched(models[target], samples.take(rows)), seed)
                # An attack may leave alone a row that is already misread. That would teach a false alarm.
                if (moved := (x != samples.x[rows]).any(axis=1)).any():
                    marked = about[rows[moved]].with_columns(perturbation=pl.lit(name), target=pl.lit(target))
                    parts.append(self.outputs(threat.space.cells(cells[rows[moved]], x[moved]), marked))
        return Outputs.joined(parts)


def shown_numbers(space: Space, exploited: Sequence[str]) -> tuple[str, ...]:
    """The most exploited first. The builder ignores letter case, so no two may differ only in that."""
    numbers, kept = [number.name for number in space.numbers], {fold(_ODDNESS): "", fold(_AT_LIMITS): ""}
    for name in [name for name in exploited if name in numbers] + numbers:
        kept.setdefault(fold(name), name)
    return tuple(filter(None, kept.values()))[:_SHOWN]
