"""The hidden activity at each site. Events add to it, and every column is derived from it."""

from dataclasses import dataclass, field, fields
from functools import cache

import numpy as np

from .layout import SITES, STEPS


@dataclass(frozen=True)
class Causes:
    """Arrays of (step, site). All are present in ordinary operation, so no attack has a cause to itself.

    Ordinarily a cause lies near its `level`, or on either side of zero by its `deviation`. Power is a share of the
    site's rating.
    """

    control_packets: np.ndarray = field(
        metadata={"level": 40}
    )  # Small packets a second: polls, commands, API requests.
    upload: np.ndarray = field(metadata={"level": 4})  # Full-size packets a second.
    download: np.ndarray = field(metadata={"level": 4})
    short_flows: np.ndarray = field(metadata={"level": 1.5})  # A second. Their rules idle out.
    held_flows: np.ndarray = field(metadata={"level": 0.15})  # A second. Kept alive, so their rules stay.
    probes: np.ndarray = field(metadata={"level": 0.1})  # Flows a second to addresses that seldom answer.
    unroutable: np.ndarray = field(metadata={"level": 0.5})  # Table misses a second that earn no rule.
    pushed_rules: np.ndarray = field(metadata={"level": 0.4})  # Rules a second that no packet asked for.
    contacts: np.ndarray = field(metadata={"level": 3})  # Hosts in conversation with this one.
    detour: np.ndarray = field(metadata={"level": 1.5})  # Milliseconds on the path.
    arp: np.ndarray = field(metadata={"level": 0.4})  # Packets a second.
    captured: np.ndarray = field(metadata={"level": 3})  # Packets a second read from a raw socket.
    routine_calls: np.ndarray = field(metadata={"level": 250})  # A second, in the control program's usual order.
    unusual_calls: np.ndarray = field(metadata={"level": 8})  # A second, in any other order.
    disk_writes: np.ndarray = field(metadata={"level": 8})  # A second.
    processes: np.ndarray = field(metadata={"level": 0.3})  # Started a second.
    privileged: np.ndarray = field(metadata={"level": 0.5})  # Calls a second.
    power_shift: np.ndarray = field(metadata={"deviation": 0.025})  # Real departure from dispatch.
    shortfall: np.ndarray = field(metadata={"level": 0.005})  # Output lost or load added.
    reactive_draw: np.ndarray = field(metadata={"level": 0.02})
    reading_error: np.ndarray = field(metadata={"deviation": 0.006})  # In reported power.
    voltage_error: np.ndarray = field(metadata={"deviation": 0.001})  # In reported voltage, per unit.


SIGNED = frozenset(cause.name for cause in fields(Causes) if "deviation" in cause.metadata)


@cache
def _memory(steps: int) -> np.ndarray:
    """Gives white noise unit variance and a correlation of 0.8 between neighbouring steps."""
    return np.linalg.cholesky(0.8 ** np.abs(np.subtract.outer(np.arange(steps), np.arange(steps))))


def wander(rng: np.random.Generator, steps: int, series: int = len(SITES)) -> np.ndarray:
    """Slowly varying noise of unit variance, (step, series)."""
    return _memory(steps) @ rng.standard_normal((steps, series))


def ordinary_causes(rng: np.random.Generator, steps: int = STEPS) -> Causes:
    """One episode without events: each cause has its own level at each site, and drifts about it."""
    activity = np.array([site.activity for site in SITES])
    values = {}
    for cause in fields(Causes):
        drift = 0.6 * rng.standard_normal(len(SITES)) + 0.8 * wander(rng, steps)
        if cause.name in SIGNED:
            values[cause.name] = cause.metadata["deviation"] * drift
        else:
            values[cause.name] = cause.metadata["level"] * (activity * np.exp(0.3 * drift))
    return Causes(**values)


class Noise:
    """Measurement noise whose draws do not depend on the values, so a replay without an event differs only by it."""

    def __init__(self, seed: int) -> None:
        self._rng = np.random.default_rng(seed)

    def added(self, value: np.ndarray, deviation: float | np.ndarray) -> np.ndarray:
        return value + deviation * self._rng.standard_normal(value.shape)

    def scaled(self, value: np.ndarray, share: float) -> np.ndarray:
        return value * np.exp(share * self._rng.standard_normal(value.shape))

    def counted(self, mean: np.ndarray, seconds: float = 1) -> np.ndarray:
        """A rate counted over `seconds`. Poisson's variance, since its sampler uses more draws at some means."""
        count = mean * seconds
        return np.round(np.maximum(self.added(count, np.sqrt(count)), 0)) / seconds
