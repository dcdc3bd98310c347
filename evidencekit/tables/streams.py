"""Telling the files of each stream from those of the cases, and placing their rows in time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl

from evidencekit.errors import NoRows
from evidencekit.progress import log
from evidencekit.readers import Store, Table, is_missing, parse_numbers, parse_times, read_tables
from evidencekit.readers.numbers import parse_quantities, respelt, written_unit
from evidencekit.readers.table import Head
from evidencekit.readers.times import in_nearest_year
from evidencekit.tables.arrays import coded, side_by_side
from evidencekit.tables.cells import as_names, column_cells, find_column, time_cells
from evidencekit.tables.spec import Spec, Stream, fold, named_like

_LINE_LENGTH = 200
FROM = "from:"
"""Before a stream's name, it names the column that says which of its rows a case took."""


def belongs(table: Table, stream: Stream) -> bool:
    """Most of the marking columns will do, so that a file which has lost one is still known."""
    marked = not stream.has or 2 * sum(find_column(table, name) is not None for name in stream.has) > len(stream.has)
    return marked and (not stream.files or named_like(table.source, stream.files))


def read_stream(file: Path, spec: Spec, store: Store, finished: bool = False) -> list[Table]:
    """A file of the cases or of any stream. A log with no rows is one in which nothing happened."""
    named = [stream for stream in spec.streams.values() if named_like(str(file), stream.files)]
    try:
        return read_tables(file, named[0].header if named else spec.header, store, finished)
    except NoRows as error:
        # With no header either, only its name can say which stream it is.
        likely = named or [stream for name, stream in spec.streams.items() if fold(name) in fold(file.name)]
        cells = dict.fromkeys(error.names or (likely[0].has if likely else []), pl.Series(dtype=pl.String))
        table = Table(str(file), cells, pl.Series("row", [], pl.Int64), {}, {}, {}, Head([], [], 0))
        if any(belongs(table, stream) for stream in spec.streams.values()):
            return [table]
        if error.names:
            raise
        log.warning("%s is empty and is named after none of the streams (%s).", file, ", ".join(spec.streams))
        return []


def as_numbers(cells: pl.Series) -> pl.Series:
    """Of a feed's cells."""
    return parse_quantities(cells, None, written_unit(cells))


def microseconds(seconds: np.ndarray) -> np.ndarray:
    """Whole ones, since a sum of seconds may round to either side of a row that lies on a window's edge."""
    return np.round(np.nan_to_num(seconds) * 1e6).astype(np.int64)


def asset_keys(table: Table, names: Sequence[str]) -> pl.Series:
    key = pl.repeat("", table.height, eager=True)
    for name in names:
        cells = column_cells(table, name, "add it, or correct `on` for that stream in the spec")
        key = key + as_names(cells).str.to_lowercase().fill_null("") + "\0"
    return key.alias("key")


@dataclass(frozen=True)
class Feed:
    """The rows of one file that a stream takes. `near` is a time of the cases, for clocks that show no year."""

    table: Table
    stream: Stream
    near: float

    @cached_property
    def chosen(self) -> pl.Series:
        chosen = pl.repeat(True, self.table.height, eager=True)
        for name, value in self.stream.where.items() if self.table.height else ():
            cells = as_names(column_cells(self.table, name, "add it, or correct `where` for that stream in the spec"))
            chosen &= cells.is_in([cell for cell in cells.drop_nulls().unique() if fold(cell) == fold(value)])
        return chosen.fill_null(False)

    @cached_property
    def placed(self) -> pl.DataFrame:
        """Each chosen row that has a time: its position, its asset, and when it became known by the cases' clock."""
        table, stream = self.table, self.stream
        if not table.height:
            return pl.DataFrame(schema={"at": pl.UInt32, "key": pl.String, "time": pl.Float64, "row": pl.Int64})
        times = self._times(time_cells(table, stream.time or []))
        if stream.duration and (found := find_column(table, stream.duration)):
            times += stream.duration_unit * parse_numbers(table.cells[found], table.decimal).fill_null(0).clip(0)
        if stream.end and (found := find_column(table, stream.end)):
            ends = self._times(table.cells[found])
            times = ends.zip_with((ends > times).fill_null(False), times)
        frame = pl.DataFrame([asset_keys(table, list((stream.on or {}).values())), times.alias("time"), table.rows])
        return frame.with_row_index("at").filter(self.chosen).drop_nulls("time")

    @cached_property
    def unread(self) -> int:
        """The cells that a window's summaries pass over, since they hold neither a number nor a blank."""
        columns = map(self.cells, self.stream.numbers or [] if self.stream.match == "window" else [])
        return sum(int((~is_missing(cells.filter(as_numbers(cells).is_null()))).sum()) for cells in columns)

    def _times(self, cells: pl.Series) -> pl.Series:
        times = parse_times(cells, self.table.decimal, self.stream.time_format, self.stream.day_first)
        return in_nearest_year(times, self.near) - 3600 * self.stream.utc_offset

    def cells(self, name: str) -> pl.Series:
        """With decimal points, and blank if the file lacks the column, as JSON lines may."""
        if (found := find_column(self.table, name)) is None:
            return pl.repeat(None, self.placed.height, dtype=pl.String, eager=True)
        return respelt(self.table.cells[found].gather(self.placed["at"]), self.table.decimal, ".")


@dataclass(frozen=True)
class Pool:
    """The rows of some feeds together, in the order of their assets and times."""

    feeds: tuple[Feed, ...]
    _cells: dict[tuple[str, Callable], pl.Series] = field(default_factory=dict)

    @cached_property
    def placed(self) -> pl.DataFrame:
        parts = [feed.placed.drop("at").with_columns(source=pl.lit(feed.table.source)) for feed in self.feeds]
        return pl.concat(parts).with_row_index("at").sort("key", "time", maintain_order=True)

    @cached_property
    def timeline(self) -> tuple[pl.Series, np.ndarray, np.ndarray, np.ndarray]:
        """The assets; each row's time, and the distinct ones; and a rising number for each row's asset and time."""
        (assets, asset), known = coded(self.placed["key"]), microseconds(self.placed["time"].to_numpy())
        moments, moment = np.unique(known, return_inverse=True)
        return assets, known, moments, asset.astype(np.int64) * (len(moments) + 1) + moment

    @cached_property
    def messages(self) -> pl.Series:
        """Each row's text, cut short."""
        lines = side_by_side(map(self.cells, self.feeds[0].stream.text or ["text"]), " ")
        return lines.str.slice(0, _LINE_LENGTH).set(is_missing(lines), None)

    def cells(self, name: str, read: Callable[[pl.Series], pl.Series] = pl.Series.clone) -> pl.Series:
        if (name, read) not in self._cells:
            cells = pl.concat([feed.cells(name).alias("cell") for feed in self.feeds])
            self._cells[name, read] = read(cells[self.placed["at"]])
        return self._cells[name, read]
