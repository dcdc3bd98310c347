"""Slide the models' window along per-unit waveforms."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from .measurements import cycle_phasor, relative_frequency, sample_at
from .resampling import Waveforms
from .timing import runs
from .window import PER_CYCLE, SAMPLES

HOP = SAMPLES // 2
_SPARE = 1
"""Samples past a window that earn no window of their own: ten cycles are often saved with both end points."""


@dataclass(frozen=True)
class Windows:
    """In order of channel, then time. `start` and `stop` are the columns of the waveforms that each one covers."""

    x: np.ndarray  # float32 (n, 640), in per-unit
    channel: np.ndarray
    start: np.ndarray
    stop: np.ndarray

    def __len__(self) -> int:
        return len(self.x)


def slide(waves: Waveforms) -> Windows:
    """Windows overlap by half and never span a gap. The last one of a stretch ends where the stretch does."""
    channels, starts, stops = runs(np.isfinite(waves.values)).T
    counts = 1 + np.maximum(-(-(stops - starts - SAMPLES - _SPARE) // HOP), 0)
    stretch = np.repeat(np.arange(len(counts)), counts)
    nth = np.arange(len(stretch)) - (np.cumsum(counts) - counts)[stretch]
    start = starts[stretch] + np.minimum(nth * HOP, np.maximum(stops - starts - SAMPLES, 0)[stretch])
    channel, length = channels[stretch], np.minimum(stops[stretch] - start, SAMPLES)
    x = np.empty((len(start), SAMPLES), np.float32)
    for size in np.unique(length):
        same = length == size
        cut = sliding_window_view(waves.values, size, axis=1)[channel[same], start[same]]
        x[same] = cut if size == SAMPLES else _fill(cut)
    return Windows(x, channel, start, start + length)


def _fill(short: np.ndarray) -> np.ndarray:
    """Repeat the first or the last cycle, whichever is more like the rest, so that a transient is not repeated."""
    size, cycles = short.shape[1], short.shape[1] // PER_CYCLE
    unlike = [
        np.abs(part[:, 0] - np.median(part, axis=1)).max(axis=1)
        for ends in (short, short[:, ::-1])
        for part in [ends[:, : cycles * PER_CYCLE].reshape(len(short), cycles, PER_CYCLE)]
    ]
    # What lacks less than a cycle keeps its place in the window.
    backwards = ((unlike[1] < unlike[0]) | (size > SAMPLES - PER_CYCLE))[:, None]
    short = np.where(backwards, short[:, ::-1], short)
    period = PER_CYCLE / np.clip(relative_frequency(cycle_phasor(short)), 0.95, 1.05)[:, None]
    filled = np.hstack([sample_at(short, np.arange(size - SAMPLES, 0) % period), short])
    return np.where(backwards, filled[:, ::-1], filled)


def fast_transients(waves: Waveforms, windows: Windows) -> tuple[np.ndarray, np.ndarray]:
    """The peak of a burst that was too fast to survive resampling, or 0, and whether it swings both ways."""
    peaks, rings = np.zeros(len(windows)), np.zeros(len(windows), bool)
    if not waves.removed.any():
        return peaks, rings
    length = windows.stop - windows.start
    for size in np.unique(length):
        same = length == size
        low, high = sliding_window_view(waves.removed, size, axis=2)[:, windows.channel[same], windows.start[same]]
        down, up = -low.min(axis=1), high.max(axis=1)
        by_cycle = np.maximum.reduceat(np.maximum(high, -low), np.arange(0, size - PER_CYCLE + 1, PER_CYCLE), axis=1)
        # Noise and a converter's switching are there in every cycle.
        stands_out = np.maximum(down, up) > 3 * np.quantile(by_cycle, 0.5, axis=1, method="lower")
        peaks[same], rings[same] = np.maximum(down, up) * stands_out, np.minimum(down, up) > 0.5 * np.maximum(down, up)
    return peaks, rings
