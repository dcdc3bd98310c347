"""Typed rows, the order of their history, and their file in a run."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from evidencekit.cases import case_ids
from evidencekit.errors import InputError
from evidencekit.readers import Columns, columns
from evidencekit.tables.arrays import coded, side_by_side

_VALUE = "value."
_PLACE = "place."


@dataclass(frozen=True)
class Streams:
    """Rows in the order of their history. A stream is an entity in one file and group."""

    index: np.ndarray
    """The rows of each stream in turn, as they happened."""
    stream: np.ndarray
    """The stream of each of those."""

    @cached_property
    def place(self) -> np.ndarray:
        """Where each row is in `index`."""
        place = np.empty_like(self.index)
        place[self.index] = np.arange(len(place), dtype=place.dtype)
        return place

    def first(self, rows: np.ndarray) -> np.ndarray:
        """Whether each of these rows opens its stream."""
        place = self.place[rows]
        return (place == 0) | (self.stream[place - 1] != self.stream[place])


@dataclass(frozen=True)
class Rows:
    """Rows in the order read.

    `about` has `source`, `row`, `group`, `entity`, `time` and `label`. `values` has the evidence columns, numbers as
    floats and categories as text. `places` has the columns that locate an asset, as written. Those of a large table
    are on disk, so work on them one at a time.
    """

    about: pl.DataFrame
    values: Mapping[str, pl.Series]
    places: Mapping[str, pl.Series]

    def __len__(self) -> int:
        return self.about.height

    def ids(self) -> pl.Series:
        return case_ids(self.about)

    def assets(self) -> pl.Series:
        """What each row is about, as written: its entity and the other columns that locate it."""
        if not self.places:
            return pl.repeat("", len(self), eager=True)
        return side_by_side(self.places.values(), " / ")

    @cached_property
    def entities(self) -> tuple[pl.Series, np.ndarray]:
        return coded(self.about["entity"])

    @cached_property
    def labels(self) -> tuple[pl.Series, np.ndarray]:
        return coded(self.about["label"])

    def labelled(self, classes: Sequence[str]) -> np.ndarray:
        """Whether each row is of one of these classes."""
        names, which = self.labels
        return np.array([*(name in classes for name in names), False])[which]

    def classes(self, labels: Sequence[str]) -> np.ndarray:
        """The position of each row's label among these, or -1."""
        names, which = self.labels
        return np.array([*(labels.index(name) if name in labels else -1 for name in names), -1])[which]

    def times(self) -> pl.Series:
        """A row without one has that of the row before it in its file."""
        time = self.about["time"]
        partly = 0 < time.null_count() < len(time)
        return self.about.select(pl.col("time").forward_fill().over("source")).to_series() if partly else time

    @cached_property
    def recordings(self) -> np.ndarray:
        """A number for each file and group."""
        sources, groups = (coded(self.about[name])[1] for name in ("source", "group"))
        return sources.astype(np.int64) * (groups.max(initial=0) + 1) + groups

    @cached_property
    def arrival(self) -> np.ndarray:
        """The rows of each file and group in turn, as they happened."""
        return np.lexsort((self.times().fill_null(-np.inf).to_numpy(), self.recordings)).astype(np.int32)

    @cached_property
    def streams(self) -> Streams:
        key = self.recordings * len(self.entities[0]) + self.entities[1]
        index = self.arrival[np.argsort(key[self.arrival], kind="stable")]
        return Streams(index, np.cumsum(np.diff(key[index], prepend=-1) != 0, dtype=np.int32))

    def take(self, index: np.ndarray) -> Rows:
        if len(index) == len(self) and (index == np.arange(len(self))).all():
            return self
        positions = pl.Series(index, dtype=pl.UInt32)
        return Rows(self.about[positions], *(Columns.of(held).take(index) for held in (self.values, self.places)))

    def readings(self, index: np.ndarray) -> Rows:
        """Less than `take`, and far smaller: only the times, entities and values, which features are derived from."""
        taken = Rows(self.about.select("time"), self.values, {}).take(index)
        vars(taken)["entities"] = self.entities[0], self.entities[1][index]
        return taken

    def only(self, names: Iterable[str]) -> Rows:
        """With just these evidence columns."""
        fewer = Rows(self.about, Columns.of(self.values).only(names), self.places)
        vars(fewer).update(vars(self) | vars(fewer))  # The orders that are worked out still hold.
        return fewer

    def to_frame(self, start: int = 0, stop: int | None = None) -> pl.DataFrame:
        named, stop = ((_VALUE, Columns.of(self.values)), (_PLACE, Columns.of(self.places))), stop or len(self)
        return self.about[start:stop].hstack(
            [held.window(name, start, stop).alias(prefix + name) for prefix, held in named for name in held]
        )

    @classmethod
    def from_frame(cls, frame: pl.DataFrame) -> Rows:
        return cls._of(Columns.of({column.name: column for column in frame}))

    @classmethod
    def _of(cls, stored: Columns) -> Rows:
        values, places = (
            stored.named({name.removeprefix(prefix): name for name in stored if name.startswith(prefix)})
            for prefix in (_VALUE, _PLACE)
        )
        about = pl.DataFrame([stored[name] for name in stored if not name.startswith((_VALUE, _PLACE))])
        return cls(about, values, places)

    def save(self, path: Path, side: np.ndarray) -> None:
        """With the split of each row."""
        from pyarrow.parquet import ParquetWriter

        blocks = (
            self.to_frame(start, start + columns.PIECE_ROWS)
            .with_columns(side=side[start : start + columns.PIECE_ROWS])
            .to_arrow()
            for start in range(0, len(self), columns.PIECE_ROWS)
        )
        first = next(blocks)
        text = [field.name for field in first.schema if "string" in str(field.type)]
        settings = {"compression": "zstd", "use_dictionary": text, "write_statistics": False, "store_schema": False}
        with path.open("wb") as file, ParquetWriter(file, first.schema, **settings) as writer:
            writer.write_table(first)
            for block in blocks:
                writer.write_table(block)

    @classmethod
    def load(cls, path: Path) -> tuple[Rows, np.ndarray]:
        names, side = list(stored_frame(path, n_rows=0).columns), stored_frame(path, columns=["side"])["side"]
        if len(side) * len(names) <= columns.HELD_CELLS:
            return cls.from_frame(stored_frame(path).drop("side")), side.to_numpy()

        def read(at: int) -> pl.Series:
            return stored_frame(path, columns=[at]).to_series()

        pieces = {name: [columns.Piece(len(side), partial(read, at))] for at, name in enumerate(names)}
        return cls._of(Columns(pieces).only(name for name in names if name != "side")), side.to_numpy()


def stored_frame(path: Path, **options: Any) -> pl.DataFrame:
    try:
        return pl.read_parquet(path, glob=False, **options)
    except (OSError, pl.exceptions.PolarsError) as error:
        raise InputError(f"{path} is missing or damaged; restore it, or start a new run.") from error
