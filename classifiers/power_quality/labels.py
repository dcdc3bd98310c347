"""Each window's label: the ensemble's opinion, unless the measurements rule it out."""

from collections.abc import Sequence

import numpy as np

from .measurements import INTERRUPTION, SAG, STEP, SWELL, Measurements
from .window import EFFECTS
from .windows import Windows

NORMAL, OTHER = "normal", "other"
DEAD = "dead line"
STEPS = {"sag", "swell", "interruption"}
TRANSIENTS = ("oscillatory_transient", "impulsive_transient")
_MARGIN = 0.01
"""How far short of a bound a step may measure, for noise and for a level that is not quite 1."""
_RUNNER_UP = 0.1
_TRANSIENT = 0.1
_PURE, _OFF_FREQUENCY = 0.7, 0.04
_SWINGS = 1.45
"""Flicker of 5 Hz has one period in a window, and travels its range at least so many times."""
_HEALTHY_THD = 0.078
"""Just under EN 50160's 8%."""
_NOISE_PEAK = 6
"""The peak of a window's Gaussian noise seldom passes so many times its median."""
_REACH = {"flicker": 0.28, "impulse": 0.35, "notch_spike": 0.2}
"""How far from 1 pu these effects can take a cycle's level on their own."""


def _low(m: Measurements) -> np.ndarray:
    return np.maximum(m.rms_min, m.fundamental_min)


def _in_band(m: Measurements, reach: float = SWELL - 1) -> np.ndarray:
    """Distortion raises the RMS and not the fundamental, so the level is out only where both are."""
    return (_low(m) >= 1 - reach) & (np.minimum(m.rms_max, m.fundamental_max) <= 1 + reach)


def _is_gradual(m: Measurements) -> np.ndarray:
    return (m.abruptness < 0.45) & (m.stillness < 0.3) & (m.fundamental_max > 1.02 * m.fundamental_min)


def allowed(m: Measurements, classes: Sequence[str]) -> np.ndarray:
    """(windows, classes): whether the measurements leave each class open. They say nothing of a class not known."""
    slow = _is_gradual(m) & (m.swings < _SWINGS)
    margin = _MARGIN * (m.fundamental_max - m.fundamental_min > 0.05)
    # Beside a step, much of the difference from cycle to cycle is the step's own.
    stands_out = m.transient > np.maximum(_TRANSIENT / 2, _NOISE_PEAK * m.noise * (m.cycles_out == 0))
    # Unlike noise, a faint notch comes back each cycle. Unlike a few high harmonics, it has all orders.
    pulses = ((m.repetition > 4.3) | (m.sharpness > 2 * _NOISE_PEAK * m.noise)) & (m.tonality < 0.8)
    shown = {
        "sag": (m.fundamental_min < SAG + margin) & ~slow,
        "swell": (m.rms_max > SWELL - margin) & ~slow,
        "interruption": m.fundamental_min < INTERRUPTION + _MARGIN,
        "harmonics": m.thd * np.maximum(m.fundamental_max, 1) > 0.05,
        "flicker": (m.unrest > 0.012) & ~slow,
        "oscillation": stands_out,
        "impulse": stands_out,
        "notch_spike": (m.sharpness > _TRANSIENT / 2) & pulses,
    }
    open_to = np.ones((len(m.thd), len(classes)), bool)
    for column, name in zip(open_to.T, classes, strict=True):
        if (effects := EFFECTS.get(name)) is None:
            continue
        for effect in effects:
            column &= shown[effect]
        if not STEPS.intersection(effects):
            # A burst of any height is in the readings of one cycle only.
            brief = ("impulse" in effects) & (m.cycles_out < 1.2) & (m.transient > 1)
            column &= brief | _in_band(m, max([SWELL - 1, *(_REACH.get(effect, 0) for effect in effects)]))
        if "interruption" not in effects:  # flicker can take a deep sag lower for a moment
            column &= (m.rms_min > INTERRUPTION - _MARGIN) | ("flicker" in effects and m.swings > 2)
        if name == NORMAL:
            column &= m.thd < 0.1
        if name == "harmonics":
            column &= m.thd > _HEALTHY_THD
    return open_to


