"""Threats that come in stages: probing, a foothold, and the strike. Some are given up before they strike."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count

import numpy as np

from .events import DISTURBANCES, QUIET_STEPS, Event, EventType, draw_intensity, draw_span, event_type, place_event
from .layout import HOSTS

STAGED_STEPS = 96
_CARRIED_OUT, _GIVEN_UP, _DISTURBANCES = 2, 1, 12
_STAGE_STEPS = ((6, 12), (12, 24), (12, 24))
_DISTURBANCE_STEPS = (8, 24)

_PROBING = event_type("probing", probes=2, arp=1)
THREATS: dict[str, tuple[EventType, EventType]] = {
    # A bot calls home and tries the path in small bursts, then floods the controller.
    "dos": (
        event_type("bot_staging", unroutable=12, short_flows=2, contacts=3, unusual_calls=20),
        event_type("flood", unroutable=120, control_packets=90, unusual_calls=40),
    ),
    # The meter's reports are read, and biased by too little to matter, before they are forged.
    "false_data_injection": (
        event_type("meter_tampering", reading_error=0.05, control_packets=30, captured=30),
        event_type("forgery", reading_error=0.25, voltage_error=0.012, control_packets=70, unusual_calls=25),
    ),
    # An implant settles in, then wipes the disk and upsets the plant's control program.
    "malware": (
        event_type("implant", processes=1, unusual_calls=25, disk_writes=12, short_flows=1.5),
        event_type("payload", processes=1.5, unusual_calls=60, disk_writes=60, privileged=2, power_shift=0.1),
    ),
    # A stolen account gains rights and collects files, then sends them out and moves the set-point.
    "intrusion": (
        event_type("stolen_session", privileged=2, unusual_calls=20, held_flows=0.5, upload=8),
        event_type("takeover", privileged=2, unusual_calls=40, control_packets=70, upload=25, power_shift=0.3),
    ),
}
"""The foothold and the strike of each. All open with the same probing."""


@dataclass(frozen=True)
class Campaign:
    """Its `stages` are those that took place. Only one that strikes is labelled, from its foothold on."""

    threat: str
    stages: list[Event]

    @property
    def strikes(self) -> bool:
        return len(self.stages) == len(_STAGE_STEPS)

    @property
    def labelled(self) -> list[Event]:
        return [replace(stage, name=self.threat, attack=True) for stage in self.stages[1:] if self.strikes]


def draw_campaign(threat: str, site: int, strikes: bool, rng: np.random.Generator) -> Campaign:
    """One that is given up is drawn like any other and then cut short, so nothing in it tells what will follow."""
    durations = [int(rng.integers(*steps, endpoint=True)) for steps in _STAGE_STEPS]
    start = int(rng.integers(QUIET_STEPS, STAGED_STEPS - sum(durations), endpoint=True))
    intensity, stages = draw_intensity(rng), []
    end = STAGED_STEPS if strikes else start + int(rng.integers(1, sum(durations[:2]), endpoint=True))
    for kind, duration in zip((_PROBING, *THREATS[threat]), durations, strict=True):
        if start < end:
            stages.append(place_event(kind, site, start, min(duration, end - start), intensity, rng))
        start += duration
    return Campaign(threat, stages)


def staged_schedule(rng: np.random.Generator) -> Iterator[tuple[list[Campaign], list[Event]]]:
    """Each episode's campaigns, on different sites, and its benign disturbances, which fall anywhere."""
    dealt = (str(threat) for _ in count() for threat in rng.permutation(list(THREATS)))
    while True:
        sites = rng.permutation(len(HOSTS)).tolist()
        campaigns = [draw_campaign(next(dealt), sites.pop(), True, rng) for _ in range(_CARRIED_OUT)]
        campaigns += [draw_campaign(str(rng.choice(list(THREATS))), sites.pop(), False, rng) for _ in range(_GIVEN_UP)]
        disturbances = []
        for kind in (DISTURBANCES[at] for at in rng.integers(len(DISTURBANCES), size=_DISTURBANCES)):
            start, duration = draw_span(_DISTURBANCE_STEPS, STAGED_STEPS, rng)
            site = HOSTS.index(rng.choice(kind.hosts))
            disturbances.append(place_event(kind, site, start, duration, draw_intensity(rng), rng))
        yield campaigns, disturbances
