"""Simulated signals of the 17 classes, each composed from single effects over their published ranges."""

from dataclasses import dataclass

import numpy as np

from evidencekit.errors import InputError

from .window import CLASSES, CYCLES, EFFECTS, FREQUENCY, PER_CYCLE, SAMPLES

_TIME = (np.arange(SAMPLES) / PER_CYCLE).astype(np.float32)
"""In cycles, as is every time below."""
_TURN = np.float32(2 * np.pi)
_STEPS = {"sag": (-0.9, -0.1), "swell": (0.1, 0.8), "interruption": (-1.0, -0.9)}
_AT_ONCE = 250


@dataclass(frozen=True)
class Signals:
    """`x` has a per-unit window in each row, and `y` the position of its class in `classes`."""

    x: np.ndarray
    y: np.ndarray
    classes: tuple[str, ...] = CLASSES

    def __len__(self) -> int:
        return len(self.y)

    def take(self, index: np.ndarray | slice) -> Signals:
        return Signals(self.x[index], self.y[index], self.classes)

    def in_classes(self, classes: tuple[str, ...]) -> Signals:
        if unknown := [name for name in self.classes if name not in classes]:
            raise InputError(f"The ensemble has no class {unknown[0]!r}; label the signals from {', '.join(classes)}.")
        return Signals(self.x, np.array([classes.index(name) for name in self.classes])[self.y], classes)


def generate(per_class: int, seed: int | tuple[int, ...] = 0, field: float = 0.0, quieter: float = 0.0) -> Signals:
    """The classes come in turn, so any leading part is balanced.

    A share `field` of the signals also has what recordings bring, such as events that outlast the window.
    The noise is `quieter` by so many decibels.
    """
    rng = np.random.default_rng(seed)
    x = np.empty((per_class, len(CLASSES), SAMPLES), np.float32)
    for start in range(0, per_class, _AT_ONCE):
        for label, effects in enumerate(EFFECTS.values()):
            block = x[start : start + _AT_ONCE, label]
            block[:] = _compose(effects, _Draws(rng, len(block), field), quieter)
    return Signals(x.reshape(-1, SAMPLES), np.tile(np.arange(len(CLASSES)), per_class))


class _Draws:
    """Random parameters as columns, with a row for each signal."""

    def __init__(self, rng: np.random.Generator, signals: int, field: float) -> None:
        self.rng, self._signals = rng, signals
        self._field = self.chance(field)

    def between(self, low: float | np.ndarray, high: float | np.ndarray) -> np.ndarray:
        return low + (high - low) * self.rng.random((self._signals, 1), np.float32)

    def chance(self, share: float) -> np.ndarray:
        return self.between(0, 1) < share

    def in_field(self, share: float, there: float | np.ndarray, otherwise: float | np.ndarray = 0) -> np.ndarray:
        """`there` for this share of the field's signals."""
        return np.where(self._field & self.chance(share), there, otherwise).astype(np.float32)


def _sine(cycles: np.ndarray) -> np.ndarray:
    return np.sin(_TURN * cycles)


def _compose(effects: tuple[str, ...], draws: _Draws, quieter: float) -> np.ndarray:
    phase = draws.between(0.99, 1.01) * _TIME + draws.between(0, 1)
    envelope, onset = np.ones_like(phase), None
    for step in _STEPS.keys() & effects:
        during, onset = _during(draws)
        envelope += draws.between(*_STEPS[step]) * _shaped(during, onset, draws)
        phase += draws.in_field(0.3, draws.between(-0.08, 0.08)) * during
    # Published models differ on whether a sag or swell also scales the flicker and the harmonics, so half do.
    carried = np.where(draws.chance(0.5), envelope, np.float32(1))
    if "flicker" in effects:
        envelope += carried * _flicker(draws)
    signal = envelope * (_sine(phase) + _background(phase, draws))
    if "harmonics" in effects:
        signal += carried * _harmonics(phase, draws)
    if "oscillation" in effects:
        signal += _oscillation(draws, onset)
    if "impulse" in effects:
        signal += _impulse(draws)
    if "notch_spike" in effects:
        signal += _notches(phase, draws)
    offset = draws.in_field(0.2, draws.between(0, 0.12)) * _sine(draws.between(0, 0.1) * _TIME + draws.between(0, 1))
    signal = signal * draws.in_field(0.5, draws.between(0.95, 1.05), 1) + offset
    decibels = draws.in_field(0.6, draws.between(20, 80), draws.between(30, 50)) + quieter
    noise = np.sqrt(np.mean(signal**2, axis=1, keepdims=True)) * 10 ** (-decibels / 20)
    return signal + noise * draws.rng.standard_normal(signal.shape, np.float32)


