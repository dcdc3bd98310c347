"""From causes to the power columns: what the plant does, what it reports, and how the two disagree."""

from dataclasses import dataclass

import numpy as np

from .causes import Causes, Noise, wander
from .layout import SITES
from .power_flow import NOMINAL_VOLTS, RATINGS_KW, power_flow

_KVAR_PER_KW = 0.3
_LOWEST, _HIGHEST = np.array([site.schedule for site in SITES]).T
# A generator cannot consume nor a load generate; motors may overload briefly.
_FLOOR = np.where(_LOWEST < 0, -1.3, 0)
_CEILING = np.where(_HIGHEST > 0, 1, 0)
_SOLAR = np.array([site.host == "solar" for site in SITES])


@dataclass(frozen=True)
class Dispatch:
    """An episode's operating point: each site's set-point as a share of its rating, and the utility's voltage."""

    setpoint: np.ndarray
    utility_pu: np.ndarray


def draw_dispatch(rng: np.random.Generator, steps: int) -> Dispatch:
    return Dispatch(
        setpoint=rng.uniform(_LOWEST, _HIGHEST) + 0.02 * wander(rng, steps),
        utility_pu=rng.uniform(0.99, 1.03) + 0.002 * wander(rng, steps, 1),
    )


def power_columns(causes: Causes, dispatch: Dispatch, noise: Noise) -> dict[str, np.ndarray]:
    # The array already gives all that the sun allows, so a changed set-point can only curtail it.
    shift = np.where(_SOLAR, -np.abs(causes.power_shift), causes.power_shift)
    kw = RATINGS_KW * np.clip(dispatch.setpoint + shift - causes.shortfall, _FLOOR, _CEILING)
    kvar = _KVAR_PER_KW * kw - RATINGS_KW * causes.reactive_draw
    actual = power_flow(kw, kvar, dispatch.utility_pu)

    reported_kw = noise.added(kw + RATINGS_KW * causes.reading_error, 0.004 * RATINGS_KW)
    reported_kvar = noise.added(kvar, 0.004 * RATINGS_KW)
    reported_pu = noise.added(actual.voltage_pu + causes.voltage_error, 0.0007)
    # The control room knows only the reports, the utility's voltage and its own meter on each feeder.
    estimated = power_flow(reported_kw, reported_kvar, dispatch.utility_pu)
    amps = 1000 * np.hypot(kw, kvar) / (np.sqrt(3) * NOMINAL_VOLTS * actual.voltage_pu)
    return {
        "active_power": reported_kw.round(1),
        "reactive_power": reported_kvar.round(1),
        "voltage": (NOMINAL_VOLTS * reported_pu).round(1),
        "current": noise.scaled(amps, 0.01).round(1),
        "setpoint_error": (100 * (reported_kw / RATINGS_KW - dispatch.setpoint)).round(1),
        "feeder_mismatch": noise.added(actual.feeder_kw - estimated.feeder_kw, 0.5).round(1),
        "voltage_residual": (NOMINAL_VOLTS * (reported_pu - estimated.voltage_pu)).round(1),
    }
