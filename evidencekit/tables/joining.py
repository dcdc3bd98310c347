"""Joining streams to cases by time and asset. Only `nearest` ever takes a row from after its case."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from evidencekit.errors import InputError
from evidencekit.prompt import plain
from evidencekit.readers import Columns, Store, Table, is_missing, parse_numbers
from evidencekit.readers.numbers import respelt
from evidencekit.tables.cells import as_names, find_column, row_times
from evidencekit.tables.spec import Spec, Stream, fold
from evidencekit.tables.streams import FROM, Feed, Pool, asset_keys, belongs, pair

ROWS, TEXT = "rows", "text"
SUMMARIES = ("mean", "min", "max")
MOST_COUNTED = 32
"""Values of one column that get a count each."""
_MOST_LINES, _LINE_LENGTH = 4, 200


@dataclass(frozen=True)
class _Spans:
    """Each case takes the rows of `pool` from `start` up to, but not including, `stop`."""

    pool: Pool
    start: np.ndarray
    stop: np.ndarray

    @classmethod
    def of(cls, pool: Pool, keys: pl.Series, times: np.ndarray, stream: Stream) -> _Spans:
        # Whole microseconds, since a sum of seconds may round to either side of a row that lies on a window's edge.
        known, at = (np.round(np.nan_to_num(t) * 1e6).astype(np.int64) for t in (pool.placed["time"].to_numpy(), times))
        within = round((stream.within or 0) * 1e6)
        codes = pl.concat([pool.placed["key"], keys]).rank("dense").to_numpy().astype(np.int64)
        own, wanted, moments = codes[: len(known)], codes[len(known) :], np.unique(known)
        line = own * (len(moments) + 1) + np.searchsorted(moments, known)

        def after(moment: np.ndarray) -> np.ndarray:
            """The first row of the case's asset that is later than this."""
            return np.searchsorted(line, wanted * (len(moments) + 1) + np.searchsorted(moments, moment, side="right"))

        stop = after(at)
        start = after(at - within) if stream.match == "window" else np.maximum(after(at - within - 1), stop - 1)
        if stream.match == "nearest" and len(known):
            ahead = np.where(after(at + within) > stop, known[np.minimum(stop, len(known) - 1)] - at, np.inf)
            later = ahead < np.where(start < stop, at - known[stop - 1], np.inf)
            start, stop = np.where(later, stop, start), stop + later
        return cls(pool, start, np.where(np.isnan(times), start, stop))

    @cached_property
    def sizes(self) -> np.ndarray:
        return self.stop - self.start

    def row(self, cells: pl.Series, back: int = 0) -> pl.Series:
        """Of each case's last row, or of one so many before that."""
        return cells.gather(pl.Series(self.stop - 1 - back).set(pl.Series(self.sizes <= back), None))

    def counted(self, marked: np.ndarray) -> np.ndarray:
        running = np.r_[0, np.cumsum(marked)]
        return running[self.stop] - running[self.start]

    def summary(self, numbers: np.ndarray, how: str) -> np.ndarray:
        """Each span is reduced on its own, so that a result does not depend on the rows outside it."""
        order, known = np.argsort(self.start, kind="stable"), np.isfinite(numbers)
        reducer = {"mean": np.add, "min": np.fmin, "max": np.fmax}[how]
        values = np.append(np.where(known, numbers, 0 if how == "mean" else np.nan), 0)
        found, counts = np.empty(len(order)), self.counted(known)
        found[order] = reducer.reduceat(values, np.column_stack([self.start, self.stop])[order].ravel())[::2]
        return np.where(counts > 0, found / (np.maximum(counts, 1) if how == "mean" else 1), np.nan)

    def origins(self) -> pl.Series:
        rows, last = self.pool.placed["row"], self.row(self.pool.placed["source"])
        first = rows.gather(pl.Series(self.start).set(pl.Series(self.sizes == 0), None))
        frame = pl.DataFrame({"file": last, "first": first, "last": self.row(rows), "size": self.sizes})
        several = pl.format("{} rows of {}, from row {} to row {}", "size", "file", "first", "last")
        return frame.select(
            pl.when(pl.col("size") > 1).then(several).otherwise(pl.format("row {} of {}", "last", "file"))
        ).to_series()


def join_streams(cases: Sequence[Table], spec: Spec, tables: Sequence[Table], strict: bool = False) -> list[Table]:
    """The cases, each with the columns of every stream in `tables`. With `strict`, each stream must meet some case."""
    times = [row_times(table, spec).to_numpy() for table in cases]
    store, added = Store(), [dict[str, list]() for _ in cases]
    repairs, units = [Counter(table.repairs) for table in cases], dict[str, str]()
    for name, stream in spec.streams.items():
        feeds = [Feed(table, stream, middle(times)) for table in tables if belongs(table, stream)]
        parts, met = _parts(name, stream, feeds, spec), 0
        for feed in feeds:
            repairs[0].update(feed.table.repairs)
            repairs[0][f"rows of {name} without a time"] += int(feed.chosen.sum()) - feed.placed.height
            for column, unit in feed.table.units.items():
                units |= {f"{name}.{column}{how}": unit for how in ("", *(f" {how}" for how in SUMMARIES))}
        for at, (table, pool) in enumerate(zip(cases, pair(cases, feeds, name), strict=True)):
            spans = _Spans.of(pool, asset_keys(table, list(stream.on or {})), times[at], stream) if pool else None
            for column, cells in _columns(name, parts, stream, spans, table):
                added[at][column] = store.keep(cells)
            met += (taken := int(np.count_nonzero(spans.sizes)) if spans else 0)
            if not spans or stream.match != "window":
                repairs[at][f"cases without a row of {name}"] += table.height - taken
        if strict and not met:
            raise _unmet(name, stream, feeds, np.concatenate(times))
    return [
        replace(
            table,
            cells=Columns.of(table.cells).beside(Columns(own)),
            units=table.units | units,
            repairs=dict(+repaired),
        )
        for table, own, repaired in zip(cases, added, repairs, strict=True)
    ]


