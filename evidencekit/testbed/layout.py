"""What is fixed about the microgrid: its sites, their wiring and the clock."""

from dataclasses import dataclass
from pathlib import Path

SPEC = Path(__file__).with_name("microgrid.toml")

STEPS = 32
STEP_SECONDS = 10
MAIN_BUS = "bus0"


@dataclass(frozen=True)
class Site:
    """One host on a port of an edge switch, and the plant that it controls on a bus."""

    host: str
    switch: str
    port: int
    bus: str
    fed_from: str
    cable_km: float
    feeder: int
    rating_kw: float
    schedule: tuple[float, float]  # Range of dispatch as a share of the rating; generation is positive.
    activity: float  # Ordinary traffic and processor work, relative to the other hosts.


SITES = (
    Site("solar", "edge1", 1, "bus1", MAIN_BUS, 0.10, 0, 80, (0.35, 0.9), 0.9),
    Site("battery", "edge1", 2, "bus2", "bus1", 0.06, 0, 60, (-0.6, 0.6), 1.2),
    Site("pump", "edge2", 1, "bus3", "bus2", 0.12, 0, 40, (-0.7, -0.3), 0.8),
    Site("diesel", "edge2", 2, "bus4", MAIN_BUS, 0.08, 1, 80, (0.3, 0.7), 0.9),
    Site("workshop", "edge3", 1, "bus5", "bus4", 0.10, 1, 60, (-0.7, -0.3), 1.0),
    Site("offices", "edge3", 2, "bus6", "bus5", 0.08, 1, 70, (-0.7, -0.3), 1.3),
)
HOSTS = tuple(site.host for site in SITES)

# Switch: the switch above it, and the port that it takes there.
UPLINKS = {
    "edge1": ("distribution1", 1),
    "edge2": ("distribution1", 2),
    "edge3": ("distribution2", 1),
    "distribution1": ("core", 1),
    "distribution2": ("core", 2),
}


def topology() -> dict:
    """The controller, switches, hosts and buses as a graph. A link's `port` is on its `from` end."""
    switches = ["core", *UPLINKS]
    kinds = {
        "controller": ["controller"],
        "switch": switches,
        "host": list(HOSTS),
        "bus": [MAIN_BUS, *(site.bus for site in SITES)],
    }
    links: list[dict] = [{"from": "controller", "to": switch} for switch in switches]
    links += [{"from": above, "to": switch, "port": port} for switch, (above, port) in UPLINKS.items()]
    links += [{"from": site.switch, "to": site.host, "port": site.port} for site in SITES]
    links += [{"from": site.host, "to": site.bus} for site in SITES]
    links += [{"from": site.fed_from, "to": site.bus} for site in SITES]
    return {"nodes": [{"id": name, "kind": kind} for kind, names in kinds.items() for name in names], "links": links}
