"""Tables of text, cast by a complete spec into one set of typed rows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from evidencekit.cases import case_ids
from evidencekit.errors import InputError
from evidencekit.readers import Table, is_missing, parse_numbers
from evidencekit.tables.cells import as_names, column_cells, find_column, row_times
from evidencekit.tables.labels import row_classes
from evidencekit.tables.spec import BY_FILE, BY_FOLDER, Column, Spec

_VALUE = "value."
_PLACE = "place."


@dataclass(frozen=True)
class Rows:
    """Rows in the order read.

    `about` has `source`, `row`, `group`, `entity`, `time` and `label`. `values` has the evidence columns, numbers as
    floats and categories as text. `places` has the columns that locate an asset, as written.
    """

    about: pl.DataFrame
    values: dict[str, pl.Series]
    places: dict[str, pl.Series]

    def __len__(self) -> int:
        return self.about.height

    def ids(self) -> pl.Series:
        return case_ids(self.about)

    def assets(self) -> pl.Series:
        """What each row is about, as written: its entity and the other columns that locate it."""
        if not self.places:
            return pl.repeat("", len(self), eager=True)
        named = pl.DataFrame({str(at): cells for at, cells in enumerate(self.places.values())})
        return named.select(pl.concat_str(pl.all(), separator=" / ", ignore_nulls=True)).to_series()

    def take(self, index: np.ndarray) -> Rows:
        return Rows.from_frame(self.to_frame()[index])

    def to_frame(self) -> pl.DataFrame:
        named = ((_VALUE, self.values), (_PLACE, self.places))
        return self.about.hstack(
            [column.alias(prefix + name) for prefix, held in named for name, column in held.items()]
        )

    @classmethod
    def from_frame(cls, frame: pl.DataFrame) -> Rows:
        values, places = (
            {column.name.removeprefix(prefix): column for column in frame if column.name.startswith(prefix)}
            for prefix in (_VALUE, _PLACE)
        )
        about = pl.DataFrame([column for column in frame if not column.name.startswith((_VALUE, _PLACE))])
        return cls(about, values, places)


def load_rows(tables: Sequence[Table], spec: Spec, *, labelled: bool) -> tuple[Rows, Counter[str]]:
    """The rows, and a count of each repair made to them."""
    repairs: Counter[str] = Counter()
    frames = []
    for table in tables:
        repairs.update(table.repairs)
        frames.append(_cast(table, spec, labelled, repairs).to_frame())
    return Rows.from_frame(pl.concat(frames, rechunk=True)), +repairs


def _cast(table: Table, spec: Spec, labelled: bool, repairs: Counter[str]) -> Rows:
    fix = "add that column, since the run reads it for evidence or to tell unfamiliar rows"
    values = {
        name: _cast_column(column_cells(table, name, fix), column, table, repairs)
        for name, column in spec.columns.items()
        if not spec.leaves_out(name)
    }
    places = {
        name: as_names(column_cells(table, name, "add that column, since it says whose row each is"))
        for name in spec.entity or []
    }
    places |= {name: _optional(table, name) for name in spec.locate or []}
    entity = pl.Series([""] * table.cells.height)
    for name in spec.entity or []:
        entity = entity + "/" + places[name].fill_null("").str.to_lowercase()
    times = row_times(table, spec)
    repairs["rows without a time"] += times.null_count() if spec.time else 0
    about = pl.DataFrame({"row": table.rows, "entity": entity.str.slice(1), "time": times}).with_columns(
        source=pl.lit(table.source),
        group=_groups(table, spec),
        label=row_classes(table, spec) if labelled else pl.lit(None, dtype=pl.String),
    )
    return Rows(about, values, places)


def _optional(table: Table, name: str) -> pl.Series:
    if find_column(table, name) is None:
        return pl.Series([None] * table.cells.height, dtype=pl.String)
    return as_names(column_cells(table, name))


def _groups(table: Table, spec: Spec) -> pl.Expr | pl.Series:
    if spec.group == BY_FILE:
        return pl.lit(table.source)
    if spec.group == BY_FOLDER:
        return pl.lit(str(Path(table.source).parent))
    return _optional(table, spec.group).fill_null("") if spec.group else pl.lit("")


def _cast_column(cells: pl.Series, column: Column, table: Table, repairs: Counter[str]) -> pl.Series:
    blank = is_missing(cells)
    repairs["blank cells"] += int(blank.sum())
    if column.type == "category":
        return as_names(cells).str.to_lowercase()
    numbers = parse_numbers(cells, table.decimal)
    unread = numbers.is_null() & ~blank
    if unread.sum() > max(1, len(cells) // 10):
        first = int(unread.arg_true()[0])
        raise InputError(
            f"Column {cells.name!r} of {table.source} should hold numbers but row {table.rows[first]} has "
            f"{cells[first][:40]!r}; correct the cells, or make the column a category in the spec."
        )
    unusable = {
        "cells that are not numbers, read as blank": unread,
        "infinite values, read as blank": numbers.is_infinite(),
        "codes for a missing value, read as blank": numbers.is_in(column.missing or []),
    }
    for repair, found in unusable.items():
        if found.any():
            repairs[repair] += int(found.sum())
            numbers = numbers.set(found.fill_null(False), None)
    return numbers