def _during(draws: _Draws) -> tuple[np.ndarray, np.ndarray]:
    """From 0 outside a sag, swell or interruption to 1 inside it, and when it starts."""
    length = draws.in_field(0.15, draws.between(0.7, 1), draws.between(1, 9))
    start = draws.between(0, CYCLES - length)
    # A sliding window cuts an event anywhere, and leaves little of some.
    start = np.where(length < 1, (CYCLES - length) * draws.chance(0.5), start)
    start, end = draws.in_field(0.35, -CYCLES, start), draws.in_field(0.35, 2 * CYCLES, start + length)
    edge = draws.in_field(0.4, draws.between(0.05, 0.5), 1e-4)
    return np.clip(np.minimum(_TIME - start, end - _TIME) / edge + 0.5, 0, 1), start


def _shaped(during: np.ndarray, onset: np.ndarray, draws: _Draws) -> np.ndarray:
    """A fault often pulls the voltage part of the way before the breaker opens, and motors slow its recovery."""
    earlier = (onset > _TIME) & (onset - draws.between(1, 5) <= _TIME)
    # Each sample of the event leaves a tail, and the latest one's is the highest.
    decay = draws.between(0.5, 4)
    tail = np.maximum.accumulate(np.where(during == 1, _TIME, np.float32(-np.inf)), axis=1)
    recovery = draws.in_field(0.15, draws.between(0.1, 0.5)) * np.exp((tail - _TIME) / decay)
    return np.maximum(during, draws.in_field(0.2, draws.between(0.2, 0.8)) * earlier + recovery)


def _flicker(draws: _Draws) -> np.ndarray:
    hertz = draws.in_field(0.3, draws.between(5, 8), draws.between(8, 25))
    return draws.between(0.05, 0.2) * _sine(hertz / FREQUENCY * _TIME + draws.between(0, 1))


def _series(phase: np.ndarray, draws: _Draws, amplitudes: dict[int, np.ndarray]) -> np.ndarray:
    return np.sum([size * _sine(order * phase + draws.between(0, 1)) for order, size in amplitudes.items()], axis=0)


def _harmonics(phase: np.ndarray, draws: _Draws) -> np.ndarray:
    """A site may lack one of the three orders, and have higher ones or stronger ones."""
    lacking = draws.in_field(0.4, draws.between(1, 4) // 1 * 2 + 1)
    low = {order: draws.between(0.05, 0.15) * (lacking != order) for order in (3, 5, 7)}
    high = {order: draws.in_field(0.2, draws.between(0, 0.08)) for order in (9, 11, 13)}
    return _series(phase, draws, low | high) * draws.in_field(0.15, draws.between(1, 2), 1)


def _background(phase: np.ndarray, draws: _Draws) -> np.ndarray:
    """The distortion of a healthy grid."""
    most = draws.in_field(0.5, 0.03)
    return _series(phase, draws, {order: draws.between(0, most) for order in (3, 5, 7)}) if most.any() else most


def _oscillation(draws: _Draws, onset: np.ndarray | None) -> np.ndarray:
    start = draws.between(0, CYCLES - 0.5)
    if onset is not None:
        start = draws.in_field(0.3, np.where(onset < 0, start, onset), start)
    since, decay = _TIME - start, draws.between(0.008, 0.040) * FREQUENCY
    ringing = _sine(draws.between(300, 900) / FREQUENCY * since + draws.between(0, 1))
    lasts = (since >= 0) & (since < draws.between(0.5, 3))
    return draws.between(0.1, 0.8) * np.exp(-np.abs(since) / decay) * ringing * lasts


def _impulse(draws: _Draws) -> np.ndarray:
    """Of either polarity, for 0.3 to 3 ms: flat, or decaying from its peak."""
    since = _TIME - draws.between(1, SAMPLES - 4) // 1 / PER_CYCLE
    width = draws.between(1 / PER_CYCLE, 0.15)
    shape = np.where(draws.chance(0.5), since < width, np.exp(-2 * np.abs(since) / width)) * (since >= 0)
    return (
        draws.in_field(0.3, draws.between(0.15, 0.3), draws.between(0.3, 1.0)) * np.sign(draws.between(-1, 1)) * shape
    )


def _notches(phase: np.ndarray, draws: _Draws) -> np.ndarray:
    """Towards zero or away from it, 1, 2, 4 or 6 times a cycle, for 1% to 5% of a cycle and at least one sample."""
    repeats = np.maximum(draws.between(0, 4) // 1 * 2, 1)
    width = np.maximum(draws.between(0.01, 0.05), 1.01 / PER_CYCLE)
    inside = (repeats * phase + draws.between(0, 1)) % 1 < repeats * width
    return draws.between(0.1, 0.4) * np.sign(draws.between(-1, 1) * _sine(phase)) * inside
