"""Voltage magnitudes and frequencies from PMUs, and which files make up one event."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from evidencekit.errors import InputError

from .files import bare_name, read_tables
from .table import Table
from .waveform_tables import TIME_NAME, UNIT, column_seconds, column_unit, number_columns, time_column

VOLTAGE, FREQUENCY, _OTHER = "voltage", "frequency", "other"
_WORDS = {
    _OTHER: r"[vic]?ang(les?)?|deg(rees?)?|rad|theta|currents?|[ic]mag|i[mabc]?|power|[mk](w|var)|rocof|df(dt|req)?"
    r"|stat(us)?|flags?|quality|neg(ative)?|zero",
    FREQUENCY: r"f|freq|frequency|frequenz|hz",
    VOLTAGE: r"[vu](m|mag|rms|pm|[abc])?|volts?|voltages?|spannung|kv",
}
_UNITS = {VOLTAGE: r"[km]?v(rms|olts?)?", FREQUENCY: r"m?hz"}
_FILLER = r"mag(nitude)?|rms|pu|p|phase|pos(itive)?|seq(uence)?|dev(iation)?"
_PHASE = re.compile(r"(?i)(?<![a-z0-9])(l[123]|phase[\W_]*[abc123])(?![a-z0-9])")
_STATION = re.compile(r"(?i)(pmu|station|substation|bus|device|site)[\W_]*(id|name|no)?")
_CALENDAR = 1e8
"""Seconds. A clock past this tells the date, so files that overlap in it are of one moment."""
_FEWEST_FRAMES, _LONGEST = 8, 3600
_LIVE = 0.05
"""A voltage that jumps by more than this share from frame to frame is a dead input."""


@dataclass(frozen=True)
class Trace:
    times: np.ndarray
    values: np.ndarray


@dataclass(frozen=True)
class Event:
    """For each quantity, the trace of each PMU: voltages in any unit, and frequencies in hertz."""

    source: str
    traces: dict[str, dict[str, Trace]]
    notes: tuple[str, ...] = ()

    @property
    def span(self) -> tuple[float, float]:
        ends = [trace.times[[0, -1]] for own in self.traces.values() for trace in own.values()]
        return float(np.min(ends)), float(np.max(ends))


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", name).casefold())


def quantity_of(name: str, unit: str = "") -> str | None:
    """
    >>> quantity_of("Bus4_Vmag"), quantity_of("L1-Mag", "Vrms"), quantity_of("PMU1:Freq"), quantity_of("72")
    ('voltage', 'voltage', 'frequency', None)
    >>> quantity_of("Voltage angle"), quantity_of("Voltage-Sag", "-")
    ('other', 'other')
    """
    named = (kind for kind, words in _WORDS.items() if any(re.fullmatch(words, word) for word in _words(name)))
    if not unit or re.fullmatch(r"(?i)p\.?u\.?", unit):
        return next(named, None)
    by_unit = next((kind for kind, units in _UNITS.items() if re.fullmatch(units, unit.casefold())), _OTHER)
    return _OTHER if next(named, None) == _OTHER else by_unit


def _rest(name: str) -> str:
    """A name less what it says of the quantity and the phase, which leaves the PMU."""
    spent = "|".join([*_WORDS.values(), _FILLER])
    return " ".join(word for word in _words(_PHASE.sub(" ", UNIT.sub("", name))) if not re.fullmatch(spent, word))


def read_events(files: Sequence[Path]) -> Iterator[Event]:
    """Each table is an event. Those of one folder are joined if they overlap in date and time, or if their names
    differ only in the quantity that they hold.
    """
    folders = defaultdict(list)
    for file in files:
        folders[file.parent].append(file)
    for folder, own in folders.items():
        groups: list[list[Event]] = []
        tables = [table for file in own for table in read_tables(file)]
        parts = [part for table in tables if (part := _part(table))]
        for part in parts:
            joined = [group for group in groups if any(_belong(part, other) for other in group)]
            groups = [group for group in groups if all(group is not other for other in joined)]
            groups.append([*(other for group in joined for other in group), part])
        if not parts:
            raise InputError(_unread(tables[0]))
        for group in groups:
            yield _joined(str(folder) if len(group) == len(parts) > 1 else group[0].source, group)


def _unread(table: Table) -> str:
    return (
        f"{table.source} has no voltage magnitude or frequency; say which each is in the names of its columns, "
        "as in 'Bus 4 voltage', or in the file's name."
    )


def _belong(one: Event, other: Event) -> bool:
    (start, end), (other_start, other_end) = one.span, other.span
    if min(start, other_start) > _CALENDAR:
        return start <= other_end and other_start <= end
    apart = not any(one.traces[kind] and other.traces[kind] for kind in one.traces)
    return apart and _rest(bare_name(one.source)) == _rest(bare_name(other.source))


def _joined(source: str, parts: Sequence[Event]) -> Event:
    traces: dict[str, dict[str, Trace]] = {VOLTAGE: {}, FREQUENCY: {}}
    for part in parts:
        for kind, own in part.traces.items():
            for name, trace in own.items():
                traces[kind][f"{bare_name(part.source)} {name}" if name in traces[kind] else name] = trace
    event = Event(source, traces, tuple(dict.fromkeys(note for part in parts for note in part.notes)))
    if np.ptp(event.span) > _LONGEST:
        raise InputError(f"{source} spans over {_LONGEST:,} seconds; cut out the event, or give the times a unit.")
    return event


def _part(table: Table) -> Event | None:
    """A file that is named for another quantity, such as angles, is no part of an event."""
    stem, numbers = bare_name(table.source), number_columns(table)
    clock = time_column(table, numbers) or next(filter(TIME_NAME.search, numbers), None)
    station = next(
        (name for name in table.cells if _STATION.fullmatch(name) and not table.cells[name].has_nulls()), None
    )
    station = station if station and table.cells[station].n_unique() * _FEWEST_FRAMES <= table.height else None
    kinds = {name: quantity_of(name, column_unit(table, name)) for name in numbers if name not in (clock, station)}
    if not any("vb" in _words(name) for name in kinds):
        # Beside Vb it is a phase, and beside Vm an angle.
        kinds |= {name: _OTHER for name in kinds if "va" in _words(name) and "vm" in _words(" ".join(kinds))}
    if not {VOLTAGE, FREQUENCY} & set(kinds.values()):
        if (named := quantity_of(stem)) is None:
            raise InputError(_unread(table))
        kinds = {name: kind or named for name, kind in kinds.items()}
    if not (wanted := {name: kind for name, kind in kinds.items() if kind in (VOLTAGE, FREQUENCY)}):
        return None
    if clock is None:
        raise InputError(f"{table.source} has no column of times; add one, named 'time'.")
    times, notes = column_seconds(table, clock, numbers.get(clock)), list[str]()
    whole_file = _rest(stem) if quantity_of(stem) else stem
    sites = table.cells[station].to_numpy() if station else np.full(table.height, "")
    traces: dict[str, dict[str, Trace]] = {VOLTAGE: {}, FREQUENCY: {}}
    for site in dict.fromkeys(sites):
        rows, phases = _frames(table.source, times, sites == site, notes), defaultdict(list)
        for name, kind in wanted.items():
            values = numbers[name][rows]
            if (values := _usable(table, name, str(kind), values)) is None:
                notes.append(f"{name!r} holds no live reading, and is left out.")
            else:
                phases[str(kind), f"{site} {_rest(name)}".strip() or whole_file].append(values)
        for (kind, pmu), own in phases.items():
            traces[kind][pmu] = Trace(times[rows], np.mean(own, axis=0))
    if not any(traces.values()):
        raise InputError(f"{table.source} holds no live voltage or frequency; check its readings.")
    return Event(table.source, traces, tuple(notes))


def _frames(source: str, times: np.ndarray, own: np.ndarray, notes: list[str]) -> np.ndarray:
    """Rows in the order of time. A simulator writes an instant twice, before and after a switch; the later is kept."""
    rows = np.flatnonzero(own & np.isfinite(times))
    rows = rows[::-1] if len(rows) and times[rows[0]] > times[rows[-1]] else rows
    kept = rows[::-1][np.unique(times[rows[::-1]], return_index=True)[1]]
    if len(kept) < max(_FEWEST_FRAMES, 0.9 * len(rows)):
        raise InputError(
            f"{source} has {len(kept)} distinct times in {len(rows):,} rows; give {_FEWEST_FRAMES} frames or more, "
            "with decimals in their times, and a column named 'PMU' if the rows are of several."
        )
    if left := own.sum() - len(kept):
        notes.append(f"Rows with no time, or with a repeated one, are left out ({left}).")
    return kept


def _usable(table: Table, name: str, kind: str, values: np.ndarray) -> np.ndarray | None:
    """A voltage over its usual size, so that phases can be averaged; or a frequency in hertz."""
    known = values[np.isfinite(values)]
    if len(known) < _FEWEST_FRAMES or not known.any():
        return None
    if kind == VOLTAGE:
        size = np.quantile(known, 0.95)
        return values / size if np.median(np.abs(np.diff(known))) < _LIVE * size else None
    factor = 1e-3 if column_unit(table, name).casefold() == "mhz" else 1
    usual = factor * np.median(known[known != 0])
    if not (40 < usual < 70 or abs(usual) < 0.9):
        raise InputError(
            f"{name!r} of {table.source} is usually {usual:.4g}; give frequency, or its deviation, in hertz."
        )
    # A PMU that has lost its signal reports 0.
    return np.where((usual > 40) & (values == 0), np.nan, factor * values)
