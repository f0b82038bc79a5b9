"""Pajek's networks and projects, through NetworkX.

It gets one vertex or section of edges at a time: it merges vertices of one name, and reads a next section as more.
"""

import re
from itertools import pairwise
from pathlib import Path
from typing import Any

import networkx as nx

from spikegraph.data.readers import files, limits
from spikegraph.data.readers.networks import BYTES_A_BYTE, Edge, Network, Node
from spikegraph.data.readers.numbers import is_number
from spikegraph.errors import InputError

_SECTION = re.compile(r"^[ \t]*\*(\w+)(.*)$", re.MULTILINE)
_ONE_WAY = {"edges": False, "arcs": True, "matrix": True}
_OF_VERTICES = ("partition", "vector")
_DRAWING = re.compile(r"[xy](_fact)?|shape|s_size|[ibl]c|bw|l[ar]|l?phi|fos|font|[rq]")
_BYTES_A_NODE = 1000


def _vertex(line: str) -> tuple[str, dict[str, Any]]:
    """Its number and attributes."""
    ((name, record),) = nx.parse_pajek(
        ["*vertices 1", line if len(line.split()) > 1 else f"{line} {line}"]
    ).nodes.items()
    number, shifted = record.pop("id"), is_number(record.get("shape", ""))  # NetworkX took a z for the shape
    named = {f"graphics.{key}" if shifted or _DRAWING.fullmatch(key) else key: each for key, each in record.items()}
    return number, named | {"label": name}


def _sections(path: Path) -> list[tuple[str, str, list[str]]]:
    """Each one's kind, the rest of its heading, and its lines."""
    _, *parts = _SECTION.split(files.read_text(path, BYTES_A_BYTE).replace("\r", "\n"))
    return [
        (kind.lower(), rest.strip(), [line for line in body.split("\n") if line.strip()[:1] not in ("", "%")])
        for kind, rest, body in zip(parts[::3], parts[1::3], parts[2::3], strict=True)
        if kind.lower() != "network"
    ]


def read(path: Path) -> Network:
    if not (sections := _sections(path)) or sections[0][0] != "vertices":
        raise InputError(f"{path} does not start with *Vertices, as a Pajek network does.")
    limits.require_room_to_read(path, _BYTES_A_NODE * (count := int(sections[0][1].split()[0])))
    records = {str(number): {"label": str(number)} for number in range(1, count + 1)} | dict(
        map(_vertex, sections[0][2])
    )
    if len(records) != count:
        raise InputError(f"{path} must number its {count:,} vertices from 1.")
    edges, numbered = list[Edge](), [f"*vertices {count}", *(f"{number} {number}" for number in records)]
    for (before, title, _), (kind, _, lines) in pairwise(sections):
        if kind == "vertices" and before in _OF_VERTICES and len(lines) == count:
            for record, value in zip(records.values(), lines, strict=True):
                record[title.strip('"') or before] = value.strip()
        elif (plain := kind.removesuffix("list")) in _ONE_WAY:
            if plain != kind:
                lines = [f"{first} {other}" for first, *others in map(str.split, lines) for other in others]
            listed = nx.parse_pajek([*numbered, f"*{plain}", *lines]).edges(data=True)
            edges += [
                Edge(number, (source, target), _ONE_WAY[plain], record)
                for number, (source, target, record) in enumerate(listed, len(edges) + 1)
            ]
        elif kind not in _OF_VERTICES:
            raise InputError(
                f"{path}: this *{kind} is not read. Save one network, with any partitions and vectors of it."
            )
    nodes = [Node(int(number), number, record) for number, record in records.items()]
    return Network(str(path), nodes, edges, False, ("vertex", "edge"), "label")
