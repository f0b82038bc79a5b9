"""Pajek's .net files, through NetworkX. It gets one section of edges at a time, since it reads the next as more."""

import re
from pathlib import Path
from typing import Any

import networkx as nx

from spikegraph.data.readers import files, limits
from spikegraph.data.readers.networks import BYTES_A_BYTE, Edge, Network, Node
from spikegraph.data.readers.numbers import is_number
from spikegraph.errors import InputError

_SECTION = re.compile(r"^[ \t]*\*(\w+)(.*)$", re.MULTILINE)
_ONE_WAY = {"edges": False, "arcs": True, "matrix": True}
_DRAWING = re.compile(r"[xy](_fact)?|shape|s_size|[ibl]c|bw|l[ar]|l?phi|fos|font|[rq]")
_BYTES_A_NODE = 1000


def _attributes(record: dict[str, Any]) -> dict[str, Any]:
    shifted = is_number(record.get("shape", ""))  # NetworkX took a third coordinate for the shape
    return {
        f"graphics.{name}" if shifted or _DRAWING.fullmatch(name) else name: value
        for name, value in record.items()
        if name != "id"
    }


def read(path: Path) -> Network:
    _, *parts = _SECTION.split(files.read_text(path, BYTES_A_BYTE).replace("\r", "\n"))
    sections = [
        (kind.lower(), rest.split(), [line for line in body.splitlines() if line.strip()[:1] not in ("", "%")])
        for kind, rest, body in zip(parts[::3], parts[1::3], parts[2::3], strict=True)
        if kind.lower() != "network"
    ]
    if not sections or sections[0][0] != "vertices":
        raise InputError(f"{path} does not start with *Vertices, as a Pajek network does.")
    (_, sizes, lines), *sections = sections
    limits.require_room_to_read(path, _BYTES_A_NODE * (count := int(sizes[0])))
    vertices = [f"*vertices {count}", *(lines or (f"{number} {number}" for number in range(1, count + 1)))]
    if len(vertices) != 1 + count or len(graph := nx.parse_pajek(vertices)) != count:
        raise InputError(f"{path} must list each of its {count:,} vertices once, with a name that no other has.")
    nodes = [Node(number, key, _attributes(record)) for number, (key, record) in enumerate(graph.nodes.items(), 1)]
    edges: list[Edge] = []
    for kind, _, lines in sections:
        if kind not in _ONE_WAY:
            raise InputError(f"{path}: *{kind} is not read. Save one network, with *Edges, *Arcs or *Matrix.")
        listed = nx.parse_pajek([*vertices, f"*{kind}", *lines]).edges(data=True)
        edges += [
            Edge(number, (source, target), _ONE_WAY[kind], record)
            for number, (source, target, record) in enumerate(listed, len(edges) + 1)
        ]
    return Network(str(path), nodes, edges, False, ("vertex", "edge"))
