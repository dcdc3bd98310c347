"""Telling the files of each stream from those of the cases, and which of them go together."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from pathlib import Path

import numpy as np
import polars as pl

from evidencekit.errors import InputError, NoRows
from evidencekit.readers import Store, Table, bare_name, parse_numbers, parse_times, read_tables
from evidencekit.readers.numbers import respelt
from evidencekit.readers.table import Head
from evidencekit.readers.times import in_nearest_year
from evidencekit.tables.cells import as_names, column_cells, find_column, time_cells
from evidencekit.tables.spec import Spec, Stream, fold, named_like

FROM = "from:"
"""Before a stream's name, it names the column that says which of its rows a case took."""


def belongs(table: Table, stream: Stream) -> bool:
    named = not stream.files or named_like(table.source, stream.files)
    return named and all(find_column(table, name) for name in stream.has)


def read_stream(file: Path, spec: Spec, store: Store, finished: bool = False) -> list[Table]:
    """A file of the cases or of any stream. A log with no rows is one in which nothing happened."""
    named = [stream for stream in spec.streams.values() if named_like(str(file), stream.files)]
    try:
        return read_tables(file, named[0].header if named else spec.header, store, finished)
    except NoRows as error:
        logs = {name: one for name, one in spec.streams.items() if one.match == "window" and not one.files}
        # With no header either, it is taken for the log that it is named after, or for the only one.
        likely = named or [one for name, one in logs.items() if fold(name) in fold(file.name) or len(logs) == 1]
        cells = dict.fromkeys(error.names or (likely[0].has if likely else []), pl.Series(dtype=pl.String))
        table = Table(str(file), cells, pl.Series("row", [], pl.Int64), {}, {}, {}, Head([], [], 0))
        return [table] if any(belongs(table, stream) for stream in spec.streams.values()) else []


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
        written = time_cells(table, stream.time or [])
        times = parse_times(written, table.decimal, stream.time_format, stream.day_first)
        times = in_nearest_year(times, self.near) - 3600 * stream.utc_offset
        if stream.duration and find_column(table, stream.duration):
            times += parse_numbers(table.cells[str(find_column(table, stream.duration))], table.decimal).fill_null(0)
        frame = pl.DataFrame([asset_keys(table, list((stream.on or {}).values())), times.alias("time"), table.rows])
        return frame.with_row_index("at").filter(self.chosen).drop_nulls("time")

    def cells(self, name: str) -> pl.Series:
        """With decimal points, and blank if the file lacks the column, as JSON lines may."""
        if (found := find_column(self.table, name)) is None:
            return pl.repeat(None, self.placed.height, dtype=pl.String, eager=True)
        return respelt(self.table.cells[found].gather(self.placed["at"]), self.table.decimal, ".")

    def clashes(self, other: Feed) -> bool:
        """Whether both tell of one asset over much the same time."""
        if self.placed.is_empty() or other.placed.is_empty():
            return False
        spans = np.array([[times.min(), times.max()] for times in (self.placed["time"], other.placed["time"])])
        overlap = spans[:, 1].min() - spans[:, 0].max() > np.ptp(spans, axis=1).min() / 2
        return bool(overlap) and not set(self.placed["key"].unique()).isdisjoint(other.placed["key"].unique())


@dataclass(frozen=True)
class Pool:
    """The rows of some feeds together, in the order of their assets and times."""

    feeds: tuple[Feed, ...]
    _cells: dict[str, pl.Series] = field(default_factory=dict)

    @cached_property
    def placed(self) -> pl.DataFrame:
        parts = [feed.placed.drop("at").with_columns(source=pl.lit(feed.table.source)) for feed in self.feeds]
        return pl.concat(parts).with_row_index("at").sort("key", "time", maintain_order=True)

    def cells(self, name: str) -> pl.Series:
        if name not in self._cells:
            self._cells[name] = pl.concat([feed.cells(name).alias("cell") for feed in self.feeds])[self.placed["at"]]
        return self._cells[name]


def pair(cases: Sequence[Table], feeds: Sequence[Feed], name: str) -> list[Pool | None]:
    """For each table of cases, the stream's files in its own folder, or else those in folders without cases."""
    by_folder: dict[Path | None, list[Feed]] = {}
    folders = [_folder(table) for table in cases]
    for feed in feeds:
        by_folder.setdefault(_folder(feed.table) if _folder(feed.table) in folders else None, []).append(feed)
    clashes = {folder: _clash(own) for folder, own in by_folder.items()}
    pools: dict[tuple[int, ...], Pool] = {}
    paired = []
    for table, folder in zip(cases, folders, strict=True):
        own = by_folder.get(key := folder if folder in by_folder else None, [])
        # Two sensors' events add up, but two runs' clocks may each start at zero.
        if (clash := clashes.get(key)) and (len(cases) > 1 or own[0].stream.match != "window"):
            own = [_namesake(table, own, name, clash)]
        paired.append(pools.setdefault(tuple(map(id, own)), Pool(tuple(own))) if own else None)
    return paired


def _folder(table: Table) -> Path:
    return Path(table.source).absolute().parent


def _clash(feeds: Sequence[Feed]) -> tuple[Feed, Feed] | None:
    timed = sorted(
        (feed for feed in feeds if feed.placed.height), key=lambda feed: feed.placed["time"].to_numpy().min()
    )
    return next(((first, second) for first, second in pairwise(timed) if first.clashes(second)), None)


def _namesake(table: Table, feeds: Sequence[Feed], name: str, clash: tuple[Feed, Feed]) -> Feed:
    def parts(source: str) -> set[str]:
        return set(re.findall(r"[^\W\d_]+|\d+", f"{Path(source).parent.name} {bare_name(source)}".lower()))

    shared = [len(parts(table.source) & parts(feed.table.source)) for feed in feeds]
    if shared.count(max(shared)) > 1:
        raise InputError(
            f"{clash[0].table.source} and {clash[1].table.source} both give the stream {name!r} for the same time; "
            "put each run in a folder of its own, or give each file a stream in the spec."
        )
    return feeds[shared.index(max(shared))]
