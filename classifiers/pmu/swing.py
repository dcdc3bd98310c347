"""Simulated events on the IEEE 39-bus system: classical machines with governors and voltage regulators.

Loads are impedances, so the network is linear, and the bus voltages follow from the machines' by one product a step.
"""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import batched

import numpy as np

from evidencekit.readers.phasor_names import FREQUENCY, VOLTAGE
from evidencekit.readers.synchrophasors import Event, Trace

BALANCE = {"fault": 344, "generation_loss": 140, "motor_off": 21}
HERTZ, SECONDS = 60, 7
_STEPS = 240
"""A second."""
_FIRST_PLANT = 29
# Per unit on 100 MVA, for the plants at buses 30 to 39. The last stands for the rest of the interconnection.
_INERTIA = np.array([42, 30.3, 35.8, 28.6, 26, 34.8, 26.4, 24.3, 34.5, 500])
_REACTANCE = np.array([0.031, 0.0697, 0.0531, 0.0436, 0.132, 0.05, 0.049, 0.057, 0.057, 0.006])
_PMUS, _TOGETHER = 20, 64


@dataclass(frozen=True)
class _Grid:
    """Solved at its usual load. `lines` are those whose loss leaves it in one piece."""

    admittance: np.ndarray
    voltage: np.ndarray
    load: np.ndarray
    lines: list[tuple[int, int, complex]]


@dataclass(frozen=True)
class _Case:
    """Arrays are by machine: the ten plants, then one synchronous motor."""

    emf: np.ndarray
    admittance: np.ndarray
    buses: np.ndarray
    inertia: np.ndarray
    gains: np.ndarray
    """From the machines' voltages to the buses': before, during and after the event."""
    switches: np.ndarray
    """The steps at which those change."""


@cache
def _grid() -> _Grid:
    import networkx
    import pandapower
    from pandapower.networks import case39

    net = case39()
    # The case is stored in a form that pandapower has since deprecated.
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        pandapower.runpp(net, numba=False)
    admittance = net._ppc["internal"]["Ybus"].toarray()
    voltage = net.res_bus["vm_pu"].to_numpy() * np.exp(1j * np.radians(net.res_bus["va_degree"].to_numpy()))
    load = np.zeros(len(voltage), complex)
    load[net.load["bus"]] = (net.load["p_mw"] + 1j * net.load["q_mvar"]) / 100
    graph = networkx.Graph(np.argwhere(np.triu(admittance, 1)).tolist())
    bridges = set(map(frozenset, networkx.bridges(graph)))
    lines = [(a, b, -admittance[a, b]) for a, b in graph.edges if frozenset((a, b)) not in bridges]
    return _Grid(admittance, voltage, load, lines)


def _case(label: str, rng: np.random.Generator) -> _Case:
    grid, level = _grid(), rng.uniform(0.7, 1.0)
    motor, motor_load = rng.choice(np.flatnonzero(grid.load.real > 2.5)), rng.uniform(0.4, 2.0)
    buses = np.append(_FIRST_PLANT + np.arange(len(_INERTIA)), motor)
    power = np.append((grid.voltage * np.conj(grid.admittance @ grid.voltage) + grid.load)[buses[:-1]], -motor_load)
    admittance = 1 / (1j * np.append(_REACTANCE, 0.25 / motor_load))
    emf = grid.voltage[buses] + np.conj(power / grid.voltage[buses]) / admittance
    # Any set of machine voltages is an equilibrium, once each machine's mechanical power is set to what it gives.
    emf = np.abs(emf) * np.exp(1j * (level * np.angle(emf / emf[-2]) + rng.normal(0, 0.01, len(emf))))
    load = (
        level * (grid.load - motor_load * (np.arange(len(grid.load)) == motor)) * rng.lognormal(0, 0.1, len(grid.load))
    )
    networks = np.tile(grid.admittance + np.diag(load.conj() / np.abs(grid.voltage) ** 2), (3, 1, 1))
    running, start, lasts = np.ones((3, len(buses))), round(rng.uniform(1, 1.5) * _STEPS), 0
    if label == "fault":
        a, b, line = grid.lines[rng.integers(len(grid.lines))]
        bus, lasts = rng.choice([a, b]), round(rng.uniform(3, 8) * _STEPS / HERTZ)
        # From a bolted fault to one that a PMU sees as a dip of a few percent, as with one phase to ground.
        networks[1, bus, bus] += 1 / (1j * 10 ** rng.uniform(-2.7, -0.5))
        networks[2][np.ix_([a, b], [a, b])] -= (rng.random() < 0.5) * line * np.array([[1, -1], [-1, 1]])
    elif label == "generation_loss":
        running[1:, rng.integers(len(_INERTIA) - 1)] = rng.choice([0, rng.uniform(0.3, 0.9)])
    else:
        running[1:, -1] = 0
    sources = (np.arange(len(load))[:, None] == buses) * (running * admittance)[:, None]
    gains = np.linalg.solve(networks + sources.sum(axis=2)[..., None] * np.eye(len(load)), sources)
    inertia = np.append(_INERTIA * rng.uniform(0.7, 1.2), 1.5 * motor_load) * rng.uniform(0.9, 1.1, len(buses))
    return _Case(emf, admittance, buses, inertia, gains, np.array([start, start + lasts]))


