"""Finding the streams among a user's files."""

import re
from collections.abc import Collection, Sequence

from evidencekit.readers import Table, bare_name
from evidencekit.tables.cells import find_column
from evidencekit.tables.infer import Inferred, infer_columns
from evidencekit.tables.roles import is_whole_clock
from evidencekit.tables.spec import Label, Spec, Stream, fold, named_like
from evidencekit.tables.streams import belongs

_MOST_MARKS = 3
_KINDS = {
    ("ts", "uid", "conn_state"): Stream(has=["conn_state"], modality="network", duration="duration"),
    ("signature", "classification", "priority"): Stream(
        has=["signature", "classification"], modality="logs", count=["signature"], numbers=[], text=["signature"]
    ),
    ("timestamp", "event_type", "flow_id"): Stream(
        has=["event_type", "timestamp"],
        end="flow.end",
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


def prefixes(cases: Table) -> set[str]:
    return {name.partition(".")[0].lower() for name in cases.cells if "." in name}


def _first_cases(tables: Sequence[Table], label: Label | None) -> Table | None:
    """Where no column holds the label: a file that its windows name, and a log only if there is nothing else."""
    if label and label.column:
        return next((table for table in tables if find_column(table, label.column)), None)
    patterns = [one for window in (label and label.windows) or [] for one in window.files if one != "*"]
    return min(tables, key=lambda table: (not named_like(table.source, patterns), known_log(table) is not None))


def find_streams(tables: Sequence[Table], given: Spec) -> dict[str, Stream]:
    """A file is a stream if it has a time, and few of the cases' readings. Unless it lacks their label, hardly any."""
    label, first = given.label and given.label.column, _first_cases(tables, given.label)
    kinds: dict[frozenset[str], list[Table]] = {}
    for table in tables:
        kinds.setdefault(frozenset(map(fold, table.cells)), []).append(table)
    if first is None or len(kinds) == 1 or (given.label and given.label.origin == "file"):
        return {}
    own, streams = set(map(fold, first.cells)), dict[str, Stream]()
    of_cases = _readings(seen_alone(first, Stream()), label or "")
    for columns, (table, *_) in kinds.items():
        if columns == own or any(belongs(table, stream) for stream in streams.values()):
            continue
        readings = _readings(seen := seen_alone(table, Stream()), label or "")
        enough = (
            len(readings) / 2 if label and fold(label) not in columns else min(len(readings) / 10, len(of_cases) / 2)
        )
        if not seen.spec.time or len(readings & own) >= max(1, enough):
            continue
        others = own.union(*(other for other in kinds if len(other & columns) * 2 <= len(other | columns)))
        blanks = {name: cells.null_count() for name, cells in table.cells.items()}
        marks = sorted((name for name in table.cells if fold(name) not in others), key=blanks.__getitem__)
        stream = known_log(table) or Stream(has=marks[:_MOST_MARKS], files=[] if marks else [f"{_stem(table)}*"])
        if not belongs(first, stream):
            streams[_new_name(table, {*streams, *given.streams, *prefixes(first)})] = stream
    return streams


def _readings(seen: Inferred, label: str) -> set[str]:
    return {fold(name) for name, role in seen.roles.items() if role == "measurement"} - {fold(label)}


def seen_alone(table: Table, stream: Stream) -> Inferred:
    """What a stream's file would be as a table of its own, except that a log of one moment still has a time."""
    said = Spec(time=stream.time, time_format=stream.time_format, day_first=stream.day_first)
    seen = infer_columns([table], [], said)
    clocks = [name for name, role in seen.roles.items() if role == "clock" and is_whole_clock(name)]
    momentary = not seen.spec.time and clocks and table.cells[clocks[0]].n_unique() == 1
    return infer_columns([table], [], said.but(time=clocks[:1])) if momentary else seen


def known_log(table: Table) -> Stream | None:
    kinds = (stream for marks, stream in _KINDS.items() if all(find_column(table, mark) for mark in marks))
    return next((stream.but(match="window") for stream in kinds), None)


def _stem(table: Table) -> str:
    """The file's name, less any date or number at its end."""
    return re.sub(r"[\W_]*\d[\W\d_]*$", "", bare_name(table.source))


def _new_name(table: Table, taken: Collection[str]) -> str:
    name = as_word(_stem(table))
    return next(one for one in (name, *(f"{name}{n}" for n in range(2, len(taken) + 3))) if one not in taken)


def as_word(text: str) -> str:
    return re.sub(r"\W+", "_", text.lower()).strip("_")[:24] or "stream"
