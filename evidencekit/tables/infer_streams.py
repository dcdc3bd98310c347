"""Filling in whatever the spec leaves unsaid of each stream."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from evidencekit.errors import InputError
from evidencekit.progress import counted
from evidencekit.readers import Table
from evidencekit.readers.numbers import respelt
from evidencekit.tables.arrays import is_prose
from evidencekit.tables.cells import as_names, column_cells, find_column, row_times
from evidencekit.tables.finding_streams import as_word, find_streams, known_log, prefixes, seen_alone
from evidencekit.tables.infer import Inferred, infer_columns
from evidencekit.tables.joining import MOST_COUNTED, case_tables, middle
from evidencekit.tables.roles import modality_of, names_a_label, words
from evidencekit.tables.spec import Spec, Stream, fold
from evidencekit.tables.streams import Feed, as_numbers, asset_keys, belongs

_MOST_DEVICES, _MOST_SUMMARISED = 16, 32
_ENDS, _SECONDS = {"end", "stop", "last", "ltime"}, {"s": 1, "ms": 1e-3, "us": 1e-6}


def with_file_names(given: Spec) -> Spec:
    """A stream that says nothing of its files takes those that have its name in theirs."""
    named = {name: one.but(files=[f"*{name}*"]) for name, one in given.streams.items() if not (one.files or one.has)}
    return given.but(streams=given.streams | named)


def infer_streams(tables: Sequence[Table], given: Spec) -> tuple[Spec, list[str]]:
    """A spec in which the cases' time and entity, and every field of each stream, are set. And notes on the guesses."""
    if not (streams := given.streams | find_streams(case_tables(tables, given), given)):
        return given, []
    cases = case_tables(tables, given.but(streams=streams))
    label = given.label if given.label and find_column(cases[0], given.label.column or "") else None
    inferred = infer_columns(cases, [], given.but(label=label, streams={}))
    if not inferred.spec.time:
        raise InputError(f"Streams are joined by time, and {cases[0].source} shows none; set `time` in the spec.")
    settled = {field: getattr(inferred.spec, field) for field in ("time", "day_first", "entity")}
    spec, whole = given.but(**settled), dict[str, Stream]()
    for name, stream in streams.items():
        own = [table for table in tables if belongs(table, stream) and table.height]
        _check(name, stream, own, cases[0])
        whole |= _completed(name, stream, own, cases, inferred, split=name not in given.streams)
    notes = [_note(name, stream) for name, stream in whole.items() if stream != given.streams.get(name)]
    more = f" and {counted(len(cases) - 1, 'more file')}" * (len(cases) > 1)
    notes = [f"The cases are the rows of {cases[0].source}{more}."] * bool(notes) + notes
    return spec.but(streams=whole), notes + [note for note in inferred.notes if not note.startswith("Left out")]


def _check(name: str, stream: Stream, own: Sequence[Table], cases: Table) -> None:
    if not own:
        raise InputError(f"No file has rows of the stream {name!r}; add some, or correct its `files` in the spec.")
    if name in prefixes(cases):
        raise InputError(f"{cases.source} has columns that start with '{name}.'; give that stream another name.")
    usual = known_log(own[0]) or Stream()
    for field in ("end", "duration", "numbers", "count", "text"):
        named = getattr(stream, field) if getattr(stream, field) != getattr(usual, field) else None
        for column in [named] if isinstance(named, str) else named or []:
            if column and not any(find_column(table, column) for table in own):
                column_cells(own[0], column, f"correct `{field}` for the stream {name!r} in the spec")


def _completed(
    name: str, stream: Stream, own: Sequence[Table], cases: Sequence[Table], of_cases: Inferred, split: bool
) -> dict[str, Stream]:
    """With `split`, a file in which devices take turns gives a stream for each."""
    table = max(own, key=lambda one: one.height)
    kind = known_log(table)
    stream = kind.but(**stream.model_dump(exclude_defaults=True)) if kind else stream
    stream = stream.but(day_first=of_cases.spec.day_first) if stream.day_first is None else stream
    seen = seen_alone(table, stream)
    if not seen.spec.time:
        raise InputError(f"{table.source} shows no time; set `time` for the stream {name!r} in the spec.")
    on = dict(_shared_assets(table, seen, cases, of_cases)) if stream.on is None else stream.on
    stream = stream.but(time=seen.spec.time, day_first=seen.spec.day_first, on=on)
    stream = _until_known(stream, seen) if stream.end is None and stream.duration is None else stream
    times = [row_times(one, of_cases.spec) for one in cases]
    feed = Feed(table, stream, middle(times))
    if split and not kind and (column := _devices(feed, seen)):
        values = sorted(as_names(table.cells[column]).drop_nulls().unique())
        parts = {f"{name}_{as_word(value)}": stream.but(where={column: value}) for value in values}
        return {part: _completed(part, one, own, cases, of_cases, False)[part] for part, one in parts.items()}
    steps = [_gaps(asset_keys(one, of_cases.spec.entity or []), at) for one, at in zip(cases, times, strict=True)]
    step, gaps = _typical(np.concatenate(steps)), _gaps(feed.placed["key"], feed.placed["time"])
    readings = [
        column
        for column, role in seen.roles.items()
        if role in ("measurement", "label") and column not in on.values() and column in seen.spec.columns
        if not names_a_label(column, (of_cases.spec.label and of_cases.spec.label.column) or "label")
    ]
    log = _summarised(stream, table, seen, readings)
    match = stream.match or ("latest" if _regular(gaps) and _typical(gaps) > step / 3 and not log.text else "window")
    stream, usual = (log, step) if match == "window" else (stream, 3 * _typical(gaps))
    stream = stream.but(match=match, within=stream.within or float(f"{usual:.3g}"))
    commonest = next(iter(Counter(map(modality_of, readings)).most_common(1)), (modality_of(""),))[0]
    guessed = "logs" if stream.text else name if commonest == modality_of("") else commonest
    return {name: stream.but(modality=stream.modality or guessed)}


