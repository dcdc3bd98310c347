"""What a real grid and its recorder leave in a signal. A reasoner that had never seen it would call it an attack."""

from dataclasses import replace

import numpy as np
from scipy import fft

from .measurements import READINGS, cycle_phasor, cycle_rms, relative_frequency
from .signals import Signals
from .window import CYCLES, EFFECTS, PER_CYCLE, SAMPLES

_SLOW = {"sag", "swell", "interruption", "flicker"}
"""Effects that a recorder of 12 samples a cycle still shows."""
_TIME = np.arange(SAMPLES) / PER_CYCLE


def as_recorded(signals: Signals, rng: np.random.Generator) -> Signals:
    """Each signal gets some of: faint harmonics, a drifting level, jolts, spiky noise, a slow or coarse recorder."""
    x, size = signals.x.astype(np.float64), (len(signals), 1)

    def some(share: float) -> np.ndarray:
        return rng.random(size) < share

    def spread(low: float, high: float) -> np.ndarray:
        return np.exp(rng.uniform(np.log(low), np.log(high), size))

    phase, level = relative_frequency(cycle_phasor(x))[:, None] * _TIME, some(0.7) * spread(2e-4, 1.5e-2)
    for order in range(2, PER_CYCLE // 2):
        amplitude = level * rng.random(size) ** 3 * (1 if order % 2 else 0.3) / max(1, order / 13) ** 2
        x += amplitude * np.sin(2 * np.pi * (order * phase + rng.random(size)))
    swing = np.sin(2 * np.pi * (spread(0.01, 0.06) * _TIME + rng.random(size)))
    x *= 1 + some(0.3) * rng.uniform(0, 0.09, size) * swing
    # A fault strikes and clears with a jolt, which shows on healthy phases too.
    change = np.abs(np.diff(cycle_rms(x)))
    onset = np.where(
        some(0.6), (change.argmax(axis=1, keepdims=True) + READINGS / 2) / READINGS, rng.uniform(0, 9, size)
    )
    for start in (onset, onset + rng.uniform(1, 5, size)):
        since = np.maximum(_TIME - start, 0)
        ringing = np.sin(2 * np.pi * spread(0.3, 20) * since) * np.exp(-since / spread(0.1, 2))
        x += some(0.3) * spread(5e-3, 8e-2) * rng.choice([-1, 1], size) * ringing
    spiky = rng.standard_t(rng.uniform(3, 10, size), x.shape) * (rng.random(x.shape) < rng.uniform(0.2, 1.5, size))
    x += some(0.3) * spread(3e-4, 3e-2) * (spiky + rng.uniform(0, 0.6, size) * np.roll(spiky, 1, axis=1))
    slow = np.array([set(EFFECTS[name]) <= _SLOW for name in signals.classes])[signals.y, None]
    edge = np.where(slow, spread(6, 30), rng.uniform(22, 30, size)) * CYCLES
    # A cosine transform takes the window as mirrored, so its two ends make no step.
    passed = 1 / (1 + (np.arange(SAMPLES) / 2 / edge) ** 16)
    x = np.where(some(0.5), fft.idct(fft.dct(x) * passed), x)
    step = spread(5e-4, 2e-2)
    return replace(signals, x=np.where(some(0.15), np.round(x / step) * step, x).astype(np.float32))
