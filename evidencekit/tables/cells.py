"""Finding a spec's columns in the tables that were read."""

import re
from collections.abc import Sequence
from difflib import get_close_matches
from string import ascii_letters, digits

import numpy as np
import polars as pl

from evidencekit.errors import InputError
from evidencekit.readers import Table, is_missing, parse_times
from evidencekit.tables.spec import INVISIBLE, Spec, fold

_FEW = 10_000
_DAY = 86_400
_PLAIN = {"\u00a0": " "} | {chr(ord(plain) + 0xFEE0): plain for plain in ascii_letters + digits}
"""For the no-break space, and full-width letters and digits."""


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
    """Cells as the names of things: a missing marker is no name, 3.0 is 3, and names that look the same are."""
    cells, name = cells.alias("cell"), cells.name
    if len(cells) > _FEW and len(distinct := cells.unique()) <= _FEW:
        return cells.replace_strict(distinct, as_names(distinct), return_dtype=pl.String).alias(name)
    if cells.str.contains(r'[^\x00-\x7f]|^="').any():
        # A name is written ="007" to keep Excel from making a number of it.
        cells = cells.str.strip_chars(INVISIBLE).str.replace(r'^="([^"]*)"$', "$1")
        cells = cells.str.replace_many(_PLAIN).str.normalize("NFC")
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


def doubts_of_clock(table: Table, spec: Spec, seconds: pl.Series) -> dict[str, int]:
    """How many of its `row_times` may mean something other than what they were read as, by the doubt and its cure."""
    known = seconds.drop_nulls().to_numpy()
    if not spec.time or not len(known):
        return {}
    cells = column_cells(table, spec.time[-1]).alias("cell")
    if known.max() >= _DAY:
        rounded = cells.str.contains(r"^[0-9](?:[.,][0-9]{1,5})?E\+1[0-9]$").sum()
        return {"times that a spreadsheet rounded, as to 1.7E+12 (save them with all their digits)": int(rounded)}
    if cells.str.contains(":", literal=True).any():
        midnights = np.count_nonzero((known[:-1] >= _DAY - 3600) & (known[1:] < 3600))
        return {"midnights in times without a date, after which rows count as earlier (add the date)": int(midnights)}
    # Counted in days from 1900, these are the years 2000 to 2040.
    serials = not spec.time_format and known.min() >= 36_526 and known.max() <= 51_136
    if serials and (re.search("(?i)date|stamp", spec.time[0]) or (known != known.round(4)).any()):
        return {"times read as seconds that may be a spreadsheet's day numbers (format those as dates)": len(known)}
    return {}
