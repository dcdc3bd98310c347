"""Voltage magnitudes and frequencies from PMUs, and which files make up one event."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from scipy.ndimage import binary_opening

from evidencekit.errors import InputError

from .files import bare_name, read_tables
from .phasor_names import FREQUENCY, VOLTAGE, channels, pmu_of, quantity_of, split_unit
from .table import Table
from .waveform_tables import TIME_NAME, column_seconds, number_columns, time_column

_STATION = re.compile(r"(?i)(pmu|station|substation|bus|device|site)[\W_]*(id|name|no)?")
_CALENDAR = 1e8
"""Seconds. A clock past this tells the date, so files that overlap in it are of one moment."""
_TICKS = (6.2e17, 6.7e17)
"""Where .NET's tenths of a microsecond lie in this century. As nanoseconds these would be around 1990."""
_FEWEST_FRAMES, _SLOWEST, _LONGEST = 8, 0.25, 3600
_LIVE = 0.05
"""A voltage that jumps by more than this share from frame to frame is a dead input."""
_NOMINAL = 60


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


def read_events(files: Sequence[Path], passed_over: list[str]) -> Iterator[Event]:
    """Each table is an event. Those of one folder are joined if they overlap in date and time, or if their names
    differ only in the quantity. `passed_over` is told of each table that names no quantity.
    """
    folders = defaultdict(list)
    for file in files:
        folders[file.parent].append(file)
    for folder, own in folders.items():
        groups: list[list[Event]] = []
        for part in filter(None, (_part(table, passed_over) for file in own for table in read_tables(file))):
            if (group := next((group for group in groups if _belongs(part, group)), None)) is None:
                groups.append(group := [])
            group.append(part)
        for group in groups:
            yield _joined(str(folder) if len(groups) == 1 < len(group) else group[0].source, group)


def _belongs(part: Event, group: Sequence[Event]) -> bool:
    if any(part.traces[kind].keys() & other.traces[kind].keys() for other in group for kind in part.traces):
        return False
    if (span := part.span)[0] > _CALENDAR:
        return any(span[0] <= other.span[1] and other.span[0] <= span[1] for other in group)
    apart = not any(part.traces[kind] and other.traces[kind] for other in group for kind in part.traces)
    return apart and pmu_of(bare_name(part.source)) == pmu_of(bare_name(group[0].source))


def _joined(source: str, parts: Sequence[Event]) -> Event:
    traces = {kind: {n: trace for part in parts for n, trace in part.traces[kind].items()} for kind in parts[0].traces}
    notes = [f"Joined from {', '.join(Path(part.source).name for part in parts)}."] * (len(parts) > 1)
    event = Event(source, traces, tuple(dict.fromkeys(notes + [note for part in parts for note in part.notes])))
    if np.ptp(event.span) > _LONGEST:
        raise InputError(f"{source} spans over {_LONGEST:,} seconds; cut out the event.")
    return event


def _part(table: Table, passed_over: list[str]) -> Event | None:
    """A file that is named for another quantity, such as angles, is no part of an event."""
    stem, numbers = bare_name(table.source), number_columns(table)
    clock = time_column(table, numbers) or next(filter(TIME_NAME.search, numbers), None)
    stations = (name for name in table.cells if _STATION.fullmatch(name) and not table.cells[name].has_nulls())
    station = next((name for name in stations if table.cells[name].n_unique() * 2 <= table.height), None)
    titled = {
        f"{name} [{table.units[name]}]" if name in table.units else name: values
        for name, values in numbers.items()
        if name not in (clock, station)
    }
    named = channels(titled, stem)
    if not (wanted := {name: (kind, pmu) for name, (kind, pmu) in named.items() if kind in (VOLTAGE, FREQUENCY)}):
        passed_over += [
            f"{table.source} has no voltage magnitude or frequency; say which each is in the names of its columns, "
            "as in 'Bus 4 voltage', or in the file's name."
        ] * (quantity_of(stem) is None)
        return None
    unread = [name for name, (kind, _) in named.items() if kind is None]
    notes = [f"Not read, since they name no quantity: {', '.join(unread[:10])}."] * bool(unread)
    times, whole_file = _times(table, clock, numbers), pmu_of(stem) if quantity_of(stem) else stem
    hertz = {n: _in_hertz(table, n, titled[n], notes) for n, (kind, _) in wanted.items() if kind == FREQUENCY}
    lost = np.any([np.isnan(values) & (titled[name] == 0) for name, values in hertz.items()], axis=0)
    sites = table.cells[station].to_numpy() if station else np.full(table.height, "")
    traces: dict[str, dict[str, Trace]] = {VOLTAGE: {}, FREQUENCY: {}}
    for site in dict.fromkeys(sites):
        rows, phases = _frames(table.source, times, sites == site, notes), defaultdict(list)
        for name, (kind, pmu) in wanted.items():
            values = hertz[name][rows] if name in hertz else _relative(titled[name], lost, rows)
            if np.isfinite(values).sum() < _FEWEST_FRAMES:
                notes.append(f"{f'{site} {name}'.strip()!r} has too few live readings, and is left out.")
            else:
                phases[str(kind), f"{site} {pmu}".strip() or whole_file].append(values)
        for (kind, pmu), own in phases.items():
            traces[kind][pmu] = Trace(times[rows], np.mean(own, axis=0))
    if not any(traces.values()):
        raise InputError(f"{table.source} has no live voltage or frequency of {_FEWEST_FRAMES} frames; check it.")
    return Event(table.source, traces, tuple(notes))


