"""What each waveform reader hands on: channels of samples, before any is known to be a voltage."""

from dataclasses import dataclass

import numpy as np

from evidencekit.errors import InputError

MAX_SAMPLES = 200_000_000


@dataclass(frozen=True)
class Channel:
    name: str
    unit: str = ""
    phase: str = ""
    to_primary: float = 1.0  # factors that take the values to each side of the instrument transformer
    to_secondary: float = 1.0
    full_scale: float = 0.0  # the largest value that the recorder can hold, where the file says


@dataclass(frozen=True)
class Recording:
    source: str
    channels: tuple[Channel, ...]
    values: np.ndarray  # float32 (channels, samples), NaN where a sample is missing
    times: np.ndarray | None = None  # seconds from the first sample, where the file gives them
    frequency: float | None = None  # the line frequency that the file states
    separate: bool = False  # each channel is a signal of its own, not one of several recorded together
    notes: tuple[str, ...] = ()


def check_samples(source: str, count: float) -> None:
    if count > MAX_SAMPLES:
        raise InputError(f"{source} comes to more than {MAX_SAMPLES:,} samples; split it into smaller files.")


def as_readings(values: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        samples = np.array(values, dtype=np.float32, order="C")
    # Instruments write values such as 9.9e37 for no reading, and their squares overflow.
    samples[~(np.abs(samples) < 1e15)] = np.nan
    return samples


def steady_times(source: str, stamps: np.ndarray) -> np.ndarray:
    """Seconds from the first stamp, evenly spaced where they differ from that only by rounding or jitter.

    >>> steady_times("file", np.array([5.0, 5.3, 5.7, 6.0])).round(2).tolist()
    [0.0, 0.34, 0.68, 1.02]
    """
    times, steps = stamps - stamps[0], np.diff(stamps)
    if (steps < 0).any():
        raise InputError(
            f"{source} goes back in time at sample {np.argmax(steps < 0) + 2:,}; sort it, or save each recording as "
            "a file of its own."
        )
    if not times[-1] > 0:
        raise InputError(f"{source} gives every sample the same time; export it again with its times or its rate.")
    count = np.arange(len(times))
    step, offset = np.polyfit(count, times, 1)
    # Coarse rounding disturbs many steps, and a dropped sample only one.
    coarse = np.mean(np.abs(steps - step) > 0.1 * step) > 0.05 and np.ptp(steps) < 1.5 * np.min(steps[steps > 0])
    if np.abs(times - step * count - offset).max() <= max(0.3 * step, 0.6 * np.ptp(steps) * coarse):
        return step * count
    if not steps.all():
        raise InputError(
            f"{source} repeats a time at sample {np.argmin(steps) + 2:,}; export it with more decimals in its times."
        )
    return times
