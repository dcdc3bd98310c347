"""What a real grid and its recorder leave in a signal. A reasoner that had never seen it would call it an attack."""

from dataclasses import replace
from itertools import product

import numpy as np
from scipy import fft

from .measurements import READINGS, cycle_phasor, cycle_rms, relative_frequency
from .signals import Signals
from .window import CYCLES, EFFECTS, PER_CYCLE, SAMPLES

_SLOW = {"sag", "swell", "interruption", "flicker"}
"""Effects that a recorder of 12 samples a cycle still shows."""
_MODES = 4
_TIME = np.arange(SAMPLES) / PER_CYCLE


def as_recorded(signals: Signals, rng: np.random.Generator) -> Signals:
    """Each signal gets some of: faint harmonics, a drifting level, jolts, spiky noise, a slow or coarse recorder."""
    x, size = signals.x.astype(np.float64), (len(signals), 1)

    def some(share: float) -> np.ndarray:
        return rng.random(size) < share

    def spread(low: float, high: float) -> np.ndarray:
        return _spread(rng, low, high, size)

    phase, level = relative_frequency(cycle_phasor(x))[:, None] * _TIME, some(0.7) * spread(2e-4, 1.5e-2)
    for order in range(2, PER_CYCLE // 2):
        amplitude = level * rng.random(size) ** 3 * (1 if order % 2 else 0.3) / max(1, order / 13) ** 2
        x += amplitude * np.sin(2 * np.pi * (order * phase + rng.random(size)))
    swing = np.sin(2 * np.pi * (spread(0.01, 0.06) * _TIME + rng.random(size)))
    x *= 1 + some(0.3) * rng.uniform(0, 0.09, size) * swing
    x += some(0.45) * spread(5e-3, 8e-2) * _jolts(x, rng)
    spiky = rng.standard_t(rng.uniform(3, 10, size), x.shape) * (rng.random(x.shape) < rng.uniform(0.2, 1.5, size))
    x += some(0.3) * spread(3e-4, 3e-2) * (spiky + rng.uniform(0, 0.6, size) * np.roll(spiky, 1, axis=1))
    slow = np.array([set(EFFECTS[name]) <= _SLOW for name in signals.classes])[signals.y, None]
    edge = np.where(slow, spread(6, 30), rng.uniform(22, 30, size)) * CYCLES
    # A cosine transform takes the window as mirrored, so its two ends make no step.
    passed = 1 / (1 + (np.arange(SAMPLES) / 2 / edge) ** 16)
    x = np.where(some(0.5), fft.idct(fft.dct(x) * passed), x)
    step = spread(5e-4, 2e-2)
    return replace(signals, x=np.where(some(0.15), np.round(x / step) * step, x).astype(np.float32))


def _spread(rng: np.random.Generator, low: float, high: float, size: tuple[int, ...]) -> np.ndarray:
    """Evenly over the orders of magnitude."""
    return np.exp(rng.uniform(np.log(low), np.log(high), size))


def _jolts(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A fault rings in several modes as it strikes and as it clears, and arcs between. Healthy phases show it too."""
    size, steepest = (len(x), 1), np.abs(np.diff(cycle_rms(x))).argmax(axis=1, keepdims=True) / READINGS + 0.5
    onset = np.where(rng.random(size) < 0.5, steepest, rng.uniform(-2, CYCLES - 0.5, size))
    cleared, jolts = onset + rng.uniform(1, 5, size), np.zeros(x.shape)
    for start, _ in product((onset, cleared), range(_MODES)):
        since, order = np.maximum(_TIME - start, 0), _spread(rng, 0.5, 28, size)
        decay = _spread(rng, 0.2, 3, size) / order**0.5
        ringing = np.sin(2 * np.pi * (order * since + rng.random(size))) * np.exp(-since / decay)
        jolts += rng.random(size) * ringing * (since > 0)
    arc = sum(rng.random(size) ** 2 * np.sin(2 * np.pi * (order * _TIME + rng.random(size))) for order in (1, 2, 3, 4))
    return jolts + rng.random(size) * (arc / 2 + rng.normal(0, 0.1, x.shape)) * ((onset < _TIME) & (cleared > _TIME))