def _times(table: Table, clock: str | None, numbers: dict[str, np.ndarray]) -> np.ndarray:
    if clock is None:
        raise InputError(f"{table.source} has no column of times; add one, named 'time'.")
    if clock in numbers and _TICKS[0] < np.nanmedian(numbers[clock]) < _TICKS[1]:
        return numbers[clock] / 1e7
    day = next((name for name in table.cells if re.fullmatch("(?i)date|datum|day", name) and name != clock), None)
    if day and clock not in numbers:
        table = replace(table, cells={clock: (table.cells[day] + " " + table.cells[clock]).alias(clock)})
    return column_seconds(table, clock, numbers.get(clock))


def _frames(source: str, times: np.ndarray, own: np.ndarray, notes: list[str]) -> np.ndarray:
    """Rows in the order of time. A simulator writes an instant twice, before and after a switch; the later is kept."""
    rows = np.flatnonzero(own & np.isfinite(times))
    rows = rows[::-1] if len(rows) and times[rows[0]] > times[rows[-1]] else rows
    kept = rows[::-1][np.unique(times[rows[::-1]], return_index=True)[1]]
    if len(kept) < 0.9 * len(rows):
        raise InputError(
            f"{source} has {len(kept)} distinct times in {len(rows):,} rows; give the times their decimals, "
            "or add a column named 'PMU' if the rows are of several."
        )
    if len(kept) >= _FEWEST_FRAMES and (step := np.median(np.diff(times[kept]))) > _SLOWEST:
        raise InputError(f"{source} has a frame every {step:.3g} seconds; name the times' unit, as in 'time [ms]'.")
    if left := own.sum() - len(kept):
        notes.append(f"Rows with no time, or with a repeated one, are left out ({left}).")
    return kept


def _relative(readings: np.ndarray, lost: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """A voltage over its usual size, so that phases can be averaged. A frame that never came is often filled with 0."""
    zero = readings[rows] == 0
    filled = zero & (np.broadcast_to(lost, len(readings))[rows] | ~binary_opening(zero, np.ones(3)))
    values = np.where(filled, np.nan, readings[rows])
    known = values[np.isfinite(values)]
    size = np.quantile(known, 0.95) if len(known) > 1 else 0
    return values / (size if size > 0 and np.median(np.abs(np.diff(known))) < _LIVE * size else np.nan)


def _in_hertz(table: Table, name: str, values: np.ndarray, notes: list[str]) -> np.ndarray:
    """A frequency or its deviation. A PMU that has lost its signal reports a frequency of 0."""
    unit, known = split_unit(name)[1], values[np.nan_to_num(values) != 0]
    if not len(known):
        return values * np.nan
    factor = (
        1e-3 if unit == "mhz" else _NOMINAL if unit == "pu" or (not unit and abs(np.median(known) - 1) < 0.05) else 1
    )
    notes += [f"Frequencies in per unit are taken to be of {_NOMINAL} Hz."] * (factor == _NOMINAL)
    if 40 < (usual := factor * np.median(known)) < 70:
        return np.where(values == 0, np.nan, factor * values)
    if not unit or abs(usual) > 5:
        raise InputError(
            f"{name!r} of {table.source} is usually {np.median(known):.3g}, which is no frequency in hertz; "
            "if it is a deviation, end its name in [Hz], [mHz] or [pu]."
        )
    return factor * values
