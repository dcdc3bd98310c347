"""Finding the streams among a user's files, and filling in whatever the spec leaves unsaid of each."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence

import numpy as np
import polars as pl

from evidencekit.errors import InputError
from evidencekit.readers import Table, bare_name, parse_numbers
from evidencekit.tables.arrays import is_prose
from evidencekit.tables.cells import as_names, column_cells, find_column, row_times
from evidencekit.tables.infer import Inferred, infer_columns
from evidencekit.tables.joining import MOST_COUNTED, case_tables, middle
from evidencekit.tables.roles import is_whole_clock, modality_of, names_a_label
from evidencekit.tables.spec import BY_FILE, BY_FOLDER, Spec, Stream, fold
from evidencekit.tables.streams import Feed, asset_keys, belongs

_MOST_DEVICES, _MOST_MARKS, _MOST_SUMMARISED = 16, 3, 32
_KINDS = {
    ("ts", "uid", "conn_state"): Stream(has=["conn_state"], modality="network", duration="duration"),
    ("signature", "classification", "priority"): Stream(
        has=["signature", "classification"], modality="logs", count=["signature"], numbers=[], text=["signature"]
    ),
    ("timestamp", "event_type", "flow_id"): Stream(
        has=["event_type", "flow_id"],
        modality="logs",
        count=["event_type", "app_proto", "alert.signature", "alert.category"],
        numbers=["flow.bytes_toserver", "flow.bytes_toclient", "flow.pkts_toserver", "flow.pkts_toclient"],
        text=["alert.signature"],
    ),
    ("syscall", "pid"): Stream(
        has=["syscall", "pid"], modality="system calls", count=["syscall"], text=["syscall"], numbers=[]
    ),
}
"""Known logs of events, by their columns: Zeek's connections, whose sizes are known only at their end; Snort's
alerts; Suricata's EVE; and system calls."""


def infer_streams(tables: Sequence[Table], given: Spec) -> tuple[Spec, list[str]]:
    """A spec in which the cases' time and entity, and every field of each stream, are set. And notes on the guesses."""
    streams = given.streams or _found(tables, given)
    if not streams:
        return given, []
    cases = case_tables(tables, given.but(streams=streams))
    label = given.label if given.label and find_column(cases[0], given.label.column or "") else None
    inferred = infer_columns(cases, [], given.but(label=label, streams={}))
    if not inferred.spec.time:
        raise InputError(f"Streams are joined by time, and {cases[0].source} shows none; set `time` in the spec.")
    settled = {field: getattr(inferred.spec, field) for field in ("time", "day_first", "entity")}
    spec, whole = given.but(**settled), dict[str, Stream]()
    for name, stream in streams.items():
        if not (own := [table for table in tables if belongs(table, stream)]):
            raise InputError(f"No file is of the stream {name!r}; add its files, or correct its `files` in the spec.")
        whole |= _completed(name, stream, own, cases, inferred, split=not given.streams)
    notes = [_note(name, stream) for name, stream in whole.items() if stream != given.streams.get(name)]
    return spec.but(streams=whole), notes + [note for note in inferred.notes if not note.startswith("Left out")]


def _found(tables: Sequence[Table], given: Spec) -> dict[str, Stream]:
    """A file is a stream if it has a time, and few of the cases' readings. Unless it lacks their label, hardly any."""
    label = given.label.column if given.label else None
    first = next((table for table in tables if not label or find_column(table, label)), None)
    if first is None or (given.label and given.label.origin == "file"):
        return {}
    kinds: dict[frozenset[str], list[Table]] = {}
    for table in tables:
        kinds.setdefault(frozenset(map(fold, table.cells)), []).append(table)
    own, streams = set(map(fold, first.cells)), dict[str, Stream]()
    for columns, alike in kinds.items():
        if columns == own or any(belongs(alike[0], stream) for stream in streams.values()):
            continue
        seen = _seen(alike[0], Stream())
        readings = {fold(name) for name, role in seen.roles.items() if role == "measurement"} - {fold(label or "")}
        unlabelled = label is not None and fold(label) not in columns
        if not seen.spec.time or len(readings & own) >= max(1, len(readings) / (2 if unlabelled else 10)):
            continue
        others = own.union(*(other for other in kinds if len(other & columns) * 2 <= len(other | columns)))
        blanks = {name: cells.null_count() for name, cells in alike[0].cells.items()}
        marks = sorted((name for name in alike[0].cells if fold(name) not in others), key=blanks.__getitem__)
        stream = _kind(alike[0]) or Stream(has=marks[:_MOST_MARKS])
        if stream.has and not belongs(first, stream):
            streams[_new_name(alike[0], streams)] = stream
    return streams


