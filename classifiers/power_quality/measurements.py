"""What a meter would say of each window, after IEC 61000-4-30 and IEC 61000-4-7."""

from dataclasses import dataclass, fields

import numpy as np
from scipy import fft

from .window import CYCLES, PER_CYCLE, SAMPLES

SAG, SWELL, INTERRUPTION = 0.9, 1.1, 0.1
"""IEEE 1159's bounds on RMS, in per-unit."""
STEP = 4
"""Samples from one reading of the last cycle to the next."""
READINGS = PER_CYCLE // STEP
_AT_ONCE = 1024


@dataclass(frozen=True)
class Measurements:
    """A value for each window. Levels are in per-unit, over one cycle."""

    rms_min: np.ndarray
    rms_max: np.ndarray
    cycles_out: np.ndarray  # for how long the RMS is outside 0.9 to 1.1
    fundamental_min: np.ndarray
    fundamental_max: np.ndarray
    thd: np.ndarray  # harmonic subgroups to the 31st, as a share of the fundamental
    frequency: np.ndarray  # as a share of the line frequency
    purity: np.ndarray  # the fundamental's share of the RMS, in the cycle where it is largest
    abruptness: np.ndarray  # the fundamental's largest change in one cycle, as a share of its range
    stillness: np.ndarray  # the share of the window in which the fundamental hardly moves
    unrest: np.ndarray  # the fundamental's median change in one cycle, as a share of its level then
    swings: np.ndarray  # how many times over the fundamental travels its range
    wander: np.ndarray  # the interquartile range of a cycle's mean
    transient: np.ndarray  # the largest difference from one cycle before
    noise: np.ndarray  # the median of those differences
    sharpness: np.ndarray  # the largest second difference
    repetition: np.ndarray  # the peak of the second difference's mean cycle, in standard errors
    tonality: np.ndarray  # the share of that cycle's power in its three strongest harmonics


def cycle_mean(values: np.ndarray) -> np.ndarray:
    """Of the cycle that starts at every `STEP`-th sample; NaN where that cycle has a gap."""
    usable = values.shape[-1] // STEP * STEP
    means = np.sum([values[..., at:usable:STEP] for at in range(STEP)], axis=0) / STEP
    for shift in 2 ** np.arange(int(np.log2(READINGS))):
        means = (means[..., :-shift] + means[..., shift:]) / 2
    return np.asarray(means)


def cycle_rms(values: np.ndarray) -> np.ndarray:
    """A sine reads as its peak, so that a per-unit wave gives per-unit RMS.

    >>> cycle_rms(0.5 * np.sin(2 * np.pi * np.arange(68) / 64)).round(6).tolist()
    [0.5, 0.5]
    """
    return np.sqrt(2 * cycle_mean(values**2))


def cycle_phasor(values: np.ndarray) -> np.ndarray:
    turn = 2 * np.exp(-2j * np.pi * np.arange(PER_CYCLE) / PER_CYCLE).astype(np.complex64)
    return cycle_mean(values * np.resize(turn, values.shape[-1]))


def relative_frequency(phasors: np.ndarray) -> np.ndarray:
    """From the phase gained in a cycle, weighted by power so that a dead part has no say."""
    gained = np.sum(phasors[..., READINGS:] * phasors[..., :-READINGS].conj(), axis=-1)
    # A live part of a cycle or less has only its edges to go by, so a small prior holds it to the line frequency.
    prior = READINGS / 4 * np.abs(phasors).max(axis=-1) ** 2
    return 1 + np.angle(gained + prior) / (2 * np.pi)


