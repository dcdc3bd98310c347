"""Samples at any times to the models' 64 a cycle."""

from dataclasses import dataclass

import numpy as np
from scipy.interpolate import make_interp_spline
from scipy.signal import firwin, resample_poly

from evidencekit.readers.recording import Channel, Recording, check_samples

from .timing import stretches, too_little
from .window import PER_CYCLE

_AT_ONCE = 2**22
_SLIP = 0.05
"""Of a sample: times that keep this close to a grid are on it."""


@dataclass(frozen=True)
class Waveforms:
    """Channels on one time axis. A gap in time takes one column, and NaN marks where a channel has no samples."""

    channels: tuple[Channel, ...]
    frequency: float
    times: np.ndarray
    values: np.ndarray  # float32 (channels, samples)
    removed: np.ndarray  # (2, channels, samples): the lowest and highest of what was too fast to keep, by sample
    separate: bool  # each channel is a signal of its own

    @property
    def rate(self) -> float:
        return self.frequency * PER_CYCLE


def resample(recording: Recording, times: np.ndarray, frequency: float) -> Waveforms:
    rate, parts = frequency * PER_CYCLE, stretches(times, frequency)
    lengths = [int((times[part.stop - 1] - times[part.start]) * rate + _SLIP) + 1 for part in parts]
    check_samples(recording.source, sum(lengths) * len(recording.values))
    starts = np.cumsum([0, *(length + 1 for length in lengths)])
    grid = np.full(max(starts[-1] - 1, 0), np.nan)
    values = np.full((len(recording.values), len(grid)), np.nan, np.float32)
    removed = np.zeros((2, *values.shape), np.float32)
    for part, start, length in zip(parts, starts, lengths, strict=False):
        grid[start : start + length] = times[part.start] + np.arange(length) / rate
        positions, samples = (times[part] - times[part.start]) * rate, recording.values[:, part]
        for rows, present in _by_missing(samples):
            for piece in stretches(positions[present], 1 / PER_CYCLE):
                columns = present[piece]
                first, kept, too_fast = _onto_grid(positions[columns], samples[rows][:, columns])
                into = slice(start + first, start + first + kept.shape[1])
                values[rows, into] = kept
                if too_fast is not None:
                    removed[:, rows, into] = too_fast
    if np.isnan(values).all():
        raise too_little(recording.source, times, frequency)
    return Waveforms(recording.channels, frequency, grid, values, removed, recording.separate)


def _by_missing(samples: np.ndarray) -> list[tuple[list[int], np.ndarray]]:
    """Batches of the rows that miss the same samples, with the columns that they have."""
    alike: dict[bytes, list[int]] = {}
    for row, missing in enumerate(np.packbits(np.isnan(samples), axis=1)):
        alike.setdefault(missing.tobytes(), []).append(row)
    size = _AT_ONCE // samples.shape[1] + 1
    return [
        (rows[at : at + size], np.flatnonzero(~np.isnan(samples[rows[0]])))
        for rows in alike.values()
        for at in range(0, len(rows), size)
    ]


def _onto_grid(positions: np.ndarray, samples: np.ndarray) -> tuple[int, np.ndarray, np.ndarray | None]:
    """A spline goes to a multiple of the rate that loses nothing, and a low-pass filter comes down from there."""
    steps = np.diff(positions)
    factor = max(int(np.ceil(1 / np.quantile(steps, 0.01) - 0.01)), 1)
    first = int(np.ceil(positions[0] - _SLIP / factor))
    fine = first + np.arange(int((positions[-1] - first) * factor + _SLIP) + 1) / factor
    if len(fine) != len(positions) or np.abs(fine - positions).max() > _SLIP / factor:
        # A higher degree follows slow sampling more closely, but overshoots where the steps are uneven.
        degree = 5 if steps.max() < 1.2 * steps.min() else 3
        samples = make_interp_spline(positions, samples, k=degree, axis=1)(fine)
    if factor == 1:
        return first, samples, None
    taps = firwin(24 * factor + 1, 0.92 / factor, window=("kaiser", 7))
    # Turning each end about its last point carries on both the value and the slope, so the filter sees no step.
    kept = resample_poly(samples, 1, factor, axis=1, window=taps, padtype="antireflect")
    smooth = resample_poly(kept, factor, 1, axis=1, window=taps, padtype="antireflect")
    whole = samples.shape[1] // factor
    rest = (samples[:, : whole * factor] - smooth[:, : whole * factor]).reshape(len(kept), whole, factor)
    removed = np.zeros((2, *kept.shape), np.float32)
    removed[:, :, :whole] = rest.min(axis=2), rest.max(axis=2)
    return first, kept, removed
