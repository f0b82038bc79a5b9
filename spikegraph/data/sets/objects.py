"""A set from Python objects: PyG's `Data`, or Tonic's (events, label) pairs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch_geometric.data import Data

from spikegraph.data.readers.given_splits import PARTS
from spikegraph.data.readers.source import natural_order, plain_name
from spikegraph.data.records import Graph
from spikegraph.data.sets.draft import Draft
from spikegraph.data.sets.graphs import Graphs
from spikegraph.data.sets.sensor import Sensor, nearest_neighbours
from spikegraph.data.sets.timing import Rows, in_steps
from spikegraph.errors import InputError

_AXES = ("x", "y")


def _label(y: Any, name: str, classes: Sequence[str] | None) -> str:
    """Nothing, a negative number and NaN each mark a graph that has none."""
    if isinstance(y, str):
        return y
    values = torch.as_tensor(-1 if y is None else y).detach().cpu().double().flatten().nan_to_num(-1)
    if len(values) > 1:
        raise InputError(
            f"{name} has {len(values):,} labels, and each graph of a set takes one. "
            "To classify the nodes of one graph, give that graph by itself, as in dataset[0]."
        )
    if not len(values) or (label := values.item()) < 0:
        return ""
    if label % 1:
        raise InputError(f"{name} has the label {label:g}. A class is a whole number or a name.")
    return classes[int(label)] if classes and label < len(classes) else str(int(label))


def _part(split: Any, name: str) -> int:
    word = "" if split is None else plain_name(str(split))
    if word not in PARTS:
        raise InputError(f"{name} has the split {split!r}. Write train, val or test, or leave it out.")
    return PARTS[word]


def _member(data: Data, name: str, nearest: int | None, sensor: Sensor | None) -> Graph:
    x = None if data.x is None else torch.as_tensor(data.x)
    edges, weights = data.edge_index, data.edge_weight
    if edges is None and data.pos is not None:
        edges = nearest_neighbours(torch.as_tensor(data.pos).cpu().numpy(), nearest)
    elif edges is None and sensor and x is not None and len(x) == len(sensor.nodes):
        own = sensor.members([x])[0]
        edges, weights = own.edge_index, own.edge_weight
    edges = torch.zeros(2, 0, dtype=torch.long) if edges is None else torch.as_tensor(edges)
    member = Graphs.checked_member(torch.zeros(data.num_nodes or 0, 1) if x is None else x, edges, weights, name)
    return Graph(member.x[:, :0], member.edge_index, member.edge_weight) if x is None else member


def _numbered_classes(like: Graphs | None) -> list[str] | None:
    return None if like is None or like.classes_are_numbers else like.class_names


def from_pyg(items: list[Data], nearest: int | None, like: Graphs | None) -> Draft:
    names = [each.get("name") for each in items]
    distinct = all(isinstance(name, str) for name in names) and len(set(names)) == len(items)
    ids, sensor = (
        names if distinct else list(map(str, range(len(items)))),
        None if like is None else Sensor.saved(like.schema),
    )
    places = [f"The graph {name!r}" for name in ids]
    members = [_member(each, place, nearest, sensor) for each, place in zip(items, places, strict=True)]
    for member, place in zip(members, places, strict=True):
        if (member.x.dim(), member.x.shape[1]) != (members[0].x.dim(), members[0].x.shape[1]):
            raise InputError(
                f"{place} has x of shape {list(member.x.shape)}, and the first has {list(members[0].x.shape)}. "
                "All need the same features, as [nodes, features] or as [nodes, features, steps]."
            )
    labels = [_label(each.y, place, _numbered_classes(like)) for each, place in zip(items, places, strict=True)]
    parts = [_part(each.get("split"), place) for each, place in zip(items, places, strict=True)]
    features = items[0].get("feature_names") or [f"feature {each}" for each in range(members[0].x.shape[1])]
    named = all(
        "node_ids" in each and len(each.node_ids) == one.nodes for each, one in zip(items, members, strict=True)
    )
    nodes = [[str(node) for node in np.asarray(each.node_ids).tolist()] for each in items] if named else None
    return Draft(None, members, ids, labels, parts, list(map(str, features)), {}, nodes, items[0].pos)


def _pixels(events: list[np.ndarray], axes: list[str], size: Any, nearest: int | None) -> Sensor:
    """Every place of the sensor's grid, or with no size given, of the smallest that holds the events."""
    reached = [1 + max(int(each[axis].max(initial=0)) for each in events) for axis in axes]
    shape = np.maximum(reached, size[: len(axes)] if size else 0)
    positions = np.indices(tuple(shape)).reshape(len(axes), -1).T
    return Sensor.of(
        [",".join(map(str, each)) for each in positions.tolist()],
        nearest_neighbours(positions, nearest),
        None,
        positions,
    )


