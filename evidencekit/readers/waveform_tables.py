"""Waveforms in a table or an array: a channel a column, or a signal a row."""

import re
from dataclasses import replace

import numpy as np
import polars as pl

from evidencekit.errors import InputError

from .grid import Grid
from .numbers import MOST_CODES, is_missing, parse_numbers, parse_quantities, written_unit
from .recording import Channel, Recording, as_readings, steady_times
from .table import Table, build_table
from .times import date_orders, looks_like_times, narrower_order, parse_times

FEWEST_IN_A_ROW = 16
SECONDS = {"ms": 1e-3, "msec": 1e-3, "millis": 1e-3, "us": 1e-6, "usec": 1e-6, "\u03bcs": 1e-6, "ns": 1e-9}
SECONDS |= {"milliseconds": 1e-3, "microseconds": 1e-6, "nanoseconds": 1e-9}
TIME_NAME = re.compile(r"(?i)time|zeit|temps|tiempo|tempo|second|^(t|x|s|ts|sec|[mun]s)([\W_]|$)")
NOT_A_SAMPLE = re.compile(r"(?i)^(labels?|class(es)?|target|y|id|index|idx|row|type|category|unnamed.*|class.?id)$")
UNIT = re.compile(r"(?i)[(\[] *([^()\[\]]{1,12}?) *[)\]]$|[_ /]([kmu\u00b5n]s|[km]v|pu|[km]a|[a-z]+seconds)$")


def from_array(source: str, values: np.ndarray) -> Recording:
    """A signal a row, unless the waves plainly run down the columns."""
    if runs_down(values):
        channels = tuple(Channel(f"column {number}") for number in range(1, values.shape[1] + 1))
        separate = values.shape[1] >= FEWEST_IN_A_ROW
        return Recording(
            source, channels, as_readings(values.T), separate=separate, notes=("Each column is a signal.",)
        )
    channels = tuple(Channel(f"row {number}") for number in range(1, len(values) + 1))
    return Recording(source, channels, as_readings(values), separate=True)


def from_grid(grid: Grid, timed: bool) -> Recording:
    """Without `timed`, a time column is only set aside."""
    table = waveform_table(grid)
    source, numbers = table.source, number_columns(table)
    if not numbers:
        raise InputError(f"{source} has no column of numbers; give a table with a channel a column or a signal a row.")
    clock = time_column(table, numbers)
    samples = [name for name in numbers if name != clock and not NOT_A_SAMPLE.match(name)]
    numbered = len(samples) >= FEWEST_IN_A_ROW and len({re.sub(r"[0-9]+", "", name) for name in samples}) == 1
    if numbered or (len(samples) >= FEWEST_IN_A_ROW and clock is None):
        rows = without_labels(numbers)
        if _waviness(rows) > 0.5 and not runs_down(rows):
            return from_array(source, rows)

    names = [name for name in numbers if name != clock and not _counts_up(numbers[name])]
    if not names:
        raise InputError(f"{source} has only times or counters; give a table with voltage samples too.")
    channels = tuple(Channel(name, _unit(table, name)) for name in names)
    values = as_readings(np.stack([numbers[name] for name in names]))
    unread = [name for name in table.cells if name not in numbers and name != clock]
    notes = (f"Not read, since they hold few numbers or none: {', '.join(unread[:10])}.",) * bool(unread)
    if clock is None or not timed:
        return Recording(source, channels, values, separate=numbered, notes=notes)
    stamps = column_seconds(table, clock, numbers.get(clock))
    known = np.isfinite(stamps)
    notes += () if known.all() else (f"Rows with no time are left out ({np.count_nonzero(~known):,}).",)
    return Recording(source, channels, values[:, known], steady_times(source, stamps[known]), notes=notes)


def waveform_table(grid: Grid) -> Table:
    """Unlike other tables, waveforms often have no header, or an instrument's settings above it."""
    if grid.names is not None or grid.cells.is_empty():
        return build_table([grid], None)
    top = grid.cells.head(100)
    cells = pl.concat(top.get_columns())
    # A number with a unit may be a setting or a name, such as 66kV, so only those without one show where data starts.
    numeric = (
        parse_quantities(cells, ".", None).is_not_null() | parse_quantities(cells, ",", None).is_not_null()
    ).to_numpy()
    counts = numeric.reshape(top.width, -1).sum(axis=0)
    words = (~is_missing(cells).to_numpy() & ~numeric).reshape(top.width, -1).sum(axis=0)
    is_data = counts * 2 > counts.max()
    first = int(np.argmax(is_data))
    # Under a header, the first rows of data may be mostly blank.
    under = max(np.flatnonzero(words[:first]) + 1, default=0)
    sparse = under and words[under - 1] > 1 and not counts[under - 1]
    start = max(np.flatnonzero(counts[: under if sparse else first]) + 1, default=0)
    headed = words[start:first].any() and (words[start:first].max() > 1 or counts[first] <= 2)
    start = start if headed else first
    grid = replace(grid, cells=grid.cells[start:], widths=None if grid.widths is None else grid.widths[start:])
    row = parse_numbers(pl.Series(grid.cells.row(0), dtype=pl.String)).drop_nulls().to_numpy()
    if headed or not is_data.any() or (len(row) > 2 and row[0] in (0, 1) and (np.diff(row) == 1).all()):
        return build_table([grid], None)
    names = [f"column {number}" for number in range(1, grid.cells.width + 1)]
    return build_table([replace(grid, names=names)], None)


