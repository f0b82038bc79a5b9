"""A change as a user gives it, checked as far as that can be done without the graph."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import blake2b
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
from torch_geometric.data import Data

from spikegraph.data.readers.source import plain_name
from spikegraph.data.records import Names
from spikegraph.data.timeline import Timeline
from spikegraph.support.errors import InputError

_HEAVIEST = 1e30  # so that weights which add up stay finite in float32


def _short(value: Any) -> str:
    return repr(value)[:80]


def _items(name: str, values: Any, form: str) -> list[Any]:
    values = values.tolist() if hasattr(values, "tolist") else () if values is None else values
    if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
        raise InputError(f"{name} must be {form}, not {_short(values)}.")
    return list(values)


def _id(value: Any) -> str:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, bool) or not isinstance(value, str | Integral) or value == "":
        raise InputError(f"A node's id is a text or a whole number, not {_short(value)}.")
    return str(value)


def _edge(name: str, given: Any, lengths: tuple[int, ...]) -> tuple[str, str, float]:
    form = "(source, target)" + " or (source, target, weight)" * (3 in lengths)
    parts = _items(f"Each of {name}", given, form)
    if len(parts) not in lengths:
        raise InputError(f"Each of {name} must be {form}, not {_short(given)}.")
    source, target, weight = _id(parts[0]), _id(parts[1]), (*parts, None)[2]
    if weight is not None and not (isinstance(weight, Real) and 0 <= float(weight) < _HEAVIEST):
        raise InputError(
            f"The edge from {source[:80]!r} to {target[:80]!r} has the weight {_short(weight)}. "
            "Weights must be finite numbers of at least 0."
        )
    return source, target, math.nan if weight is None else float(weight)


def sequence_number(value: Any) -> int | None:
    if value is not None and not re.fullmatch(r"-?\d{1,40}(\.0)?", str(value).strip()):
        raise InputError(f"The sequence number is {_short(value)}. Give a whole number.")
    return None if value is None else int(str(value).strip().removesuffix(".0"))


def _plain(value: Any) -> Any:
    """The same for a value from a table, from JSON and from Python."""
    if isinstance(value, Mapping | pd.Series):
        return sorted(repr((plain_name(str(name)), _plain(each))) for name, each in value.items())
    value = value.tolist() if hasattr(value, "tolist") else value
    return list(map(_plain, value)) if isinstance(value, list | tuple) else str(value).strip().removesuffix(".0")


@dataclass(frozen=True)
class Change:
    """Removals come first, then `nodes`, then the new edges."""

    add_edges: list[tuple[str, str, float]] = field(default_factory=list)  # NaN where no weight is given
    remove_edges: list[tuple[str, str, float]] = field(default_factory=list)
    nodes: dict[str, Any] = field(default_factory=dict)  # `FeatureReader` checks the values
    remove_nodes: list[str] = field(default_factory=list)
    time: Any = None  # as it was written; `Pace` reads it
    sequence: int | None = None
    longest_pause: Any = None  # that may come before it
    replayed: bool = False  # from the graph's own timeline, so that its time is a number which needs no check

    @classmethod
    def checked(
        cls,
        add_edges: Any = (),
        remove_edges: Any = (),
        nodes: Any = None,
        remove_nodes: Any = (),
        time: Any = None,
        sequence: Any = None,
        longest_pause: Any = None,
    ) -> "Change":
        if not isinstance(nodes, Mapping | None):
            raise InputError(
                f"nodes must map each id to its features, as in {{'c': {{'age': 31}}}}, not {_short(nodes)}."
            )
        return cls(
            [_edge("add_edges", each, (2, 3)) for each in _items("add_edges", add_edges, "a list of edges")],
            [_edge("remove_edges", each, (2,)) for each in _items("remove_edges", remove_edges, "a list of edges")],
            {_id(node): values for node, values in (nodes or {}).items()},
            list(dict.fromkeys(map(_id, _items("remove_nodes", remove_nodes, "a list of ids")))),
            time,
            sequence_number(sequence),
            longest_pause,
        )

    @cached_property
    def digest(self) -> str:
        nodes = [(node, _plain(values)) for node, values in self.nodes.items()]
        content = self.add_edges, self.remove_edges, nodes, self.remove_nodes, _plain(self.time)
        return blake2b(ascii(content).encode(), digest_size=8).hexdigest()


def changes_after(data: Data, time: float, with_features: bool) -> Iterator[Change]:
    """One for each later time of a graph that has times. Structural features would tell of the future."""
    timeline, ids = Timeline.of(data), Names.of(data).nodes
    assert timeline is not None
    weights = np.full(len(timeline.times), np.nan) if timeline.weights is None else timeline.weights
    times, starts = np.unique(timeline.times, return_index=True)
    for now, start, end in zip(times.tolist(), starts, (*starts[1:], None), strict=True):
        if now > time:
            ends = timeline.edges[:, start:end]
            added = zip(*ends.tolist(), weights[start:end].tolist(), strict=True)
            arriving = np.unique(ends[timeline.arrivals[ends] == now]).tolist()
            nodes: dict[str, Any] = {ids[row]: data.x[row] if with_features else {} for row in arriving}
            edges = [(ids[one], ids[other], weight) for one, other, weight in added]
            yield Change(edges, nodes=nodes, time=now, replayed=True)
