"""The hosts' logs. Every message occurs in ordinary operation, and comes with a benign event if with any."""

from collections.abc import Iterator, Sequence

import numpy as np

from .events import Event
from .layout import SITES

_ORDINARY, _WITH_AN_EVENT = 0.01, 0.3
"""Of each message in a step: always, and more during an event of intensity 1."""
_USERS = ("operator", "engineer", "historian", "vendor", "service")

_MESSAGES = {
    "connection refused from 10.0.{n}.{m}": "probing inventory_scan reconnect_storm bot_staging",
    "login failed for {user}": "probing stolen_session admin_login",
    "session opened for {user}": "stolen_session takeover admin_login firmware_update manual_override",
    "rights raised for {user}": "stolen_session takeover payload admin_login packet_capture",
    "scheduled task added": "implant bot_staging backup firmware_update",
    "program checksum changed": "implant payload firmware_update",
    "control service restarted": "payload firmware_update reconnect_storm log_rotation",
    "poll timed out after {m} ms": "flood link_failover controller_resync reconnect_storm",
    "meter settings written": "meter_tampering forgery sensor_drift admin_login",
    "bad data suspected at point {m}": "forgery sensor_drift motor_start",
    "setpoint changed by {user}": "takeover manual_override cloud_passing",
    "archive job {m} finished": "backup log_rotation historian_catch_up",
    "work order {m} opened": "admin_login firmware_update inventory_scan packet_capture manual_override",
    "clock synchronised": "",
    "poll completed in {m} ms": "",
}
"""Each with the events that make it likelier."""


def log_lines(events: Sequence[Event], steps: int, rng: np.random.Generator) -> Iterator[tuple[int, int, str]]:
    """The step, the site and the text of each line."""
    for message, causes in _MESSAGES.items():
        rate = np.full((steps, len(SITES)), _ORDINARY if causes else 10 * _ORDINARY)
        for event in events:
            if event.name in causes.split():
                rate[event.start : event.stop, event.site] += _WITH_AN_EVENT * event.intensity
        counts = rng.poisson(rate)
        for step, site in np.argwhere(counts).repeat(counts[counts > 0], axis=0).tolist():
            yield step, site, message.format(user=rng.choice(_USERS), n=rng.integers(1, 4), m=rng.integers(2, 250))
