"""What each way into a set gives, and the set that it becomes."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from spikegraph.data.classes import class_numbers, classes_of
from spikegraph.data.readers.limits import MAX_CLASSES
from spikegraph.data.readers.source import some
from spikegraph.data.records import Graph
from spikegraph.data.sets.graphs import Graphs, side_by_side
from spikegraph.data.sets.sensor import Sensor
from spikegraph.data.structure import Structure, structural_names
from spikegraph.errors import InputError


@dataclass
class Draft:
    name: str | None
    members: list[Graph]  # an x of width 0 gets features from the structure
    ids: list[str]
    labels: list[str]  # empty where unknown
    parts: list[int]
    feature_names: list[str]
    schema: dict[str, Any]
    node_names: list[list[str]] | None = None
    positions: Any = None
    notes: list[str] = field(default_factory=list)


def _classes(labels: list[str], kind: str) -> list[str]:
    found, labelled = classes_of(labels), sum(map(bool, labels))
    if not 2 <= len(found) <= min(MAX_CLASSES, labelled - 1):
        raise InputError(
            f"The {len(labels):,} {kind} have {len(found):,} different label(s). Training needs 2 to {MAX_CLASSES:,} "
            "classes, with more than one example of some: give each a `y`, or name their column with --label."
        )
    return found


def _with_roles(members: list[Graph]) -> list[Graph]:
    whole = side_by_side(members)
    roles = torch.from_numpy(Structure(whole.edge_index.numpy(), whole.nodes).roles()).float()
    return [replace(each, x=x) for each, x in zip(members, roles.split([each.nodes for each in members]), strict=True)]


def _described(graphs: Graphs) -> list[str]:
    sizes, parts = [each.nodes for each in graphs.members], graphs.parts.clamp_max(3).add(1).bincount(minlength=4)
    nodes = (
        f"on one graph of {sizes[0]:,} nodes" if graphs.share_a_graph else f"of {min(sizes):,} to {max(sizes):,} nodes"
    )
    features, classes = graphs.feature_names, graphs.class_names
    notes = [
        f"Read {len(graphs):,} {graphs.kind} {nodes}, with {len(features):,} features: {some(features)}.",
        f"Classes: {some(classes)}. Split: {parts[1]:,} training, {parts[2]:,} validation and {parts[3]:,} test.",
    ]
    if unlabelled := [graphs.ids[row] for row in (graphs.labels < 0).nonzero().flatten()]:
        notes.append(f"{len(unlabelled):,} have no label, so they are only predicted: {some(unlabelled)}.")
    if not any(each.edge_index.numel() for each in graphs.members):
        notes.append("Warning: there are no edges, so each node hears itself alone.")
    return notes


def finish(draft: Draft, seed: int, like: Graphs | None) -> Graphs:
    """With `like`, a run's own set, it is one to predict on, and has no split."""
    if not draft.members[0].x.shape[1]:
        draft = replace(draft, members=_with_roles(draft.members), feature_names=structural_names([]))
        draft.notes.append("The nodes have no features, so their degrees and PageRank serve.")
    kind = "recordings" if draft.members[0].x.dim() == 3 else "graphs"
    classes = _classes(draft.labels, kind) if like is None else like.class_names
    labels = torch.from_numpy(class_numbers(draft.labels, classes))
    parts = torch.tensor(draft.parts)
    graphs = Graphs(draft.members, draft.ids, labels, parts, classes, draft.feature_names, draft.node_names, draft.name)
    if like is not None:
        return replace(graphs, parts=parts.fill_(-1), schema=like.schema, notes=draft.notes)
    graphs, schema, first = graphs.with_split(seed), dict(draft.schema), draft.members[0]
    for part in ("train", "validation"):
        if not len(graphs.rows(part)):
            raise InputError(f"The split leaves no {kind} for {part}. Label more of each class, or give a `split`.")
    if kind == "recordings":
        schema["typical_steps"] = int(np.median(graphs.lengths()))
    if graphs.share_a_graph:
        schema["sensor"] = Sensor.of(graphs.nodes_of(0), first.edge_index, first.edge_weight, draft.positions).to_json()
    return replace(graphs, schema=schema, notes=[*_described(graphs), *draft.notes])
