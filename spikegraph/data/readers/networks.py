"""GraphML and GML files, and NetworkX graphs."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.parsers import expat

import networkx as nx
import numpy as np
import pandas as pd

from spikegraph.data.readers import limits, roles
from spikegraph.data.readers.delimited import spread_out
from spikegraph.data.readers.source import Choices, Source, Table, plain_name, read_text
from spikegraph.errors import InputError

_BYTES_A_BYTE = 30
_KEY = "(key)"  # the column of the graph's own names for its nodes


def _check_graphml(path: Path) -> None:
    """What NetworkX lets pass: it merges nodes of one id, and makes up a node for an edge to an unknown one."""
    parser, depth = expat.ParserCreate(), 0
    nodes: dict[str, int] = {}
    ends: dict[str, int] = {}

    def enter(tag: str, attributes: dict[str, str]) -> None:
        nonlocal depth
        depth, line, kind = depth + 1, parser.CurrentLineNumber, tag.rpartition(":")[2]
        limits.require_shallow(depth, f"{path}, line {line}")
        if kind == "node":
            if (node := attributes.get("id", "")) in nodes:
                raise InputError(f"{path}, line {line}: duplicate id {node!r}, first seen at line {nodes[node]}.")
            nodes[node] = line
        for end in ("source", "target") if kind == "edge" else ():
            ends.setdefault(attributes.get(end, ""), line)

    def leave(tag: str) -> None:
        nonlocal depth
        depth -= 1

    def refuse_entity(*_: object) -> None:
        raise InputError(f"{path}, line {parser.CurrentLineNumber}: XML entities are not read. Export plain GraphML.")

    parser.StartElementHandler, parser.EndElementHandler, parser.EntityDeclHandler = enter, leave, refuse_entity
    with path.open("rb") as file:
        parser.ParseFile(file)
    for node, line in ends.items():
        if node not in nodes:
            raise InputError(f"{path}, line {line}: an edge names the unknown node {node!r}.")


def _read_graphml(path: Path, choices: Choices) -> nx.Graph:
    _check_graphml(path)
    graph = nx.read_graphml(path)
    for _, attributes in graph.nodes(data=True):
        attributes.update(graph.graph["node_default"] | attributes)
    for *_, attributes in graph.edges(data=True):
        attributes.update(graph.graph["edge_default"] | attributes)
        attributes.pop("id", None)
    return graph


def _read_gml(path: Path, choices: Choices) -> nx.Graph:
    text, depth = read_text(path), 0
    for bracket in re.findall(r'"[^"]*"|#.*|([][])', text):
        depth += {"[": 1, "]": -1, "": 0}[bracket]
        limits.require_shallow(depth, str(path))
    if not re.search(r"\bmultigraph\s+1", text):  # or NetworkX refuses an edge that is listed twice
        text = re.sub(r"(?m)^\s*graph\s*\[", r"\g<0> multigraph 1 ", re.sub(r"\bmultigraph\s+0", "", text), count=1)
    graph = nx.parse_gml(text, label=None)
    # GML's ids are numbers, so writers put a node's name in `label`.
    names, label = nx.get_node_attributes(graph, "label"), choices.label or (choices.saved or {}).get("label", "")
    if choices.id is None and plain_name(label) != "label" and len(set(map(str, names.values()))) == len(graph):
        graph = nx.relabel_nodes(graph, {node: str(name) for node, name in names.items()})
        for _, attributes in graph.nodes(data=True):
            del attributes["label"]
    return graph


READERS = {".graphml": _read_graphml, ".gml": _read_gml}


def read_network_file(path: Path, choices: Choices) -> Source:
    limits.require_readable(path, _BYTES_A_BYTE)
    try:
        graph = READERS[path.suffix.lower()](path, choices)
    except (InputError, OSError):
        raise
    except Exception as error:  # NetworkX lets its parsers' own errors through
        raise InputError(f"{path} could not be read: {str(error)[:300]}") from error
    return replace(from_networkx(graph, choices, str(path)), name=path.name)


def _columns(records: list[dict[Any, Any]]) -> dict[str, pd.Series]:
    columns: dict[str, pd.Series] = {}
    for key in dict.fromkeys(key for record in records for key in record):
        columns |= spread_out(str(key), [record.get(key) for record in records])
    return columns


def from_networkx(graph: nx.Graph, choices: Choices, origin: str = "The graph") -> Source:
    def keys(nodes: Any) -> pd.Series:
        return pd.Series([str(node) for node in nodes], dtype=object)

    attributes = _columns([record for _, record in graph.nodes(data=True)])
    nodes = Table(origin, {_KEY: keys(graph)} | attributes, np.arange(1, len(graph) + 1), "node")
    listed = list(graph.edges(data=True))
    ends = {f"{_KEY} {end}": keys(edge[side] for edge in listed) for side, end in enumerate(("source", "target"))}
    # In a graph object an edge with no weight has weight 1.
    records = [record for *_, record in listed]
    usual = {"weight": 1} if any("weight" in record for record in records) else {}
    edges = Table(
        origin, ends | _columns([usual | record for record in records]), np.arange(1, len(listed) + 1), "edge"
    )
    id_column = nodes.find((choices.saved or {}).get("id", _KEY)) if choices.id is None else None
    if choices.id is not None and (nodes.find("id") or plain_name(choices.id) != "id"):  # else the file's own ids
        id_column = nodes.require(choices.id, "--id")
    id_column = None if id_column == _KEY else id_column
    directed = graph.is_directed() if choices.directed is None else choices.directed
    own = dict(zip(("source", "target"), ends, strict=True))
    ignore = (*choices.ignore, *([id_column] if id_column else []))
    source = roles.from_tables(
        "networkx",
        nodes,
        edges,
        replace(choices, id=_KEY, source=own["source"], target=own["target"], ignore=ignore, directed=directed),
    )
    source.roles = {role: column for role, column in source.roles.items() if not column.startswith(_KEY)}
    if id_column:
        source.roles["id"], source.ids = id_column, list(roles.node_ids(nodes, choices)[1])
    return source
