"""What each format's reader hands on: text cells, before any row is known to be the header."""

from dataclasses import dataclass, field

import polars as pl


@dataclass(frozen=True)
class Grid:
    source: str
    cells: pl.DataFrame  # String columns; their names mean nothing
    names: list[str] | None = None  # where the format stores them apart from the rows
    widths: pl.Series | None = None  # the fields in each row of delimited text, where null may mean absent or blank
    separator: str | None = None
    repairs: dict[str, int] = field(default_factory=dict)
    commas: bool = True  # whether a cell may hold one


def by_position(columns: list[pl.Series]) -> pl.DataFrame:
    """A frame with neutral column names, because a user's may repeat or be taken by polars for patterns."""
    return pl.DataFrame([column.alias(str(index)) for index, column in enumerate(columns)])


def unstacked(cells: pl.Series, width: int) -> pl.DataFrame:
    """Of columns that lie end to end. Working on those takes one call, where a short table's cost is all in calls."""
    height = len(cells) // width
    return by_position([cells.slice(at * height, height) for at in range(width)])
