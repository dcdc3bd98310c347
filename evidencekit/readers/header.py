"""Which of a grid's first rows are titles, the header and the units."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import polars as pl

from evidencekit.errors import InputError

from .numbers import is_missing, parse_numbers
from .times import are_times

TOP_ROWS = 60
BLANK, WORD, VALUE = range(3)

type Row = Sequence[str | None]


@dataclass(frozen=True)
class Heading:
    titles: int
    names: Row
    data_start: int
    units: Row = ()


def find_heading(source: str, cells: pl.DataFrame, given: Sequence[str] | None) -> Heading:
    """Read the top of `cells`, which are stripped and have no empty rows."""
    top = cells.head(TOP_ROWS)
    rows, kinds = top.rows(), _kinds(top)
    at = _count_titles(kinds)
    named = _names_values(kinds[at], kinds[at + 1 :])
    if given is None:
        if VALUE in kinds[at] and not (named and _words_are_new(rows[at:], kinds[at])) and not _is_numbering(rows[at]):
            raise InputError(
                f"{source} starts with values where its column names should be; add a header row or give `header` "
                "in the spec."
            )
    else:
        given = [name.strip() for name in given]
        # The file's own header wins, since new data may lack the label or order its columns differently.
        own = [
            index for index, row in enumerate(rows) if len(set(given).intersection(row)) * 2 > len(set(row) - {None})
        ]
        if own and own[0] <= at:
            at = next((index for index in reversed(own) if index <= at), at)
        elif named and VALUE not in kinds[at]:
            raise InputError(
                f"{source} has a header row that differs from `header` in the spec; make them agree or remove one."
            )
        else:
            return Heading(0, given, 0)
    if _is_units(rows[at + 1 :], kinds[at + 1 :]):
        return Heading(at, rows[at], at + 2, rows[at + 1])
    return Heading(at, rows[at], at + 1)


def _kinds(top: pl.DataFrame) -> list[list[int]]:
    flat = pl.Series([cell for row in top.rows() for cell in row], dtype=pl.String)
    value = parse_numbers(flat).is_not_null() | parse_numbers(flat, ",").is_not_null()
    value |= are_times(flat.set(value, None)).fill_null(False)
    kinds = ((~is_missing(flat)).cast(pl.Int8) + value.cast(pl.Int8)).to_list()
    return [kinds[start : start + top.width] for start in range(0, len(kinds), top.width)]


def _names_values(row: list[int], below: list[list[int]]) -> bool:
    """Whether the row has a word above a column of numbers or times."""
    for index, kind in enumerate(row):
        column = [other[index] for other in below] if kind == WORD else []
        if column.count(VALUE) > 2 * column.count(WORD):
            return True
    return False


def _count_titles(kinds: list[list[int]]) -> int:
    """Titles are the rows above a row of names that is fuller than each of them."""
    filled = [len(row) - row.count(BLANK) for row in kinds]
    titles = 0
    for index in range(1, filled.index(max(filled)) + 1):
        above, row = max(filled[:index]), kinds[index]
        # Any two of these signs will do: a header may hold a number, and a table may hold none.
        signs = (VALUE not in row) + _names_values(row, kinds[index + 1 :]) + (above * 2 <= filled[index])
        if filled[index] > above and signs >= 2:
            titles = index
    return titles


def _is_numbering(row: Row) -> bool:
    """Whether the numbers in the row count the columns, as pandas names those of an array."""
    numbers = [cell for cell in row if cell and cell[-1].isdecimal() and not cell[0].isalpha()]
    if len(numbers) < 2 or numbers[0] not in ("0", "1") or (numbers[0] == "1" and len(numbers) < 5):
        return False
    return all(second == str(int(first) + 1) for first, second in pairwise(numbers))


def _is_units(rows: Sequence[Row], kinds: list[list[int]]) -> bool:
    """Units are words, at least one of them above numbers, or only the dashes that stand for no unit."""
    if not rows or VALUE in kinds[0]:
        return False
    return not "".join(filter(None, rows[0])).strip("-") or (
        _names_values(kinds[0], kinds[1:]) and _words_are_new(rows, kinds[0])
    )


def _words_are_new(rows: Sequence[Row], kinds: list[int]) -> bool:
    """Whether no word of the first row recurs in its column, as a class or a device's name would."""
    first, later = rows[0], [row for row in rows[1:] if row != rows[0]]
    return all(row[index] != first[index] for index, kind in enumerate(kinds) if kind == WORD for row in later)