def case_tables(tables: Sequence[Table], spec: Spec) -> list[Table]:
    if cases := [table for table in tables if not any(belongs(table, stream) for stream in spec.streams.values())]:
        return cases
    raise InputError("Every file is empty or one of the streams; add the file whose rows are to be judged.")


def is_messages(column: str, spec: Spec) -> bool:
    """Whether a column holds the latest lines of a log. They are no category, however few they are."""
    stream, own = spec.stream_of(column)
    return stream is not None and own == TEXT and bool(spec.streams[stream].text)


def middle(times: Sequence[np.ndarray]) -> float:
    known = np.concatenate([own[~np.isnan(own)] for own in times])
    return float(np.median(known)) if len(known) else 0.0


def _parts(name: str, stream: Stream, feeds: Sequence[Feed], spec: Spec) -> list[str]:
    """The stream's columns, less its name: those that its files give, and those that the spec knows of."""
    label = spec.label.column if spec.label and spec.label.column else ""
    if stream.match == "window":
        parts = [ROWS, *(f"{column} {how}" for column in stream.numbers or [] for how in SUMMARIES)]
        for column in stream.count or [] if feeds else []:
            counts = pl.concat([_levels(feed.cells(column)) for feed in feeds]).drop_nulls().value_counts()
            commonest = counts.sort("count", "cell", descending=[True, False])["cell"][:MOST_COUNTED]
            parts += [f"{column}={level}" for level in commonest]
        parts += [TEXT] * bool(stream.text)
    else:
        keys = set(map(fold, [*(stream.time or []), *(stream.on or {}).values(), *stream.where, label]))
        parts = [column for feed in feeds for column in feed.table.cells if fold(column) not in keys]
    known = [column.removeprefix(f"{name}.") for column in spec.columns if column.startswith(f"{name}.")]
    return list({fold(part): part for part in [*parts, *known]}.values())


def _levels(cells: pl.Series) -> pl.Series:
    """Cells as they may stand in a column's name. Messages that differ only in their numbers are one."""
    cells = as_names(cells).alias("cell")
    cells = cells.str.replace_all(r"\b\d[\d.:]*\b", "#").zip_with(cells.str.contains(r"\s.*\s").fill_null(False), cells)
    distinct = cells.drop_nulls().unique()
    words = pl.Series([plain(cell.lower()) or None for cell in distinct], dtype=pl.String)
    return cells.replace_strict(distinct, words, default=None, return_dtype=pl.String)


def _columns(
    name: str, parts: Sequence[str], stream: Stream, spans: _Spans | None, cases: Table
) -> Iterator[tuple[str, pl.Series]]:
    blank = pl.repeat(None, cases.height, dtype=pl.String, eager=True)
    yield FROM + name, spans.origins() if spans else blank
    levels = {column: _levels(spans.pool.cells(column)) for column in stream.count or []} if spans else {}
    for part in parts:
        if find_column(cases, f"{name}.{part}"):
            raise InputError(f"{cases.source} already has a column '{name}.{part}'; give the stream another name.")
        if spans is None:
            cells = blank
        elif stream.match == "window":
            cells = _over_window(part, stream, spans, levels)
        else:
            cells = spans.row(spans.pool.cells(part))
        yield f"{name}.{part}", respelt(cells, ".", cases.decimal)


def _over_window(part: str, stream: Stream, spans: _Spans, levels: dict[str, pl.Series]) -> pl.Series:
    if part == TEXT:
        said = pl.DataFrame({str(at): spans.pool.cells(column) for at, column in enumerate(stream.text or [TEXT])})
        lines = said.select(pl.concat_str(pl.all(), separator=" ", ignore_nulls=True)).to_series()
        lines = lines.str.slice(0, _LINE_LENGTH).set(is_missing(lines), None)
        latest = pl.DataFrame({str(back): spans.row(lines, back) for back in range(_MOST_LINES)})
        return latest.select(pl.concat_str(pl.all(), separator="; ", ignore_nulls=True).replace("", None)).to_series()
    (counted, _, level), (column, _, how) = part.rpartition("="), part.rpartition(" ")
    if counted in levels:
        return pl.Series(spans.counted((levels[counted] == level).fill_null(False).to_numpy())).cast(pl.String)
    if how in SUMMARIES:
        numbers = spans.summary(parse_numbers(spans.pool.cells(column)).to_numpy(), how)
        return pl.Series(numbers, nan_to_null=True).round_sig_figs(9 if how == "mean" else 15).cast(pl.String)
    return pl.Series(spans.sizes).cast(pl.String)


def _unmet(name: str, stream: Stream, feeds: Sequence[Feed], times: np.ndarray) -> InputError:
    if not (placed := [feed.placed["time"].to_numpy() for feed in feeds if feed.placed.height]):
        return InputError(f"No row is of the stream {name!r}; add its files, or correct its `files` and `where`.")
    own, other = (
        " to ".join(str(np.datetime64(round(end), "s")) for end in (np.nanmin(some), np.nanmax(some)))
        for some in (np.concatenate(placed), times)
    )
    return InputError(
        f"The stream {name!r} ({feeds[0].table.source}, {own}) meets none of the cases ({other})"
        f"{f' on {", ".join(stream.on)}' if stream.on else ''}; leave it out, or set its utc_offset, within or on "
        "in the spec."
    )
