"""Joining streams to cases: the columns that each gives them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from evidencekit.errors import InputError
from evidencekit.prompt import plain
from evidencekit.readers import Columns, Store, Table
from evidencekit.readers.columns import Piece
from evidencekit.readers.numbers import respelt
from evidencekit.tables.arrays import side_by_side
from evidencekit.tables.cells import as_names, row_times
from evidencekit.tables.pairing import pair
from evidencekit.tables.spans import Spans
from evidencekit.tables.spec import Spec, Stream, fold
from evidencekit.tables.streams import FROM, Feed, Pool, as_numbers, asset_keys, belongs

ROWS, TEXT = "rows", "text"
SUMMARIES = ("mean", "min", "max")
MOST_COUNTED = 32
"""Values of one column that get a count each."""
_MOST_LINES = 4
_SPELT = str.maketrans({"_": " ", ">": " over ", "<": " under "})


class Joiner:
    """It keeps what it works out of the streams in `tables`, for the next cases."""

    def __init__(self, spec: Spec, tables: Sequence[Table]) -> None:
        self._spec, self._tables = spec, tables
        self._feeds: dict[str, tuple[list[Feed], list[str]]] = {}
        self._pools: dict[tuple[int, ...], Pool] = {}

    def join(self, cases: Sequence[Table], strict: bool = False) -> list[Table]:
        """With `strict`, each stream must meet some case."""
        times = [row_times(table, self._spec) for table in cases]
        added, repairs = [dict[str, list[Piece]]() for _ in cases], [Counter(table.repairs) for table in cases]
        store, units = Store(), dict[str, str]()
        for name, stream in self._spec.streams.items():
            (feeds, parts), met = self._fed(name, times), 0
            keys = (asset_keys(table, list(stream.on or {})) for table in cases)
            placed = [pl.DataFrame({"key": key, "time": time}) for key, time in zip(keys, times, strict=True)]
            for pool, takers in self._pooled(pair([table.source for table in cases], placed, feeds, name)):
                both = pl.concat(placed[at] for at in takers)
                spans = Spans.of(pool, both["key"], both["time"].to_numpy(), stream) if pool else None
                starts = np.cumsum([0, *(cases[at].height for at in takers)]).tolist()
                for column, cells in _columns(name, parts, stream, spans, both.height):
                    for at, start in zip(takers, starts, strict=False):
                        own = respelt(cells.slice(start, cases[at].height), ".", cases[at].decimal)
                        added[at][column] = store.keep(own)
                met += (taken := int(np.count_nonzero(spans.sizes)) if spans else 0)
                if not spans or stream.match != "window":
                    repairs[takers[0]][f"cases without a row of {name}"] += both.height - taken
            if strict and not met:
                raise _unmet(name, stream, feeds, pl.concat(times).to_numpy())
            for feed in feeds:
                repairs[0].update(feed.table.repairs)
                repairs[0][f"rows of {name} without a time"] += int(feed.chosen.sum()) - feed.placed.height
                repairs[0][f"cells of {name} that are not numbers, read as blank"] += feed.unread
                repairs[0][f"rows of {name}, of which none meets a case"] += feed.placed.height * (not met)
                for column, unit in feed.table.units.items():
                    units |= {f"{name}.{column}{how}": unit for how in ("", *(f" {how}" for how in SUMMARIES))}
        return [
            replace(one, cells=Columns.of(one.cells).beside(Columns(own)), units=one.units | units, repairs=dict(+made))
            for one, own, made in zip(cases, added, repairs, strict=True)
        ]

    def _fed(self, name: str, times: Sequence[pl.Series]) -> tuple[list[Feed], list[str]]:
        if name not in self._feeds:
            stream, near = self._spec.streams[name], middle(times)
            feeds = [Feed(table, stream, near) for table in self._tables if belongs(table, stream)]
            self._feeds[name] = feeds, _parts(name, stream, feeds, self._spec)
        return self._feeds[name]

    def _pooled(self, paired: Sequence[Sequence[Feed]]) -> Iterator[tuple[Pool | None, list[int]]]:
        """Each pool, with the files of cases that take it."""
        takers: dict[tuple[int, ...], list[int]] = {}
        for at, feeds in enumerate(paired):
            takers.setdefault(tuple(map(id, feeds)), []).append(at)
        for key, own in takers.items():
            yield self._pools.setdefault(key, Pool(tuple(paired[own[0]]))) if key else None, own


def case_tables(tables: Sequence[Table], spec: Spec) -> list[Table]:
    if cases := [table for table in tables if not any(belongs(table, stream) for stream in spec.streams.values())]:
        return cases
    raise InputError("Every file is empty or one of the streams; add the file whose rows are to be judged.")


def is_messages(column: str, spec: Spec) -> bool:
    """Whether a column holds the latest lines of a log. They are no category, however few they are."""
    stream, own = spec.stream_of(column)
    return stream is not None and own == TEXT and bool(spec.streams[stream].text)


def middle(times: Sequence[pl.Series]) -> float:
    known = np.concatenate([own.drop_nulls().to_numpy() for own in times])
    return float(np.median(known)) if len(known) else 0.0


def _parts(name: str, stream: Stream, feeds: Sequence[Feed], spec: Spec) -> list[str]:
    """The stream's columns, less its name: those that its files give, and those that the spec knows of."""
    label = spec.label.column if spec.label and spec.label.column else ""
    if stream.match == "window":
        numbers, counted = ([n for n in own or [] if fold(n) != fold(label)] for own in (stream.numbers, stream.count))
        parts = [ROWS, *(f"{column} {how}" for column in numbers for how in SUMMARIES)]
        for column in counted if feeds else []:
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
    words = pl.Series([plain(cell.lower().translate(_SPELT)) or None for cell in distinct], dtype=pl.String)
    return cells.replace_strict(distinct, words, default=None, return_dtype=pl.String)


def _columns(
    name: str, parts: Sequence[str], stream: Stream, spans: Spans | None, height: int
) -> Iterator[tuple[str, pl.Series]]:
    blank = pl.repeat(None, height, dtype=pl.String, eager=True)
    yield FROM + name, spans.origins() if spans else blank
    for part in parts:
        if spans is None:
            yield f"{name}.{part}", blank
        else:
            windowed = stream.match == "window"
            yield f"{name}.{part}", _over_window(part, spans) if windowed else spans.row(spans.pool.cells(part))


def _over_window(part: str, spans: Spans) -> pl.Series:
    if part == TEXT:
        latest = (spans.row(spans.pool.messages, back) for back in range(_MOST_LINES))
        return side_by_side(latest, "; ").replace("", None)
    (counted, _, level), (column, _, how) = part.rpartition("="), part.rpartition(" ")
    if counted:
        marked = spans.pool.cells(counted, _levels) == level
        return pl.Series(spans.counted(marked.fill_null(False).to_numpy())).cast(pl.String)
    if how in SUMMARIES:
        numbers = spans.summary(spans.pool.cells(column, as_numbers).to_numpy(), how)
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
        f"{f' on {", ".join(stream.on)}' if stream.on else ''}; leave it out, or set utc_offset, within or on "
        f"under [streams.{name}] in a spec."
    )
