"""When each edge of a graph came, and the graph as it stood at a time."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch_geometric.data import Batch, Data

from spikegraph.data.checks import SPLITS
from spikegraph.data.edges import merged
from spikegraph.data.readers.source import Source
from spikegraph.data.readers.times import Clock, in_another_unit
from spikegraph.data.records import Names
from spikegraph.data.schema import Schema
from spikegraph.support.errors import InputError

PAST_FRACTION = 0.6  # of the edges that no training has seen, where no time is given to train until
_MOST_SNAPSHOTS, _MOST_NODES, _MOST_CELLS = 8, 2**15, 2**24  # in all the snapshots that training sees


@dataclass(frozen=True)
class Timeline:
    """Every time that an edge was seen, in order. A node arrives with its first edge, or with none is always there."""

    edges: NDArray  # [2, events]; an undirected one is listed one way
    times: NDArray
    weights: NDArray | None
    nodes: int
    directed: bool
    until: float  # training sees nothing later
    window: float | None = None  # an edge expires so long after it was last added

    @classmethod
    def from_source(
        cls, source: Source, until: float | None, window: float | None, earlier: "Timeline | None"
    ) -> "Timeline":
        """`earlier` is that of a run which will go on learning."""
        assert source.times is not None and source.time_format is not None
        if not len(source.times):
            raise InputError(f"{source.name} has no edges, so it cannot be split by their time.")
        keys, weights = ["time", "source", "target"], 1.0 if source.weights is None else source.weights
        events = pd.DataFrame(dict(zip(keys, (source.times, *source.edges), strict=True)) | {"weight": weights})
        events = events.groupby(keys, as_index=False).sum()
        if not source.directed:  # listed both ways at one time, it is one edge
            events[keys[1:]] = np.sort(events[keys[1:]], axis=1)
            events = events.groupby(keys, as_index=False).max()
        times = events["time"].to_numpy(np.float64)
        if earlier is not None and in_another_unit(np.append(earlier.times, times)).any():
            raise InputError(f"The times of {source.name} are in another unit than the run's. Write them in that one.")
        if until is None:
            unseen = times if earlier is None else times[times > earlier.until]
            until = float(np.quantile(unseen, PAST_FRACTION, method="lower") if len(unseen) else times[-1])
        if until < times[0]:
            first = Clock(source.time_format).written(float(times[0]))
            raise InputError(f"`until=` is before the first edge, which came at {first}.")
        return cls(
            events[keys[1:]].to_numpy(np.int64).T,
            times,
            None if source.weights is None else events["weight"].to_numpy(np.float64),
            len(source.ids),
            source.directed,
            until,
            window,
        )

    @classmethod
    def of(cls, data: Data) -> "Timeline | None":
        if "timeline_times" not in data:
            return None
        held = {each.name: data.get(f"timeline_{each.name}") for each in fields(cls)}
        parts: dict[str, Any] = {
            key: each if each is None else each.cpu().numpy() if each.dim() else each.item()
            for key, each in held.items()
        }
        if parts["nodes"] != data.num_nodes:
            raise InputError("This graph's nodes were changed after it was read with times. Load it again.")
        return cls(**parts)

    def tensors(self) -> dict[str, Tensor]:
        """As a `Data` and a run hold it."""
        held = {each.name: getattr(self, each.name) for each in fields(self)}
        return {f"timeline_{key}": torch.tensor(np.array(each)) for key, each in held.items() if each is not None}

    @cached_property
    def arrivals(self) -> NDArray:
        first = np.full(self.nodes, np.inf)
        np.minimum.at(first, self.edges.ravel(), np.tile(self.times, 2))
        return np.where(np.isfinite(first), first, -np.inf)

    @property
    def past_nodes(self) -> NDArray:
        return np.flatnonzero(self.arrivals <= self.until)

    def past(self) -> "Timeline":
        """Up to `until`, with the rows of `past_nodes` as its nodes."""
        end, rows = self.times.searchsorted(self.until, "right"), self.past_nodes
        weights = None if self.weights is None else self.weights[:end]
        edges = rows.searchsorted(self.edges[:, :end])
        return replace(self, edges=edges, times=self.times[:end], weights=weights, nodes=len(rows))

    @cached_property
    def standing(self) -> NDArray | slice:
        """The events that make up the graph at the last time: those since their edge last expired."""
        if self.window is None:
            return slice(None)
        pairs = self.edges[0] * self.nodes + self.edges[1]
        following = pd.Series(self.times).groupby(pairs).shift(-1).fillna(self.times[-1])
        expires = self.times <= following - self.window
        return ~expires[::-1].groupby(pairs[::-1]).cummax()[::-1].to_numpy()

    def merged_edges(self) -> dict[str, Tensor]:
        weights = None if self.weights is None else self.weights[self.standing]
        return merged(self.edges[:, self.standing], weights, self.nodes, self.directed)[0]

    def describe(self, clock: Clock) -> str:
        first, until, last = (clock.written(float(each)) for each in (self.times[0], self.until, self.times[-1]))
        past = self.past()
        return (
            f"Time: from {first} to {last}. Training sees the graph as it stood at {until}: {past.nodes:,} of "
            f"{self.nodes:,} nodes, and {len(past.times[past.standing]):,} of {len(self.times):,} timed edges."
        )


TENSORS = tuple(f"timeline_{each.name}" for each in fields(Timeline))
_BY_NODE = "x", "y", *SPLITS, "conformal_mask"


def with_window(data: Data, window: float | None) -> Data:
    """The graph as `load` would have made it with this window. With no times, that is the graph itself."""
    if (timeline := Timeline.of(data)) is None or timeline.window == window:
        return data
    timeline, schema = replace(timeline, window=window), replace(Schema.of(data), window=window)
    parts = {name: each for name, each in data.to_dict().items() if name not in TENSORS}
    if schema.landmarks is not None:
        standing = timeline.edges[:, timeline.standing]
        parts["x"] = torch.from_numpy(schema.structural_features(Names.of(data).nodes, standing))
    return Data(**parts | timeline.merged_edges() | timeline.tensors() | {"schema": schema.to_json()})


def past(data: Data) -> Data:
    """The part of a graph that training may see. With no times, that is the graph itself."""
    if (whole := Timeline.of(data)) is None or whole.times[-1] <= whole.until:
        return data
    rows, timeline, schema = torch.from_numpy(whole.past_nodes), whole.past(), Schema.from_json(data.schema)
    names = Names.of(data).nodes
    ids = [names[row] for row in rows.tolist()]
    by_node = {name: data[name].cpu()[rows] for name in _BY_NODE if name in data}
    if schema.landmarks is not None:  # the whole graph's structure would tell of the future
        by_node["x"] = torch.from_numpy(schema.structural_features(ids, timeline.edges[:, timeline.standing]))
    shared = {name: data[name] for name in ("name", "class_names", "feature_names", "schema") if name in data}
    return Data(**by_node, **timeline.merged_edges(), **timeline.tensors(), **shared, node_ids=ids)


def training_graph(data: Data) -> Data:
    """What weights and calibrator are fitted on: the past, and under a window earlier snapshots of it, side by side.

    One window shows little of how the graph varies. A model of it alone does badly on the next.
    """
    latest, timeline = past(data), Timeline.of(data)
    if timeline is None or timeline.window is None:
        return latest
    times = timeline.past().times
    full = times[0] + timeline.window  # from then on a snapshot spans a whole window
    half_overlapping = 1 + int(2 * (times[-1] - full) / timeline.window)
    count = min(_MOST_SNAPSHOTS, half_overlapping, _MOST_NODES // latest.num_nodes, _MOST_CELLS // latest.x.numel())
    if count < 2:
        return latest
    ends = np.unique(times[times.searchsorted(np.linspace(full, times[-1], count)[:-1], "right") - 1])
    earlier = (past(Data(**data.to_dict() | replace(timeline, until=end).tensors())) for end in ends)
    names = [name for name in (*_BY_NODE, "edge_index", "edge_weight") if name in latest]
    joined = Batch.from_data_list([Data(**{name: each[name].cpu() for name in names}) for each in (latest, *earlier)])
    return Data(**{name: joined[name] for name in names}, class_names=data.class_names)
