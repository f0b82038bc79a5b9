"""Changes to a graph, from a table or from JSON lines. A fault in one is raised only when that one is read."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from spikegraph import terminal
from spikegraph.data.readers import links, roles
from spikegraph.data.readers.delimited import read_table
from spikegraph.data.readers.numbers import as_number, is_number
from spikegraph.data.readers.source import plain_name, some
from spikegraph.errors import InputError

JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
KEYWORDS = ("add_edges", "remove_edges", "nodes", "remove_nodes")
_VERBS = {"": False, "add": False, "set": False, "update": False, "remove": True, "delete": True}  # whether it removes
_USUAL = {
    "change": ("change", "op", "operation", "action"),
    "source": tuple(pair[0] for pair in links.ENDS),
    "target": tuple(pair[1] for pair in links.ENDS),
    "id": roles.IDS,
    "weight": links.WEIGHTS,
    "time": ("time", "timestamp"),
}

Keywords = dict[str, Any]  # of `Live.update`


@dataclass(frozen=True)
class Entry:
    place: str  # for messages
    line: int
    text: bytes  # what it says, apart from its layout, by which it is known again
    read: Callable[[], Any]


class RowReader:
    """A row is one change: an edge if it names two ends, or a node if it names an id."""

    def __init__(self, saved: Mapping[str, str], is_feature: Callable[[str], object]) -> None:
        """`saved` holds the columns that the run was trained with."""
        self._is_feature, self._label = is_feature, plain_name(saved.get("label", ""))
        self._roles = {name: role for role, names in _USUAL.items() for name in names}
        self._roles |= {plain_name(name): role for role, name in saved.items() if role in _USUAL}
        self._weighted = "weight" in saved or not saved
        self._saved_time = plain_name(saved.get("time", ""))

    def role(self, name: str) -> str | None:
        role = self._roles.get(plain_name(name))
        # Only a node's row holds features, and it has no ends or weight. The rest could mean either.
        ambiguous = role in ("change", "time") and plain_name(name) != self._saved_time
        return None if (ambiguous and self._is_feature(name)) or (role == "weight" and not self._weighted) else role

    def uses(self, name: str) -> bool:
        return bool(self.role(name) or self._is_feature(name) or plain_name(name) == self._label)

    def keywords(self, row: Mapping[str, Any]) -> Keywords:
        given = {role: value for name, value in row.items() if (role := self.role(name))}
        verb, _, noun = plain_name(str(given.get("change", ""))).replace("_", " ").replace("-", " ").partition(" ")
        noun = noun.removesuffix("s") or ("edge" if "source" in given else "node" if "id" in given else "")
        if verb not in _VERBS or noun not in ("edge", "node", ""):
            raise InputError(f"The change is {str(given['change'])[:40]!r}. Write add or remove, or leave it empty.")
        features = {name: value for name, value in row.items() if self._is_feature(name) or not self.uses(name)}
        when = {"time": given.get("time")}
        if noun == "node" and "id" in given:
            return when | (
                {"remove_nodes": [given["id"]]} if _VERBS[verb] else {"nodes": {_key(given["id"]): features}}
            )
        if noun == "edge" and {"source", "target"} <= given.keys():
            if stray := [name for name in features if not self.role(name) and plain_name(name) not in links.WEIGHTS]:
                raise InputError(f"An edge has no {some(stray)}. A node's values go in a row of their own, by its id.")
            ends, weight = (given["source"], given["target"]), given.get("weight")
            weight = as_number(weight) if isinstance(weight, str) and is_number(weight) else weight
            return when | ({"remove_edges": [ends]} if _VERBS[verb] else {"add_edges": [(*ends, weight)]})
        if given.keys() == {"time"} and not features:
            return when
        raise InputError("A change needs both ends of an edge, as source and target, or a node's id.")


def _key(node: Any) -> Any:
    if isinstance(node, list | dict):
        raise InputError(f"A node's id is a text or a whole number, not {repr(node)[:80]}.")
    return node


def from_table(path: Path, reader: RowReader) -> tuple[Iterator[Entry], int]:
    """Its changes, and how many. With no header, each row is a new edge."""
    table = read_table(path, lambda row, _: any(map(reader.role, row)))
    names = dict(
        zip(table.columns, table.columns if table.has_header else ("source", "target", "weight"), strict=False)
    )
    if unused := [column for column in table.columns if column not in names or not reader.uses(names[column])]:
        terminal.notice(f"Columns of {path} not used: {some(unused)}.")
    columns = {names[column]: table.texts(column).tolist() for column in table.columns if column not in unused}

    def entry(place: int) -> Entry:
        row = {name: cells[place] for name, cells in columns.items() if cells[place].strip()}
        text = json.dumps({plain_name(name): cell for name, cell in row.items()}, sort_keys=True).encode()
        return Entry(table.place(place), int(table.places[place]), text, partial(reader.keywords, row))

    return map(entry, range(len(table.places))), len(table.places)


def _from_json(line: bytes, reader: RowReader) -> Keywords:
    try:
        given = json.loads(line)
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"This is not JSON ({getattr(error, 'msg', error)}). Give one object a line, in UTF-8."
        ) from error
    if not isinstance(given, dict):
        raise InputError('A line is one JSON object, such as {"add_edges": [["a", "b"]]}.')
    if not any(name in KEYWORDS and isinstance(value, list | dict) for name, value in given.items()):
        return reader.keywords(given)
    if unknown := [name for name in given if name not in (*KEYWORDS, "time")]:
        raise InputError(f"Unknown key {some(unknown)}. The keys are {', '.join(KEYWORDS)} and time.")
    return given


def from_json_lines(lines: Iterable[bytes], origin: str, reader: RowReader) -> Iterator[Entry]:
    """An object holds `Live.update`'s keywords, or what a table's row would."""
    for number, line in enumerate(lines, start=1):
        if text := line.removeprefix(b"\xef\xbb\xbf").strip():
            yield Entry(f"{origin}, line {number}", number, text, partial(_from_json, text, reader))
