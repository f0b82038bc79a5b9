"""GML: keys, each with a value or a bracketed list of more.

NetworkX reads 1e-05 as 1, and it and igraph refuse the bare word in Gephi's `Creator Gephi`.
"""

import html
import re
from pathlib import Path
from typing import Any

from spikegraph.data.readers import files, limits
from spikegraph.data.readers.networks import BYTES_A_BYTE, Edge, GraphFile, Node, flattened
from spikegraph.support.errors import InputError

_TOKEN = re.compile(r'"[^"]*"|#.*|[][\n"]|[^][\s"]+')
_ENTITY = re.compile(r"&#?\w+;")
_KEY = re.compile(r"[^\W\d][\w.-]*")
_LIST_START = "_networkx_list_start"  # by which NetworkX marks a list of one

Entries = list[tuple[int, str, Any]]  # each one's line, key and value


def _parsed(path: Path) -> Entries:
    lists: list[Entries] = [[]]  # those that are open
    line, key = 1, None
    for match in _TOKEN.finditer(files.read_text(path, BYTES_A_BYTE)):
        line += (token := match[0]).count("\n")
        if token[0] in "#\n":
            continue
        if key is None and token == "]" and len(lists) > 1:
            lists.pop()
        elif key is None and _KEY.fullmatch(token):
            key = token
        elif key is None or token in ("]", '"'):
            raise InputError(f"{path}, line {line}: {token[:40]!r} is out of place. Check the quotes and brackets.")
        else:
            value: Any = [] if token == "[" else _ENTITY.sub(lambda each: html.unescape(each[0]), token.strip('"'))
            lists[-1].append((line, key, value))
            lists, key = [*lists, value] if token == "[" else lists, None
            limits.require_shallow(len(lists), f"{path}, line {line}")
    if key is not None or len(lists) > 1:
        raise InputError(f"{path} is cut short: a bracket is not closed, or a key has no value.")
    return lists[0]


def _record(entries: Entries) -> dict[str, Any]:
    """A key that comes again makes a list."""
    values: dict[str, list[Any]] = {}
    for _, key, value in entries:
        values.setdefault(key, []).append(_record(value) if isinstance(value, list) else value)
    return {key: each[0] if len(each) == 1 else each[each[0] == _LIST_START :] for key, each in values.items()}


def read(path: Path) -> GraphFile:
    graphs = [value for _, key, value in _parsed(path) if key == "graph" and isinstance(value, list)]
    if len(graphs) != 1:
        raise InputError(f"{path} holds {len(graphs)} graphs, and must hold one.")
    directed, nodes, edges = any(each[1:] == ("directed", "1") for each in graphs[0]), list[Node](), []
    for line, kind, entries in graphs[0]:
        record = dict(flattened(_record(entries))) if isinstance(entries, list) else {}
        if kind == "node":
            key = record.pop("id", f"node {len(nodes) + 1}")  # one that no edge names needs no id
            nodes.append(Node(line, str(key), record))
        elif kind == "edge":
            ends = str(record.pop("source", "")), str(record.pop("target", ""))
            edges.append(Edge(line, ends, record.pop("directed", "1" if directed else "0") == "1", record))
    return GraphFile(str(path), nodes, edges, directed, names="label")