def cut_off(rms: np.ndarray, windows: Windows, purity: np.ndarray) -> np.ndarray:
    """Whether each window lacks live voltage before or after it. A lone window has neither, and needs only a wave."""
    on = rms >= INTERRUPTION
    first, last = on.argmax(axis=1), rms.shape[1] - on[:, ::-1].argmax(axis=1)
    at, channel = windows.start // STEP, windows.channel
    between = on[channel, first[channel]] & (first[channel] <= at) & (at < last[channel])
    return ~np.where(np.bincount(channel)[channel] == 1, purity > _PURE, between)


def holds_wave(m: Measurements) -> np.ndarray:
    """Whether each window has a live voltage at line frequency. A small perturbation cannot change that."""
    return (m.rms_max >= INTERRUPTION) & (m.purity >= _PURE) & (np.abs(m.frequency - 1) <= _OFF_FREQUENCY)


def misfits(m: Measurements, alone: np.ndarray) -> np.ndarray:
    """Why each window fits no class, or "". `alone` is from `cut_off`."""
    out = m.rms_max < INTERRUPTION
    flicker = (m.swings >= _SWINGS) & _in_band(m, _REACH["flicker"])
    reasons = {
        DEAD: out & alone,
        "above any swell": m.fundamental_max > 2,
        "not a wave at line frequency": ~out & (m.purity < _PURE),
        "off line frequency, as in a ring-down": ~out & (np.abs(m.frequency - 1) > _OFF_FREQUENCY),
        "the level drifts, as in a power swing or run-down": ~out & _is_gradual(m) & ~_in_band(m) & ~flicker,
        "the wave's offset wanders": _in_band(m) & (m.wander > 0.12),
    }
    return np.select(list(reasons.values()), list(reasons), "")


def decide(
    opinion: np.ndarray,
    classes: Sequence[str],
    m: Measurements,
    alone: np.ndarray,
    fast: tuple[np.ndarray, np.ndarray],
) -> tuple[np.ndarray, np.ndarray]:
    """From the ensemble's probabilities, (windows, classes): each label, and the reason where it is not the opinion."""
    names, open_to = np.array(classes, object), allowed(m, classes)
    believed, best = names[opinion.argmax(axis=1)], np.where(open_to, opinion, 0)
    steady = m.transient < np.maximum(_TRANSIENT, _NOISE_PEAK * m.noise)
    # Standards define these by RMS and THD alone, so they need no support from the ensemble.
    defined = {
        "interruption": m.rms_min < INTERRUPTION,
        "sag": (_low(m) < SAG) & (1 - m.rms_min >= m.rms_max - 1),
        "swell": ~_in_band(m) & (m.rms_max > SWELL),
        **{name: allowed(m, [name])[:, 0] & steady for name in ("harmonics", NORMAL)},
    }
    fallback = np.select([rule & (name in classes) for name, rule in defined.items()], list(defined), OTHER)
    supported = best.max(axis=1) >= np.minimum(_RUNNER_UP, opinion.max(axis=1))
    labels = np.where(supported, names[best.argmax(axis=1)], fallback)
    reasons = np.where(labels == believed, "", "the measurements contradict the opinion").astype(object)

    peak, rings = fast
    kind = np.where(rings, *TRANSIENTS)
    unseen = np.isin(labels, [NORMAL, *TRANSIENTS]) & (labels != kind)
    unseen &= (peak >= _TRANSIENT) & ((labels == NORMAL) | (peak > m.transient))
    labels[unseen], reasons[unseen] = (
        np.where(np.isin(kind, classes), kind, OTHER)[unseen],
        "a transient too fast for the ensemble to see",
    )

    misfit = misfits(m, alone)
    unfit = (misfit != "") & np.isin(believed, list(EFFECTS))
    labels[unfit], reasons[unfit] = OTHER, misfit[unfit]
    return labels, np.where(labels == believed, "", reasons)
