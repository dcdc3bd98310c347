"""The AC power flow: pandapower's solutions, and a quadratic surface through them that is fast enough for every row."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from .layout import MAIN_BUS, SITES

NOMINAL_VOLTS = 400
RATINGS_KW = np.array([site.rating_kw for site in SITES], dtype=float)
_SOLVED_POINTS = 140
_PAIRS = np.triu_indices(2 * len(SITES))


@dataclass(frozen=True)
class PowerFlow:
    """For each site, its bus voltage and the power entering the head of its feeder."""

    voltage_pu: np.ndarray
    feeder_kw: np.ndarray


def build_network() -> Any:
    """Two radial 400 V feeders behind one transformer, with an injection at each site."""
    import pandapower as pp

    net = pp.create_empty_network()
    utility = pp.create_bus(net, 20)
    buses = {name: pp.create_bus(net, NOMINAL_VOLTS / 1000) for name in (MAIN_BUS, *(site.bus for site in SITES))}
    pp.create_ext_grid(net, utility)
    pp.create_transformer(net, utility, buses[MAIN_BUS], "0.4 MVA 20/0.4 kV")
    for site in SITES:
        pp.create_line(net, buses[site.fed_from], buses[site.bus], site.cable_km, "NAYY 4x150 SE")
        pp.create_sgen(net, buses[site.bus], 0)
    return net


def solve(net: Any, kw: np.ndarray, kvar: np.ndarray, **options: Any) -> PowerFlow:
    """One Newton-Raphson solution for these injections."""
    import pandapower as pp

    net.sgen["p_mw"], net.sgen["q_mvar"] = kw / 1000, kvar / 1000
    pp.runpp(net, numba=False, **options)
    heads = {site.feeder: line for line, site in enumerate(SITES) if site.fed_from == MAIN_BUS}
    return PowerFlow(
        voltage_pu=net.res_bus["vm_pu"].to_numpy()[net.sgen["bus"].to_numpy()],
        feeder_kw=1000 * net.res_line["p_from_mw"].to_numpy()[[heads[site.feeder] for site in SITES]],
    )


def power_flow(kw: np.ndarray, kvar: np.ndarray, utility_pu: np.ndarray) -> PowerFlow:
    """Approximate `solve` for injections of (step, site) and a utility voltage of (step, 1)."""
    # Scaling every voltage by u and every power by u² leaves the AC equations true, so one surface serves any u.
    square = utility_pu**2
    voltage, feeder = np.hsplit(_terms(kw / square, kvar / square) @ _surface(), 2)
    return PowerFlow(voltage * utility_pu, feeder * square)


def _terms(kw: np.ndarray, kvar: np.ndarray) -> np.ndarray:
    shares = np.hstack([kw / RATINGS_KW, kvar / RATINGS_KW])
    return np.hstack([np.ones((len(shares), 1)), shares, shares[:, _PAIRS[0]] * shares[:, _PAIRS[1]]])


@cache
def _surface() -> np.ndarray:
    # The surface belongs to the grid, not to a simulation, so it does not take the simulation's seed.
    rng = np.random.default_rng(0)
    usual = np.array([np.mean(site.schedule) for site in SITES])
    kw = RATINGS_KW * (usual + rng.uniform(-0.8, 0.8, (_SOLVED_POINTS, len(SITES))))
    kvar = RATINGS_KW * rng.uniform(-0.8, 0.4, (_SOLVED_POINTS, len(SITES)))
    net = build_network()
    recycle = {"bus_pq": True, "gen": False, "trafo": False}
    flows = [solve(net, p, q, recycle=recycle) for p, q in zip(kw, kvar, strict=True)]
    solved = np.array([np.concatenate([flow.voltage_pu, flow.feeder_kw]) for flow in flows])
    return np.linalg.lstsq(_terms(kw, kvar), solved)[0]