def _seen(table: Table, stream: Stream) -> Inferred:
    """What a stream's file would be as a table of its own, except that a log of one moment still has a time."""
    said = Spec(time=stream.time, time_format=stream.time_format, day_first=stream.day_first)
    seen = infer_columns([table], [], said)
    clocks = [name for name, role in seen.roles.items() if role == "clock" and is_whole_clock(name)]
    momentary = not seen.spec.time and clocks and table.cells[clocks[0]].n_unique() == 1
    return infer_columns([table], [], said.but(time=clocks[:1])) if momentary else seen


def _kind(table: Table) -> Stream | None:
    kinds = (stream for marks, stream in _KINDS.items() if all(find_column(table, mark) for mark in marks))
    return next((stream.but(match="window") for stream in kinds), None)


def _new_name(table: Table, taken: Collection[str]) -> str:
    """The file's name, less any date or number at its end."""
    name = _word(re.sub(r"[\W_]*\d[\W\d_]*$", "", bare_name(table.source)))
    return next(one for one in (name, *(f"{name}{n}" for n in range(2, len(taken) + 3))) if one not in taken)


def _word(text: str) -> str:
    return re.sub(r"\W+", "_", text.lower()).strip("_")[:24] or "stream"


def _completed(
    name: str, stream: Stream, own: Sequence[Table], cases: Sequence[Table], of_cases: Inferred, split: bool
) -> dict[str, Stream]:
    """With `split`, a file in which devices take turns gives a stream for each."""
    table = max(own, key=lambda one: one.height)
    kind = _kind(table)
    stream = kind.but(**stream.model_dump(exclude_defaults=True)) if kind else stream
    seen = _seen(table, stream)
    if not seen.spec.time:
        raise InputError(f"{table.source} shows no time; set `time` for the stream {name!r} in the spec.")
    on = dict(_shared_assets(table, seen, cases, of_cases)) if stream.on is None else stream.on
    stream = stream.but(time=seen.spec.time, day_first=seen.spec.day_first, on=on)
    times = [row_times(one, of_cases.spec) for one in cases]
    feed = Feed(table, stream, middle([one.to_numpy() for one in times]))
    if split and not kind and (column := _devices(feed, seen)):
        values = sorted(as_names(table.cells[column]).drop_nulls().unique())
        parts = {f"{name}_{_word(value)}": stream.but(where={column: value}) for value in values}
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


def _shared_assets(
    table: Table, seen: Inferred, cases: Sequence[Table], of_cases: Inferred
) -> Iterator[tuple[str, str]]:
    """The cases' entity, group and assets, where the stream has them by name, or an asset with the same values."""
    spec, assets = of_cases.spec, [name for name, role in seen.roles.items() if role == "asset"]
    group = [spec.group] if spec.group and spec.group not in (BY_FILE, BY_FOLDER) else []
    for name in [*(spec.entity or []), *group, *(one for one in spec.locate or [] if of_cases.roles[one] == "asset")]:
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
    numbers = [name for name in readings if name not in kinds and parse_numbers(cells[name]).n_unique() > 1]
    guessed = {
        "numbers": sorted(numbers, key=lambda name: -len(cells[name]))[:_MOST_SUMMARISED],
        "count": [name for name in kinds if 0 < cells[name].n_unique() <= MOST_COUNTED or is_prose(cells[name])],
        "text": [name for name in kinds if is_prose(cells[name])][:1],
    }
    return stream.but(**{field: names for field, names in guessed.items() if getattr(stream, field) is None})


def _note(name: str, stream: Stream) -> str:
    taken = "the rows in the last" if stream.match == "window" else f"the {stream.match} row within"
    assets = f"for its {' and '.join(stream.on)}" if stream.on else "whatever its asset"
    return f"Joined the stream {name}: each case takes {taken} {stream.within:g} s, {assets}."
