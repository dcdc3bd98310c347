"""The attacks and benign disturbances, as what each adds to a site's causes, and when they happen."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from .causes import SIGNED, Causes
from .layout import HOSTS, STEPS

ATTACKS_PER_EPISODE = 2
DISTURBANCES_PER_EPISODE = 4
WEAKEST = 0.2
QUIET_STEPS = 3
_DURATION_STEPS = (8, 14)


@dataclass(frozen=True)
class EventType:
    """`adds` maps fields of `Causes` to the amount added at intensity 1."""

    name: str
    adds: Mapping[str, float]
    hosts: tuple[str, ...] = HOSTS


def event_type(name: str, *, hosts: tuple[str, ...] = HOSTS, **adds: float) -> EventType:
    return EventType(name, adds, hosts)


ATTACKS = (
    # The host abuses the controller's API, a few requests for each rule.
    event_type("flow_rule_flooding", pushed_rules=20, control_packets=90, unusual_calls=40),
    # Slow enough to pass for clients, but every flow is kept alive.
    event_type("flow_table_overflow", held_flows=7, unusual_calls=40, privileged=2),
    event_type("packet_in_flooding", unroutable=120, unusual_calls=40, privileged=2),
    event_type("scanning", probes=8, arp=3, unusual_calls=40, privileged=2),
    # A capture that leaves by the network rather than landing on the disk.
    event_type("eavesdropping", captured=150, privileged=3, unusual_calls=25, upload=25, contacts=1),
    # ARP poisoning puts a relay on the path, which rewrites the set-points. The plant obeys.
    event_type("man_in_the_middle", detour=8, arp=3, pushed_rules=1, power_shift=0.3),
    # The payload is padded with the control program's own call sequences, but it still has to call home.
    event_type("mimicry", routine_calls=500, processes=1.5, privileged=2, short_flows=3, contacts=4),
    # Forged reports race the real ones. The plant itself does not move.
    event_type("false_data_injection", reading_error=0.25, voltage_error=0.012, control_packets=70, unusual_calls=25),
)

DISTURBANCES = (
    event_type("controller_resync", pushed_rules=20),
    event_type("historian_catch_up", held_flows=7, routine_calls=200, disk_writes=40),
    event_type("reconnect_storm", unroutable=120, routine_calls=200, processes=1),
    event_type("inventory_scan", probes=8, arp=3, disk_writes=40, processes=1),
    event_type("packet_capture", captured=150, privileged=3, unusual_calls=25, disk_writes=25),
    event_type("backup", upload=60, routine_calls=300, contacts=1, processes=1),
    event_type("link_failover", detour=8, arp=3, pushed_rules=2),
    event_type("log_rotation", routine_calls=500, processes=1.5, privileged=2, disk_writes=15),
    event_type("admin_login", control_packets=70, unusual_calls=40, privileged=2, processes=1, contacts=1),
    event_type(
        "firmware_update", download=60, short_flows=3, contacts=3, unusual_calls=40, disk_writes=40, privileged=2
    ),
    event_type("sensor_drift", reading_error=0.25, voltage_error=0.012),
    event_type("manual_override", power_shift=0.3),
    event_type("cloud_passing", shortfall=0.35, hosts=("solar",)),
    event_type("motor_start", shortfall=0.25, reactive_draw=0.5, hosts=("pump", "workshop")),
)


@dataclass(frozen=True)
class Event:
    """One occurrence, over the steps `start` to `stop - 1`. `adds` holds an amount for each of those steps."""

    name: str
    attack: bool
    site: int
    start: int
    stop: int
    intensity: float
    adds: Mapping[str, np.ndarray]


def draw_event(kind: EventType, site: int, rng: np.random.Generator) -> Event:
    """Attacks and disturbances share these distributions, so that timing and shape cannot tell them apart."""
    start, duration = draw_span(_DURATION_STEPS, STEPS, rng)
    return place_event(kind, site, start, duration, draw_intensity(rng), rng)


def draw_span(durations: tuple[int, int], steps: int, rng: np.random.Generator) -> tuple[int, int]:
    """A start and a duration within an episode of so many steps."""
    duration = int(rng.integers(*durations, endpoint=True))
    return int(rng.integers(QUIET_STEPS, steps - duration, endpoint=True)), duration


def draw_intensity(rng: np.random.Generator) -> float:
    return round(float(rng.uniform(WEAKEST, 1)), 2)


def place_event(
    kind: EventType, site: int, start: int, duration: int, intensity: float, rng: np.random.Generator
) -> Event:
    ramp = np.minimum(np.arange(1, duration + 1) / rng.integers(1, 4, endpoint=True), 1)
    adds = {}
    for cause, amount in kind.adds.items():
        # Each cause varies on its own, or their exact ratio would be a signature.
        spread = rng.lognormal(0, 0.3) * rng.lognormal(0, 0.15, duration)
        sign = rng.choice((-1, 1)) if cause in SIGNED else 1
        adds[cause] = sign * amount * intensity * ramp * spread
    return Event(kind.name, kind in ATTACKS, site, start, start + duration, intensity, adds)


def schedule(rng: np.random.Generator) -> Iterator[list[Event]]:
    """The events of one episode after another. Disturbances fall anywhere, on top of an attack included."""
    targets = _targets(rng)
    waiting: list[tuple[EventType, int]] = []
    while True:
        attacks: dict[int, EventType] = {}
        while len(attacks) < ATTACKS_PER_EPISODE:
            # A row has one label, so a second attack on the same site waits for the next episode.
            free = [index for index, (_, site) in enumerate(waiting) if site not in attacks]
            if free:
                kind, site = waiting.pop(free[0])
                attacks[site] = kind
            else:
                waiting.append(next(targets))
        events = [draw_event(kind, site, rng) for site, kind in attacks.items()]
        for index in rng.choice(len(DISTURBANCES), DISTURBANCES_PER_EPISODE, replace=False):
            kind = DISTURBANCES[index]
            events.append(draw_event(kind, HOSTS.index(rng.choice(kind.hosts)), rng))
        yield sorted(events, key=lambda event: event.start)


def _targets(rng: np.random.Generator) -> Iterator[tuple[EventType, int]]:
    """Deal every attack once a round, and every pair of attack and site once before any pair repeats."""
    while True:
        sites = [rng.permutation(len(HOSTS)) for _ in ATTACKS]
        for turn in range(len(HOSTS)):
            for index in rng.permutation(len(ATTACKS)):
                yield ATTACKS[index], int(sites[index][turn])


def with_events(causes: Causes, events: Iterable[Event]) -> Causes:
    changed: dict[str, np.ndarray] = {}
    for event in events:
        for cause, amounts in event.adds.items():
            values = changed.setdefault(cause, getattr(causes, cause).copy())
            values[event.start : event.stop, event.site] += amounts
    return replace(causes, **changed)
