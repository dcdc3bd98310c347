"""Finding a spec's columns in the tables that were read."""

from collections.abc import Sequence
from difflib import get_close_matches

import polars as pl

from evidencekit.errors import InputError
from evidencekit.readers import Table, is_missing, parse_times
from evidencekit.tables.spec import Spec, fold

_FEW = 10_000


def find_column(table: Table, name: str) -> str | None:
    if name in table.cells:
        return name
    return next((column for column in table.cells if fold(column) == fold(name)), None)


def column_cells(table: Table, name: str, fix: str = "add it, or correct the spec") -> pl.Series:
    found = find_column(table, name)
    if found is None:
        names = list(table.cells)
        near = get_close_matches(name, names, n=3)
        shown = ", ".join(map(repr, near or names[-8:]))
        hint = "the nearest it has: " if near else "it has " if len(names) <= 8 else "it ends with "
        raise InputError(f"{table.source} has no column {name!r} ({hint}{shown}); {fix}.")
    return table.cells[found]


def as_names(cells: pl.Series) -> pl.Series:
    """Cells as the names of things: a missing marker is no name, and 3.0 is 3."""
    cells, name = cells.alias("cell"), cells.name
    if len(cells) > _FEW and len(distinct := cells.unique()) <= _FEW:
        return cells.replace_strict(distinct, as_names(distinct), return_dtype=pl.String).alias(name)
    return cells.set(is_missing(cells), None).str.replace(r"^(-?\d+)[.,]0+$", "$1").alias(name)


def time_cells(table: Table, names: Sequence[str]) -> pl.Series:
    """Several time columns, such as a date and an hour, are read as one text."""
    text, *rest = (column_cells(table, name) for name in names)
    for part in rest:
        text = text + " " + part
    return text


def row_times(table: Table, spec: Spec) -> pl.Series:
    """Seconds for each row, or nulls where the spec has no time."""
    if not spec.time:
        return pl.repeat(None, table.height, dtype=pl.Float64, eager=True)
    return parse_times(time_cells(table, spec.time), table.decimal, spec.time_format, spec.day_first)
