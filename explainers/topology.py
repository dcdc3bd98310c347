"""The user's map of assets: which port a host hangs on, and which bus it controls."""

import json
from collections import Counter
from difflib import get_close_matches
from functools import cached_property
from pathlib import Path
from typing import Any
from unicodedata import normalize

import networkx as nx
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from evidencekit.errors import InputError
from evidencekit.readers.text import decode
from evidencekit.tables.spec import Names, Text

_MOST_BYTES = 16 << 20
_MOST_DRAWN = 36
_SYNONYMS = {"edges": "links", "connections": "links", "interface": "port"}


class _Entry(BaseModel):
    """Keys may be in any letter case. Others are the user's own, unless they look like a slip for one of ours."""

    model_config = ConfigDict(frozen=True, str_strip_whitespace=True)

    @model_validator(mode="before")
    @classmethod
    def _keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        folded = {_key(key): value for key, value in given.items()}
        absent = [key for name, field in cls.model_fields.items() if (key := field.alias or name) not in folded]
        for key in folded:
            if meant := get_close_matches(_SYNONYMS.get(key, key), absent, 1, 0.8):
                raise ValueError(f"{key!r} should be {meant[0]!r}")
        return folded


class Node(_Entry):
    id: Text
    kind: Text
    aliases: Names = []


class Link(_Entry):
    start: Text = Field(alias="from")
    end: Text = Field(alias="to")
    port: int | str | None = None
    """On the end that is a switch, or on `start` if both are."""


class Topology(_Entry):
    nodes: list[Node]
    links: list[Link] = []

    @cached_property
    def _named(self) -> dict[str, Node]:
        return {_key(name): node for node in self.nodes for name in (node.id, *node.aliases)}

    def find(self, name: str) -> Node | None:
        return self._named.get(_key(name))

    @cached_property
    def graph(self) -> nx.Graph:
        """Its nodes are the ids, and carry a `kind`; its edges carry a `port`."""
        graph = nx.Graph()
        graph.add_nodes_from((node.id, {"kind": node.kind.strip().lower()}) for node in self.nodes)
        for link in self.links:
            graph.add_edge(self._named[_key(link.start)].id, self._named[_key(link.end)].id, port=link.port)
        return graph

    def around(self, centre: str) -> tuple[dict[str, tuple[float, float]], list[tuple[str, str]]]:
        """The nodes nearest to one, in columns by their hops from it, with x and y from 0 to 1.

        Their links come too, each from left to right.
        """
        hops = dict(list(nx.single_source_shortest_path_length(self.graph, centre, cutoff=5).items())[:_MOST_DRAWN])
        columns = [[name for name in hops if hops[name] == hop] for hop in range(max(hops.values()) + 1)]
        places = {
            name: ((x + 0.5) / len(columns), (y + 0.5) / len(column))
            for x, column in enumerate(columns)
            for y, name in enumerate(column)
        }
        return places, [(a, b) if hops[a] <= hops[b] else (b, a) for a, b in self.graph.subgraph(places).edges]


def _key(name: str) -> str:
    return normalize("NFKC", name).strip().casefold()


def load_topology(path: Path) -> Topology:
    try:
        if path.stat().st_size > _MOST_BYTES:
            raise InputError(f"The topology {path} passes the limit of {_MOST_BYTES >> 20} MiB; give a part of it.")
        topology = Topology.model_validate(json.loads(decode(f"The topology {path}", path.read_bytes(), form="JSON")))
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"The topology {path} cannot be read ({error.strerror}); check the path.") from error
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"])) or "the top"
        raise InputError(
            f"The topology {path} is wrong at {where} ({first['msg'].removeprefix('Value error, ')}); correct it there."
        ) from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"The topology {path} is not JSON ({error}); correct it there.") from error
    uses = Counter(key for node in topology.nodes for key in {_key(name) for name in (node.id, *node.aliases)})
    if shared := [name for name, count in uses.items() if count > 1]:
        raise InputError(f"The topology {path} calls more than one node {shared[0]!r}; give each its own name.")
    if unknown := [end for link in topology.links for end in (link.start, link.end) if not topology.find(end)]:
        raise InputError(f"The topology {path} links {unknown[0]!r}, which is not a node; add it to the nodes.")
    return topology
