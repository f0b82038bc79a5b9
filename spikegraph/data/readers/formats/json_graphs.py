"""Node-link JSON, as NetworkX and D3 have it, and Cytoscape's."""

import json
import re
from pathlib import Path
from typing import Any

from spikegraph.data.readers import files, limits
from spikegraph.data.readers.networks import BYTES_A_BYTE, Edge, GraphFile, Node, flattened
from spikegraph.support.errors import InputError

_BRACKET = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"?|([][{}])')
_ENDS = ("source", "target"), ("from", "to")


def _parsed(path: Path) -> Any:
    text, depth = files.read_text(path, BYTES_A_BYTE), 0
    for bracket in filter(None, _BRACKET.findall(text)):
        limits.require_shallow(depth := depth + (1 if bracket in "[{" else -1), str(path))
    return json.loads(text)


def _records(path: Path, whole: Any) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """Of the nodes, and of the edges."""
    elements = whole.get("elements", whole) if isinstance(whole, dict) else whole
    if isinstance(elements, dict):
        nodes, edges = elements.get("nodes"), elements.get("links", elements.get("edges"))
        listed = [*nodes, *edges] if isinstance(nodes, list) and isinstance(edges, list) else None
    else:
        listed, nodes, edges = elements, None, None
    if not (isinstance(listed, list) and listed and all(isinstance(each, dict) for each in listed)):
        raise InputError(f"{path} is no graph: it needs lists of `nodes` and `links`, or Cytoscape's `elements`.")
    if nodes is not None and edges is not None and not all("data" in each and "id" not in each for each in nodes):
        return nodes, edges
    # Cytoscape's. What stands beside `data` is how it is drawn.
    records = [each.get("data", {}) | {"graphics": each.get("position", {})} for each in listed]
    is_edge = [number >= len(nodes) if nodes else "source" in each for number, each in enumerate(records)]
    nodes, edges = ([each for each, kind in zip(records, is_edge, strict=True) if kind == side] for side in (0, 1))
    return nodes, edges


def read(path: Path) -> GraphFile:
    whole = _parsed(path)
    of_nodes, of_edges = _records(path, whole)
    directed = isinstance(whole, dict) and whole.get("directed") is True
    has_ids = all("id" in each for each in of_nodes)
    keys = [str(each.pop("id") if has_ids else place) for place, each in enumerate(of_nodes)]

    def end(value: Any) -> Any:
        """D3 puts the node itself in place of its id."""
        return value.get("id" if has_ids else "index") if isinstance(value, dict) else value

    names = next((pair for pair in _ENDS if of_edges and pair[0] in of_edges[0]), _ENDS[0])
    ends = [end(each.pop(name, "")) for each in of_edges for name in names]
    if not set(map(str, ends)) <= set(keys) and all(type(each) is int and 0 <= each < len(keys) for each in ends):
        ends = [keys[place] for place in ends]  # D3 and NetworkX 1 count the nodes
    nodes = [
        Node(number, key, dict(flattened(each)))
        for number, (key, each) in enumerate(zip(keys, of_nodes, strict=True), 1)
    ]
    edges = [
        Edge(number, (str(source), str(target)), each.pop("directed", directed) is True, dict(flattened(each)))
        for number, (source, target, each) in enumerate(zip(ends[::2], ends[1::2], of_edges, strict=True), 1)
    ]
    return GraphFile(str(path), nodes, edges, directed, ("node", "edge"), None if has_ids else "name")