def number_columns(table: Table) -> dict[str, np.ndarray]:
    cells = pl.concat(list(table.cells.values()))
    values = parse_numbers(cells, table.decimal).to_numpy().reshape(len(table.cells), -1)
    unread = np.isnan(values)
    unread[unread] = ~is_missing(cells.filter(unread.ravel())).to_numpy()
    values = np.where(np.isinf(values), np.nan, values)
    numbers = {}
    for name, column, bad in zip(table.cells, values, unread, strict=True):
        if bad.any() and ((unit := written_unit(table.cells[name])) or not bad.all()):
            read = parse_quantities(table.cells[name], table.head.decimal, unit)
            if read.drop_nulls().n_unique() > MOST_CODES:
                column, bad = np.where(bad, read.to_numpy(), column), bad & read.is_null().to_numpy()
        if (~np.isnan(column)).sum() <= 0.1 * bad.sum():
            continue
        if bad.any():
            row = int(bad.argmax())
            raise InputError(
                f"{table.source} has {table.cells[name][row][:40]!r} in row {row + 1:,} of column "
                f"{name!r}, which is not a number; correct it or leave it blank."
            )
        numbers[name] = column
    return numbers


def without_labels(numbers: dict[str, np.ndarray]) -> np.ndarray:
    """Labels and indices go by their names, or as whole numbers at either end of a row of fractions."""
    values = np.stack([column for name, column in numbers.items() if not NOT_A_SAMPLE.match(name)], axis=1)
    whole = (values == np.round(values)).all(axis=0)
    # A first sample may well be 0 or 1 in every row, but then it follows on from its neighbours.
    usual = np.abs(np.diff(values[:, 2:-2])).max(initial=0, where=np.isfinite(np.diff(values[:, 2:-2])))
    first, last = (
        int(whole[end] and whole.mean() < 0.5 and (np.ptp(values[:, end]) > 1 or np.abs(step).max() > usual))
        for end, step in ((0, values[:, 0] - values[:, 1]), (-1, values[:, -1] - values[:, -2]))
    )
    return values[:, first : values.shape[1] - last]


def runs_down(values: np.ndarray) -> bool:
    if min(values.shape) < FEWEST_IN_A_ROW:
        return values.shape[1] < FEWEST_IN_A_ROW
    down, across = _waviness(values.T), _waviness(values)
    return down > 0.5 and (across < 0.5 or down > 1.5 * across)


def _waviness(values: np.ndarray) -> float:
    """How much of a row's power lies around one frequency, in the rows where most does."""
    rows = np.nan_to_num(as_readings(values[:: len(values) // 64 + 1, :8192])).astype(np.float64)
    power = np.abs(np.fft.rfft((rows - rows.mean(axis=1, keepdims=True)) * np.hanning(rows.shape[1]))) ** 2
    around = (power[:, 2:-2] + power[:, 1:-3] + power[:, 3:-1])[:, : power.shape[1] // 3]
    return float(np.quantile(around.max(axis=1) / (power.sum(axis=1) + 1e-30), 0.75))


def _counts_up(column: np.ndarray) -> bool:
    return len(column) > 1 and bool((np.diff(column) == 1).all())


def time_column(table: Table, numbers: dict[str, np.ndarray]) -> str | None:
    """The column that is named for time or, failing that, an early one that only rises."""
    found = []
    for at, cells in enumerate(table.cells.values()):
        name, named = cells.name, bool(TIME_NAME.search(cells.name))
        if name not in numbers:
            if looks_like_times(cells) and cells.n_unique() > 2:
                found.append((False, at, name))
            continue
        steps = np.diff(numbers[name][np.isfinite(numbers[name])])
        rises = steps.any() and np.mean(steps >= 0) > 0.95
        counter = _counts_up(numbers[name]) and _unit(table, name).casefold() not in SECONDS
        if rises and not counter and (named or (at < 2 and np.mean(steps > 0) > 0.95)):
            found.append((not named, at, name))
    return min(found)[2] if found else None


def column_seconds(table: Table, clock: str, numbers: np.ndarray | None) -> np.ndarray:
    if numbers is not None and (factor := SECONDS.get(_unit(table, clock).casefold())):
        return numbers * factor
    try:
        cells = table.cells[clock]
        known = cells.drop_nulls() if numbers is None else cells.clear()
        order = narrower_order(date_orders(known.gather_every(len(known) // 100 + 1).append(known.tail(1))))
        return parse_times(cells, table.decimal, day_first=order is not False).to_numpy()
    except InputError as error:
        raise InputError(f"{str(error).rpartition(';')[0]}; correct the value or give --rate.") from error


def _unit(table: Table, name: str) -> str:
    written = UNIT.search(name)
    stated = table.units.get(name) or (written[1] or written[2] if written else "")
    return written_unit(table.cells[name]) or stated
