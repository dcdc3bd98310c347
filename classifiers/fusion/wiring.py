"""The part of the topology around each entity, and which rows its neighbours had last written."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import networkx as nx
import numpy as np

from evidencekit.errors import InputError
from evidencekit.tables.rows import Rows

from .sizes import GRAPH_LAYERS

_MOST_NODES, _MOST_NEIGHBOURS = 32, 12


@dataclass(frozen=True)
class Surroundings:
    """An entity's own node comes first, then those of its `neighbours`, then the rest."""

    neighbours: list[str]
    kinds: list[int]
    links: list[tuple[int, int]]


@dataclass(frozen=True)
class Wiring:
    around: dict[str, Surroundings]
    kinds: int

    @cached_property
    def most_neighbours(self) -> int:
        return max(len(one.neighbours) for one in self.around.values())

    @cached_property
    def graphs(self) -> tuple[np.ndarray, np.ndarray]:
        """For each entity, its nodes' kinds, and its adjacency with self-loops, normalised as in a spectral filter."""
        nodes = max(len(one.kinds) for one in self.around.values())
        kinds, adjacency = (
            np.zeros((len(self.around), nodes), np.int64),
            np.tile(np.eye(nodes), (len(self.around), 1, 1)),
        )
        for at, one in enumerate(self.around.values()):
            kinds[at, : len(one.kinds)] = one.kinds
            for a, b in one.links:
                adjacency[at, a, b] = adjacency[at, b, a] = 1
        root = adjacency.sum(axis=2) ** -0.5
        return kinds, (root[:, :, None] * adjacency * root[:, None]).astype(np.float32)

    def read(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        """For each row, its entity's position in `around`, and each neighbour's latest row before it, or -1.

        A row of the same moment is not before it, so the order in which such rows are written makes no difference.
        """
        (names, entity), times = rows.entities, rows.times().fill_null(-np.inf).to_numpy()
        codes, places = ({name: at for at, name in enumerate(own)} for own in (names.to_list(), self.around))
        others = np.full((len(names), self.most_neighbours), -1)
        for name in codes.keys() & self.around.keys():
            neighbours = self.around[name].neighbours
            others[codes[name], : len(neighbours)] = [codes.get(other, -1) for other in neighbours]
        recording, moment = (np.unique(own, return_inverse=True)[1] for own in (rows.recordings, times))
        streams, order = recording * len(names), rows.streams.index
        line = ((streams + entity) * len(rows) + moment)[order]
        wanted = streams[:, None] + others[entity]
        last = np.searchsorted(line, wanted * len(rows) + moment[:, None]) - 1
        found = (others[entity] >= 0) & (last >= 0) & (line[last] // len(rows) == wanted)
        return np.array([places.get(name, 0) for name in codes])[entity], np.where(found, order[last], -1)


def fit_wiring(graph: nx.Graph, nodes: Mapping[str, str]) -> Wiring:
    """`nodes` gives the node of each entity that the graph has."""
    kinds = {kind: at for at, kind in enumerate(sorted({kind for _, kind in graph.nodes(data="kind")}))}
    entities: dict[str, list[str]] = {}
    for entity, node in sorted(nodes.items()):
        entities.setdefault(node, []).append(entity)
    around = {}
    for entity, centre in sorted(nodes.items()):
        near = list(islice(nx.single_source_shortest_path_length(graph, centre, GRAPH_LAYERS), _MOST_NODES))
        neighbours = [(other, node) for node in near for other in entities.get(node, []) if other != entity]
        neighbours = neighbours[:_MOST_NEIGHBOURS]
        order = [centre, *(node for _, node in neighbours)]
        order += [node for node in near if node not in order]
        # Entities that share a node each get a copy of it.
        links = [
            (a, b) for a, one in enumerate(order) for b in range(a) if one == order[b] or graph.has_edge(one, order[b])
        ]
        own_kinds = [kinds[graph.nodes[node]["kind"]] for node in order]
        around[entity] = Surroundings([other for other, _ in neighbours], own_kinds, links)
    if not any(one.neighbours for one in around.values()):
        raise InputError(
            f"The topology has no two of the data's entities within {GRAPH_LAYERS} links of each other; "
            "name its nodes as the data does, or leave --topology out."
        )
    return Wiring(around, len(kinds))
