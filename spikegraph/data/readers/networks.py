"""What every graph file and NetworkX graph comes to: nodes and edges that each carry their own attributes."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import networkx as nx
import numpy as np
import pandas as pd

from spikegraph.data.readers import roles
from spikegraph.data.readers.links import WEIGHTS, EdgeTable
from spikegraph.data.readers.source import Choices, Source, Table, plain_name
from spikegraph.data.readers.vectors import spread_out
from spikegraph.support.errors import InputError

BYTES_A_BYTE = 30  # of a graph file, once it is parsed
_KEY = "(key)"  # the column of the graph's own names for its nodes
_ENDS = "(source)", "(target)"


class Node(NamedTuple):
    place: int  # its line, or its number
    key: str
    attributes: dict[Any, Any]


class Edge(NamedTuple):
    place: int
    ends: tuple[str, str]
    one_way: bool
    attributes: dict[Any, Any]


def flattened(attributes: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in attributes.items():
        yield from flattened(value, f"{prefix}{name}.") if isinstance(value, dict) else [(prefix + name, value)]


def _columns(records: list[dict[Any, Any]]) -> dict[str, pd.Series]:
    columns: dict[str, pd.Series] = {}
    for key in dict.fromkeys(key for record in records for key in record):
        columns |= spread_out(str(key), [record.get(key) for record in records])
    return columns


@dataclass
class GraphFile:
    origin: str
    nodes: list[Node]
    edges: list[Edge]
    directed: bool  # where it has no edge to tell by
    units: tuple[str, str] = ("line", "line")  # of a node's place, and an edge's
    names: str | None = None  # the attribute that names the nodes, where their keys are mere numbers
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        (of_node, of_edge), seen = self.units, dict[str, int]()
        for place, key, _ in self.nodes:
            if key in seen:
                raise InputError(
                    f"{self.origin}, {of_node} {place}: duplicate id {key!r}, first seen at {of_node} {seen[key]}."
                )
            seen[key] = place
        for edge in self.edges:
            for end in (end for end in edge.ends if end not in seen):
                raise InputError(f"{self.origin}, {of_edge} {edge.place}: an edge names the unknown node {end[:80]!r}.")

    def named(self) -> "GraphFile":
        """With its nodes known by their names, if each has its own."""
        names = {key: str(attributes[self.names]) for _, key, attributes in self.nodes if self.names in attributes}
        if len(set(names.values()) - {""}) < len(self.nodes):
            return self
        nodes = [
            Node(place, names[key], {name: value for name, value in attributes.items() if name != self.names})
            for place, key, attributes in self.nodes
        ]
        edges = [each._replace(ends=(names[each.ends[0]], names[each.ends[1]])) for each in self.edges]
        return replace(self, nodes=nodes, edges=edges)

    def links(self) -> EdgeTable:
        records = [each.attributes for each in self.edges]
        usual = {key: 1 for record in records for key in record if plain_name(str(key)) in WEIGHTS}  # if not given
        ends = {
            end: pd.Series([each.ends[side] for each in self.edges], dtype=object) for side, end in enumerate(_ENDS)
        }
        columns = ends | _columns([usual | record for record in records])
        places = np.array([each.place for each in self.edges], int)
        table = Table(self.origin, columns, places, self.units[1], notes=tuple(self.notes))
        return EdgeTable(table, _ENDS, np.array([each.one_way for each in self.edges] or [self.directed]))


def source_of(name: str, network: GraphFile, choices: Choices) -> Source:
    saved = choices.saved or {}
    if choices.id is None and plain_name(choices.label or saved.get("label", "")) != network.names:
        network = network.named()
    places, keys, records = zip(*network.nodes, strict=True) if network.nodes else ((), (), ())
    columns = {_KEY: pd.Series(keys, dtype=object)} | _columns(list(records))
    nodes = Table(network.origin, columns, np.array(places), network.units[0], drawn=True)
    id_column = nodes.find(saved.get("id", _KEY)) if choices.id is None else None
    if choices.id is not None and (nodes.find("id") or plain_name(choices.id) != "id"):  # else the file's own ids
        id_column = nodes.require(choices.id, "`id=`")
    id_column = None if id_column == _KEY else id_column
    ignore = (*choices.ignore, *([id_column] if id_column else []))
    source = roles.from_tables(name, nodes, network.links(), replace(choices, id=_KEY, ignore=ignore))
    source.roles = {role: column for role, column in source.roles.items() if column not in (_KEY, *_ENDS)}
    if id_column:
        source.roles["id"], source.ids = id_column, list(roles.node_ids(nodes, choices)[1])
    return source


def from_networkx(graph: nx.Graph) -> GraphFile:
    nodes = [Node(number, str(key), record) for number, (key, record) in enumerate(graph.nodes(data=True), start=1)]
    edges = [
        Edge(number, (str(source), str(target)), graph.is_directed(), record)
        for number, (source, target, record) in enumerate(graph.edges(data=True), start=1)
    ]
    return GraphFile("The graph", nodes, edges, graph.is_directed(), ("node", "edge"))
