"""Pajek's networks and projects.

NetworkX merges vertices of one name, reads a two-mode matrix as square, and refuses decimals in one, and apostrophes.
"""

import re
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

from spikegraph.data.readers import files, limits
from spikegraph.data.readers.networks import BYTES_A_BYTE, Edge, GraphFile, Node
from spikegraph.data.readers.numbers import as_number, is_number
from spikegraph.support.errors import InputError

_SECTION = re.compile(r"^[ \t]*\*(\w+)(.*)$", re.MULTILINE)
_WORD = re.compile(r'"([^"]*)"|(\[[^]]*]|\S+)')
_RELATION = re.compile(r"^\s*\d+\s*:")  # before an edge, in a network of several
_ONE_WAY = {"edges": False, "arcs": True, "matrix": True}
_OF_VERTICES = ("partition", "vector")
_SHAPES = ("ellipse", "box", "diamond", "triangle", "cross", "empty", "house", "man", "woman")
_DRAWING = re.compile(r"[xy]_fact|s_size|[ibl]c|bw|l[ar]|l?phi|fos|font|[rq]")
_BYTES_A_NODE = 1000


def _words(line: str) -> list[str]:
    return [quoted or bare for quoted, bare in _WORD.findall(_RELATION.sub("", line)) if not bare.startswith("[")]


def _pairs(words: list[str]) -> dict[str, Any]:
    return dict(zip(words[::2], words[1::2], strict=False))


def _vertex(line: str) -> tuple[str, dict[str, Any]]:
    """Its number and attributes. After its name come its place, its shape, and then keys with their values."""
    number, name, *rest = words if len(words := _words(line)) > 1 else words * 2
    drawn = next((at for at, word in enumerate(rest) if not (is_number(word) or word in _SHAPES)), len(rest))
    record = {f"graphics.{key}" if _DRAWING.fullmatch(key) else key: each for key, each in _pairs(rest[drawn:]).items()}
    return number, {f"graphics.{at}": word for at, word in enumerate(rest[:drawn])} | record | {"label": name}


def _sections(path: Path) -> list[tuple[str, str, list[str]]]:
    """Each one's kind, the rest of its heading, and its lines."""
    _, *parts = _SECTION.split(files.read_text(path, BYTES_A_BYTE).replace("\r", "\n"))
    return [
        (kind.lower(), rest.strip(), [line for line in body.split("\n") if line.strip()[:1] not in ("", "%")])
        for kind, rest, body in zip(parts[::3], parts[1::3], parts[2::3], strict=True)
        if kind.lower() != "network"
    ]


def _matrix(path: Path, lines: list[str], count: int, first_mode: int) -> Iterator[list[str]]:
    """With two modes, its rows are the vertices of the first, and its columns the others."""
    cells, width = " ".join(lines).split(), count - first_mode
    if len(cells) != (first_mode or count) * width:
        raise InputError(f"{path}: its *Matrix needs {first_mode or count} x {width} cells, and has {len(cells):,}.")
    for at, cell in enumerate(cells):
        if as_number(cell) != 0:
            yield [str(1 + at // width), str(1 + first_mode + at % width), cell]


def read(path: Path) -> GraphFile:
    if not (sections := _sections(path)) or sections[0][0] != "vertices":
        raise InputError(f"{path} does not start with *Vertices, as a Pajek network does.")
    count, first_mode, *_ = map(int, [*sections[0][1].split()[:2], "0"])
    limits.require_room_to_read(path, _BYTES_A_NODE * count)
    records = {str(number): {"label": str(number)} for number in range(1, count + 1)}
    if len(records := records | dict(map(_vertex, sections[0][2]))) != count:
        raise InputError(f"{path} must number its {count:,} vertices from 1.")
    edges, numbers = list[Edge](), {record["label"]: number for number, record in records.items()}
    for (before, title, _), (kind, _, lines) in pairwise(sections):
        if kind == "vertices" and before in _OF_VERTICES and len(lines) == count:
            for record, value in zip(records.values(), lines, strict=True):
                record[title.strip('"') or before] = value.strip()
        elif (plain := kind.removesuffix("list")) in _ONE_WAY:
            rows = _matrix(path, lines, count, first_mode) if kind == "matrix" else map(_words, lines)
            for row in rows if plain == kind else ([first, other] for first, *others in rows for other in others):
                source, target = (end if end in records else numbers.get(end, end) for end in (*row, "")[:2])
                rest = ["weight", *row[2:]] if row[2:] and is_number(row[2]) else row[2:]
                one_way = _ONE_WAY[plain] and not (kind == "matrix" and first_mode)
                edges.append(Edge(len(edges) + 1, (source, target), one_way, _pairs(rest)))
        elif kind not in _OF_VERTICES:
            raise InputError(
                f"{path}: this *{kind} is not read. Save one network, with any partitions and vectors of it."
            )
    nodes = [Node(int(number), number, record) for number, record in records.items()]
    return GraphFile(str(path), nodes, edges, False, ("vertex", "edge"), "label")
