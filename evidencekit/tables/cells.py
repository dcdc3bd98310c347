"""Finding a spec's columns in the tables that were read."""

from collections.abc import Sequence
from difflib import get_close_matches
from pathlib import Path

import polars as pl

from evidencekit.errors import InputError
from evidencekit.readers import Table, find_files, is_missing, parse_times, read_tables
from evidencekit.tables.spec import Spec, fold


def read_all(paths: Sequence[str | Path], spec: Spec) -> list[Table]:
    files, seen = find_files(paths), set()
    for file in files:
        if file.resolve() in seen:
            raise InputError(f"{file} is given twice; name each file once, by itself or by its folder.")
        seen.add(file.resolve())
    return [table for file in files for table in read_tables(file, spec.header)]


def find_column(table: Table, name: str) -> str | None:
    if name in table.cells.schema:
        return name
    return next((column for column in table.cells.columns if fold(column) == fold(name)), None)


def column_cells(table: Table, name: str, fix: str = "add it, or correct the spec") -> pl.Series:
    found = find_column(table, name)
    if found is None:
        names = table.cells.columns
        near = get_close_matches(name, names, n=3)
        shown = ", ".join(map(repr, near or names[-8:]))
        hint = "the nearest it has: " if near else "it has " if len(names) <= 8 else "it ends with "
        raise InputError(f"{table.source} has no column {name!r} ({hint}{shown}); {fix}.")
    return table.cells.get_column(found)


def as_names(cells: pl.Series) -> pl.Series:
    """Cells as the names of things: a missing marker is no name, and 3.0 is 3."""
    return cells.set(is_missing(cells), None).str.replace(r"^(-?\d+)[.,]0+$", "$1")


def time_cells(table: Table, names: Sequence[str]) -> pl.Series:
    """Several time columns, such as a date and an hour, are read as one text."""
    text, *rest = (column_cells(table, name) for name in names)
    for part in rest:
        text = text + " " + part
    return text


def row_times(table: Table, spec: Spec) -> pl.Series:
    """Seconds for each row, or nulls where the spec has no time."""
    if not spec.time:
        return pl.Series([None] * table.cells.height, dtype=pl.Float64)
    return parse_times(time_cells(table, spec.time), table.decimal, spec.time_format, spec.day_first)