def _swing(cases: list[_Case], rng: np.random.Generator) -> np.ndarray:
    """Bus voltages by step, case and bus."""
    emf, admittance, buses, inertia, gains, switches = map(
        np.array, zip(*(vars(c).values() for c in cases), strict=True)
    )
    rows, step, plants = np.arange(len(cases)), 1 / _STEPS, np.arange(emf.shape[1]) < len(_INERTIA)
    size, angle, speed = np.abs(emf), np.angle(emf), np.zeros(emf.shape)
    # A 5% droop on a rating of a quarter of the inertia, with part of the plant able to respond.
    droop, lag = plants * rng.uniform(0.3, 1, emf.shape) * inertia / 4 / 0.05, rng.uniform(3, 8, emf.shape)
    regulation, damping = plants * rng.uniform(2, 10, emf.shape), 2 * inertia * rng.uniform(0.3, 1.0, (len(cases), 1))
    governed, wander = np.zeros(emf.shape), np.zeros(emf.shape)
    voltages = np.empty((SECONDS * _STEPS, len(cases), gains.shape[2]), np.complex64)
    for at in range(len(voltages)):
        if not at or (switches == at).any():
            gain = gains[rows, (at >= switches).sum(axis=1)]
        now = size * np.exp(1j * angle)
        voltages[at] = voltage = (gain @ now[..., None])[..., 0]
        terminal = voltage[rows[:, None], buses]
        given = (now * np.conj(admittance * (now - terminal))).real
        if not at:
            mechanical, wanted = given, np.abs(terminal)
        common = np.average(speed, axis=1, weights=inertia, keepdims=True)
        wander += -wander * step + 0.002 * np.sqrt(2 * step) * rng.standard_normal(emf.shape)
        speed += step * (mechanical * (1 + wander) + governed - given - damping * (speed - common)) / (2 * inertia)
        angle += step * 2 * np.pi * HERTZ * speed
        governed += step * (-droop * speed - governed) / lag
        size += step * (np.abs(emf) - size + regulation * (wanted - np.abs(terminal)).clip(-0.2, 0.2)) / 5
    return voltages


def _measured(source: str, voltages: np.ndarray, rng: np.random.Generator) -> Event:
    """As PMUs on some buses report it: phasors over two cycles, frequency over four more, and noise."""
    cycle, rate = _STEPS // HERTZ, rng.choice([30, 60])
    sites = np.sort(rng.choice(voltages.shape[1], _PMUS, replace=False))
    sums = np.cumsum(voltages[:, sites], axis=0, dtype=complex)
    phasors = (sums[2 * cycle :] - sums[: -2 * cycle]) / (2 * cycle)
    frames = np.arange(4 * cycle, len(phasors), _STEPS // rate)
    turned = np.unwrap(np.angle(phasors), axis=0)
    read = {
        VOLTAGE: (np.abs(phasors[frames]), 10 ** rng.uniform(-4, -3), 5),
        FREQUENCY: (
            HERTZ * (1 + (turned[frames] - turned[frames - 4 * cycle]) / (8 * np.pi)),
            rng.uniform(5e-4, 3e-3),
            4,
        ),
    }
    times, traces = np.arange(len(frames)) / rate, {}
    for kind, (values, noise, digits) in read.items():
        noisy = (values + rng.normal(0, noise, values.shape)).round(digits)
        traces[kind] = {f"bus {site + 1}": Trace(times, own) for site, own in zip(sites, noisy.T, strict=True)}
    return Event(source, traces)


def simulate(events: int, seed: int) -> Iterator[tuple[str, Event]]:
    """Each with its class, in the ratio of `BALANCE`."""
    rng = np.random.default_rng(seed)
    counts = [max(1, round(events * share / sum(BALANCE.values()))) for share in BALANCE.values()]
    counts[0] += events - sum(counts)
    for some in batched(enumerate(np.repeat(list(BALANCE), counts).tolist(), 1), _TOGETHER, strict=False):
        voltages = _swing([_case(label, rng) for _, label in some], rng)
        for at, (number, label) in enumerate(some):
            yield label, _measured(f"simulated-{number:04}", voltages[:, at], rng)
