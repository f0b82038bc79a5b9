"""A change as a user gives it, checked as far as that can be done without the graph."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
from torch_geometric.data import Data

from spikegraph.data.readers.times import Clock
from spikegraph.data.records import Names
from spikegraph.data.timeline import Timeline
from spikegraph.errors import InputError
from spikegraph.export.chains import array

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


@dataclass(frozen=True)
class Change:
    """Removals come first, then `nodes`, then the new edges."""

    add_edges: list[tuple[str, str, float]] = field(default_factory=list)  # NaN where no weight is given
    remove_edges: list[tuple[str, str, float]] = field(default_factory=list)
    nodes: dict[str, Any] = field(default_factory=dict)  # `FeatureReader` checks the values
    remove_nodes: list[str] = field(default_factory=list)
    time: float | None = None

    @classmethod
    def checked(
        cls, add_edges: Any = (), remove_edges: Any = (), nodes: Any = None, remove_nodes: Any = (), time: Any = None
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
            None if time is None else Clock.of(pd.Series([str(time)])).time(time),
        )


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
            nodes: dict[str, Any] = {ids[row]: array(data.x[row]) if with_features else {} for row in arriving}
            yield Change([(ids[one], ids[other], weight) for one, other, weight in added], nodes=nodes, time=now)