def _until_known(stream: Stream, seen: Inferred) -> Stream:
    """A flow's totals are known only at its end. CICFlowMeter gives its duration in microseconds."""
    clocks = [name for name, role in seen.roles.items() if role == "clock" and set(words(name)) & _ENDS]
    if clocks:
        return stream if clocks[0] in (stream.time or []) else stream.but(end=clocks[0])
    for name, said in seen.spec.columns.items():
        if said.type == "number" and (
            found := re.fullmatch(r"(flow)?dur(?:ation)?\W*(s|ms|us|)(?:ec(?:onds)?)?\W*", fold(name))
        ):
            return stream.but(duration=name, duration_unit=_SECONDS[found[2] or ("us" if found[1] else "s")])
    return stream


def _shared_assets(
    table: Table, seen: Inferred, cases: Sequence[Table], of_cases: Inferred
) -> Iterator[tuple[str, str]]:
    """The cases' entity, group and assets, where the stream has them by name; their entity also by its values."""
    spec, assets = of_cases.spec, [name for name, role in seen.roles.items() if role in ("asset", "address")]
    groups = [name for name, role in of_cases.roles.items() if role == "group"]
    places = [name for name in spec.locate or [] if of_cases.roles[name] == "asset"]
    for name in dict.fromkeys([*(spec.entity or []), *groups, *places]):
        known = set().union(*(_names(one, name) for one in cases)) if assets else set()
        alike = (asset for asset in assets if len((values := _names(table, asset)) & known) * 2 > len(values))
        if found := find_column(table, name) or (next(alike, None) if name in (spec.entity or []) else None):
            yield name, found


def _names(table: Table, column: str) -> set[str]:
    return set(as_names(column_cells(table, column)).drop_nulls().str.to_lowercase().unique())


def _devices(feed: Feed, seen: Inferred) -> str | None:
    """The column that says which of a few devices a row is from, if the cases do not have it."""
    for name, said in seen.spec.columns.items():
        if said.type == "category" and name not in (feed.stream.on or {}).values():
            cells = feed.cells(name)
            turns = seen.roles[name] == "asset" or (cells != cells.shift()).sum() > len(cells) / 2
            few = 2 <= cells.n_unique() <= _MOST_DEVICES and not cells.has_nulls()
            if turns and few and _regular(_gaps(feed.placed["key"] + cells, feed.placed["time"])):
                return name
    return None


def _gaps(keys: pl.Series, times: pl.Series) -> np.ndarray:
    frame = pl.DataFrame({"key": keys, "time": times}).sort("time")
    gaps = frame.select(pl.col("time").diff().over("key")).to_series().drop_nulls().to_numpy()
    return gaps[gaps > 0]


def _typical(gaps: np.ndarray) -> float:
    return float(np.median(gaps)) if len(gaps) else 1.0


def _regular(gaps: np.ndarray) -> bool:
    return len(gaps) > 0 and bool(np.mean(np.abs(gaps / _typical(gaps) - 1) < 0.25) > 0.8)


def _summarised(stream: Stream, table: Table, seen: Inferred, readings: Sequence[str]) -> Stream:
    """What a window gives: a summary of each number, a count of each kind of row, and the latest messages."""
    cells = {name: as_names(table.cells[name]).drop_nulls() for name in readings}
    kinds = [name for name in readings if seen.spec.columns[name].type == "category"]
    numbers = [
        name
        for name in readings
        if name not in kinds and as_numbers(respelt(cells[name], table.decimal, ".")).n_unique() > 1
    ]
    guessed = {
        "numbers": sorted(numbers, key=lambda name: -len(cells[name]))[:_MOST_SUMMARISED],
        "count": [name for name in kinds if 0 < cells[name].n_unique() <= MOST_COUNTED or is_prose(cells[name])],
        "text": [name for name in kinds if is_prose(cells[name])][:1],
    }
    return stream.but(**{field: names for field, names in guessed.items() if getattr(stream, field) is None})


def _note(name: str, stream: Stream) -> str:
    taken = "the rows in the last" if stream.match == "window" else f"the {stream.match} row within"
    assets = f"for its {' and '.join(stream.on)}" if stream.on else "whatever its asset"
    late = f" A row counts from its end, by {by}." if (by := stream.end or stream.duration) else ""
    return f"Joined the stream {name}: each case takes {taken} {stream.within:g} s, {assets}.{late}"
