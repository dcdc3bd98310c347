"""Finding a spec's columns in the tables that were read."""

from collections.abc import Sequence
from difflib import get_close_matches
from pathlib import Path

import polars as pl

from evidencekit.errors import InputError
from evidencekit.readers import Table, find_files, is_missing, parse_times, read_tables
from evidencekit.tables.spec import Spec, fold


def read_all(paths: Sequence[str | Path], spec: Spec) -> list[Table]:
    return [table for path in find_files(paths) for table in read_tables(path, spec.header)]


def find_column(table: Table, name: str) -> str | None:
    if name in table.cells.schema:
        return name
    return next((column for column in table.cells.columns if fold(column) == fold(name)), None)


def column_cells(table: Table, name: str, fix: str = "add it, or correct the spec") -> pl.Series:
    found = find_column(table, name)
    if found is None:
        near = get_close_matches(name, table.cells.columns, n=3, cutoff=0.5) or table.cells.columns[-3:]
        raise InputError(f"{table.source} has no column {name!r} (it has {', '.join(map(repr, near))}); {fix}.")
    return table.cells.get_column(found)


def as_names(cells: pl.Series) -> pl.Series:
    """Cells as the names of things: a missing marker is no name, and 3.0 is 3."""
    return cells.set(is_missing(cells), None).str.replace(r"^(-?\d+)[.,]0+$", "$1")


def row_times(table: Table, spec: Spec) -> pl.Series:
    """Seconds for each row, or nulls where the spec has no time. Several time columns are read as one text."""
    if not spec.time:
        return pl.Series([None] * table.cells.height, dtype=pl.Float64)
    text, *rest = (column_cells(table, name) for name in spec.time)
    for part in rest:
        text = text + " " + part
    return parse_times(text, table.decimal, spec.time_format)