def from_tonic(items: list[Any], size: Any, step: float | None, nearest: int | None, like: Graphs | None) -> Draft:
    """Each item is a structured array of events, or that with a label and perhaps a split."""
    triples: list[Any] = [
        (*each, None, None)[:3] if isinstance(each, tuple | list) else (each, None, None) for each in items
    ]
    events, ids = [each[0] for each in triples], list(map(str, range(len(items))))
    fields = getattr(getattr(events[0], "dtype", None), "names", None) or ()
    for name, each in zip(ids, events, strict=True):
        if not (isinstance(each, np.ndarray) and each.dtype.names == fields and {"t", "x"} <= set(fields)):
            raise InputError(
                f"Item {name} is {type(items[int(name)]).__name__}. A set is a list of PyG Data, or of Tonic's "
                "(events, label) pairs, of structured arrays with the fields t and x, and perhaps y and p."
            )
    axes, schema, notes = (
        [axis for axis in _AXES if axis in fields],
        {} if like is None else dict(like.schema),
        list[str](),
    )
    sensor = Sensor.saved(schema) or _pixels(events, axes, size, nearest)
    column = {name: np.concatenate([each[name] for each in events]) for name in ("t", "p", *axes) if name in fields}
    recording = np.repeat(np.arange(len(events)), [len(each) for each in events])
    grid = np.array(sensor.positions or np.arange(len(sensor.nodes))[:, None]).T
    if len(grid) != len(axes):
        raise InputError(f"These events have {len(axes)} coordinate(s), and the run's sensor has {len(grid)}.")
    node = pd.MultiIndex.from_arrays(grid).get_indexer(
        pd.MultiIndex.from_arrays([column[axis].astype(float) for axis in axes])
    )
    codes, polarities = pd.factorize(column.get("p", np.zeros(len(node))).astype(np.int64))
    found = list(map(str, polarities))
    channels = schema.setdefault(
        "channels", natural_order(found) if like is None else list(map(str, range(len(like.feature_names))))
    )
    channel = pd.Index(channels).get_indexer(pd.Index(found))[codes]
    for row in np.flatnonzero((node < 0) | (channel < 0) | ~np.isfinite(column["t"]))[:1]:
        event = ", ".join(f"{name}={values[row]}" for name, values in column.items())
        raise InputError(f"Recording {recording[row]} has an event at an unknown node, polarity or time: {event}.")
    rows = Rows(recording, column["t"].astype(np.float64), node, channel, None, False, ids, sensor.nodes, channels)
    members = sensor.members(in_steps(rows, step, schema, notes))
    labels = [
        _label(each[1], f"Recording {name}", _numbered_classes(like)) for name, each in zip(ids, triples, strict=True)
    ]
    parts = [_part(each[2], f"Recording {name}") for name, each in zip(ids, triples, strict=True)]
    features = [f"p={channel}" for channel in channels]
    return Draft(None, members, ids, labels, parts, features, schema, [sensor.nodes], sensor.positions, notes)
