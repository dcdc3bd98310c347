"""From the deciding evidence to the assets involved, and what to do about them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from evidencekit.cases import Answer, Case, Evidence
from evidencekit.tables.roles import readable, words

from .topology import Topology

_KINDS = {
    "destination": {"dst", "dest", "destination", "resp", "dstip", "daddr", "macdst", "server"},
    "switch": {"switch", "dpid", "datapath"},
    "relay": {"relay", "ied", "gocb", "publisher"},
    "bus": {"bus"},
    "address": {"mac", "macsrc"},
    "host": {"host", "hostname", "src", "source", "orig", "srcip", "saddr", "client", "ip"},
}
_PORTS = {"port", "sport", "dport", "dsport", "srcport", "dstport", "p"}
_SURROUNDINGS = ("switch", "bus", "address", "destination")
"""Kinds that say where a device is, in the order in which they bear on evidence that is not electrical."""
_ELECTRICAL_UNITS = {"v", "kv", "a", "ka", "w", "kw", "mw", "var", "kvar", "mvar", "hz", "pu"}
_SURFACES = {"system calls": "host", "SDN": "control_plane", "network": "data_plane"}


@dataclass(frozen=True)
class Asset:
    kind: str
    name: str
    port: str | None = None

    def __str__(self) -> str:
        return f"{self.kind} {self.name}" + (f" port {self.port}" if self.port else "")


def _from_columns(location: Mapping[str, str]) -> list[Asset]:
    """A port column belongs to the switch, unless it is one end of a flow."""
    assets, port = [], None
    for column, name in location.items():
        # By capitals alone, MACsrc would part as MA and Csrc.
        said = {*words(column), *words(column.lower())}
        kind = next((kind for kind, signs in _KINDS.items() if said & signs), None)
        if not said & _PORTS:
            assets.append(Asset(kind or readable(column), name))
        elif "port" in said and kind in (None, "switch"):
            port = name
    if port and not any(asset.kind == "switch" for asset in assets):
        assets.append(Asset("port", port))
    return [replace(asset, port=port) if asset.kind == "switch" else asset for asset in assets]


def _on_topology(assets: list[Asset], topology: Topology) -> list[Asset]:
    """The map's names and wiring win: a row says where traffic was seen, and the map where it enters."""
    graph, mapped, wired = topology.graph, [], list[Asset]()
    for asset in assets:
        node = topology.find(asset.name) if asset.kind not in ("destination", "port") else None
        kind = graph.nodes[node.id]["kind"] if node else None
        # A switch called 1 is not the bus called 1.
        fits = node and (kind == asset.kind or asset.kind not in ("switch", "bus"))
        mapped.append(Asset(kind, node.id, asset.port) if node and kind and fits else asset)
        if node and fits and kind not in _SURROUNDINGS and not wired:
            for name, link in graph[node.id].items():
                port = link["port"] if graph.nodes[name]["kind"] == "switch" else None
                wired.append(Asset(graph.nodes[name]["kind"], name, None if port is None else str(port)))
    seen = {asset.name: asset.port for asset in mapped if asset.kind == "switch"}
    wired = [replace(asset, port=asset.port or seen.get(asset.name)) for asset in wired]
    replaced = {asset.kind for asset in wired} & set(_SURROUNDINGS)
    return list(dict.fromkeys([*(asset for asset in mapped if asset.kind not in replaced), *wired]))


def locate(case: Case, answer: Answer, deciding: Sequence[Evidence], topology: Topology | None) -> list[Asset]:
    """The assets, the most implicated first. `deciding` is the evidence for the verdict, strongest first."""
    assets = _from_columns(case.location)
    assets = _on_topology(assets, topology) if topology else assets
    electrical = bool(deciding) and (deciding[0].modality == "power" or deciding[0].unit.lower() in _ELECTRICAL_UNITS)
    order = ("bus", *_SURROUNDINGS) if electrical or answer.kind == "fault" else _SURROUNDINGS
    assets.sort(key=lambda asset: order.index(asset.kind) if asset.kind in order else -1)
    own = " / ".join(case.location.values())
    if assets and (elsewhere := next((item for item in deciding if item.asset != own), None)):
        peer = Asset("peer", elsewhere.asset)
        # An attack verdict is about this row's own sender. A fault can show on a row from a bystander.
        assets.insert(0 if answer.kind == "fault" and elsewhere is deciding[0] else len(assets), peer)
    return assets


def recommend(answer: Answer, assets: Sequence[Asset], deciding: Sequence[Evidence]) -> str:
    """A first step for a person to weigh. An attack of no stated surface takes that of its deciding evidence."""
    own = str(assets[0]) if assets else "the source of these rows"
    port, bus = (next((f" at {a}" for a in assets[1:] if a.kind == kind), "") for kind in ("switch", "bus"))
    surface = answer.surface
    if surface == "unspecified":
        surface = _SURFACES.get(deciding[0].modality if deciding else "", surface)
    actions = {
        "benign": "",
        "anomaly": f"Check whether planned work or a change explains {own}, and investigate it if none does.",
        "fault": f"Treat it as a fault, and check the protection and the plant behind {own}{bus}.",
        "data_plane": f"Rate-limit {own}{port}, and find out what is sending its traffic.",
        "control_plane": f"Rate-limit the new flows of {own}{port}, and review the controller's recent rules.",
        "communication_plane": f"Capture the traffic of {own}{port}, and distrust its messages until an independent "
        f"measurement{bus} confirms them.",
        "host": f"Keep the logs of {own}, and isolate it{port} once its plant can run without it.",
    }
    return actions.get(answer.kind, actions.get(surface, f"Inspect {own}{port}, and keep its logs."))