def sample_at(values: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Each row at its own fractional positions."""
    below = np.clip(positions, 0, values.shape[1] - 2).astype(int)
    before, after = (np.take_along_axis(values, below + step, axis=1) for step in (0, 1))
    return before + (after - before) * (positions - below)


def measure(windows: np.ndarray) -> Measurements:
    """`windows` are per-unit, of shape (n, 640)."""
    parts = [_measure(windows[at : at + _AT_ONCE]) for at in range(0, len(windows), _AT_ONCE)]
    return Measurements(*(np.concatenate([getattr(p, field.name) for p in parts]) for field in fields(Measurements)))


def _measure(windows: np.ndarray) -> Measurements:
    rms, phasors = cycle_rms(windows), cycle_phasor(windows)
    level, frequency = np.abs(phasors), relative_frequency(phasors)
    change, extent = np.abs(level[:, READINGS:] - level[:, :-READINGS]), np.ptp(level, axis=1) + 1e-9
    # The first cycle has none before it, and is compared with the next.
    at = np.arange(SAMPLES)
    cycle = PER_CYCLE / np.clip(frequency, 0.9, 1.1)[:, None] * np.where(at < PER_CYCLE * 9 // 8, -1, 1)
    departures = np.abs(windows - sample_at(windows, at - cycle))
    bends = np.diff(windows, 2)
    cycle_bend, error = _mean_cycle(bends, frequency)
    tones = np.sort(np.abs(fft.rfft(cycle_bend)[:, 2:]) ** 2)
    return Measurements(
        rms_min=rms.min(axis=1),
        rms_max=rms.max(axis=1),
        cycles_out=_cycles_out(rms),
        fundamental_min=level.min(axis=1),
        fundamental_max=level.max(axis=1),
        thd=_thd(windows, frequency),
        frequency=frequency,
        purity=(level / (rms + 1e-9)).max(axis=1),
        abruptness=change.max(axis=1) / extent,
        stillness=np.mean(change < 0.1 * change.max(axis=1, keepdims=True), axis=1),
        unrest=np.median(change / (level[:, READINGS:] + 1e-9), axis=1),
        swings=np.abs(np.diff(level[:, :: READINGS // 2])).sum(axis=1) / extent,
        wander=np.ptp(np.quantile(cycle_mean(windows), [0.25, 0.75], axis=1), axis=0),
        transient=departures.max(axis=1),
        noise=np.median(departures[:, ::3], axis=1),
        sharpness=np.abs(bends).max(axis=1),
        repetition=np.abs(cycle_bend).max(axis=1) / (error + 1e-9),
        tonality=tones[:, -3:].sum(axis=1) / (tones.sum(axis=1) + 1e-18),
    )


def _mean_cycle(values: np.ndarray, frequency: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of each row, with its standard error."""
    cycles = CYCLES - 1
    at = np.rint(np.arange(cycles * PER_CYCLE) / np.clip(frequency, 0.91, 1.1)[:, None]).astype(int)
    folded = np.take_along_axis(values, at, axis=1).reshape(len(values), cycles, PER_CYCLE)
    return folded.mean(axis=1), np.sqrt(folded.var(axis=1, ddof=1).mean(axis=1) / cycles)


def _cycles_out(rms: np.ndarray) -> np.ndarray:
    """The first and last readings stand for the half cycle at each end too."""
    out = (rms < SAG) | (rms > SWELL)
    return (out.sum(axis=1) + (READINGS - 1) / 2 * out[:, [0, -1]].sum(axis=1)) / READINGS


def _thd(windows: np.ndarray, frequency: np.ndarray) -> np.ndarray:
    """The window is not locked to the grid's frequency, so it is tapered and the subgroups follow that frequency."""
    power = np.abs(fft.rfft(windows * np.hanning(SAMPLES + 1)[:-1].astype(np.float32))) ** 2
    groups = np.pad(power[:, :-2] + power[:, 1:-1] + power[:, 2:], ((0, 0), (1, 1)))
    centres = np.rint(CYCLES * frequency[:, None] * np.arange(1, PER_CYCLE // 2)).astype(int)
    orders = np.take_along_axis(groups, np.minimum(centres, SAMPLES // 2), axis=1)
    return np.sqrt(orders[:, 1:].sum(axis=1) / (orders[:, 0] + 1e-12))
