"""What was understood of a user's graph, in words, and which columns look too good to be true."""

import numpy as np
from numpy.typing import NDArray
from torch_geometric.data import Data

from spikegraph.data.checks import SPLITS
from spikegraph.data.columns import Category, Number
from spikegraph.data.readers.source import Source, some
from spikegraph.data.schema import Schema

_MOST_NODES = 2000
_LEAST_CHANCE_CHANGES = 4
_GIVEAWAY = 0.05  # of the changes of label that chance would give


def describe(source: Source, schema: Schema, data: Data, split: str) -> list[str]:
    nodes, roles = len(source.ids), source.roles
    senders, receivers = data.edge_index
    edges = len(senders) if source.directed else int((senders <= receivers).sum())
    isolated = nodes - len(data.edge_index[:, senders != receivers].unique())
    numbers = [each for each in schema.columns if isinstance(each, Number)]
    kinds = {
        "numbers": [each.name for each in numbers if each.tail_unit is None],
        "heavy-tailed numbers, compressed": [each.name for each in numbers if each.tail_unit],
        "categories": [each.name for each in schema.columns if isinstance(each, Category)],
        "listed": schema.listed,
    }
    origins = "; ".join(f"{kind}: {some(names)}" for kind, names in kinds.items() if names) or "from an array"
    sizes = "{:,} training, {:,} validation, {:,} test".format(*(int(data[name].sum()) for name in SPLITS))
    columns = ", ".join(f"{role} {column!r}" for role, column in roles.items())
    columns += "" if source.attributes.has_header else " (the node table has no header)"
    kind = "directed" if source.directed else "undirected", "weighted" if "edge_weight" in data else "unweighted"
    if schema.landmarks is not None:
        origins = "none given, so each node gets its role and place in the graph"
    return [
        *([f"Columns: {columns}."] if roles else []),
        f"Nodes: {nodes:,}, of which {int((data.y < 0).sum()):,} have no label and {isolated:,} no neighbour.",
        f"Edges: {edges:,}, {', '.join(kind)}.",
        f"Classes: {some(data.class_names, 10)}.",
        f"Features: {data.num_features:,} ({origins}).",
        f"Split: {sizes} ({split}).",
    ]


def giveaways(schema: Schema, data: Data) -> list[str]:
    """Sorted by such a column, the labels come in a few long runs. No test label is read."""
    known = np.random.default_rng(0).permutation((data.train_mask | data.val_mask).nonzero().flatten().numpy())[
        :_MOST_NODES
    ]
    if not len(known) or schema.landmarks is not None:
        return []
    x, labels = data.x[known].numpy(), data.y[known].numpy()
    fractions = np.bincount(labels) / len(labels)
    by_chance = (len(labels) - 1) * (1 - fractions @ fractions)

    def gives_away(values: NDArray, runs: int) -> bool:
        changes = np.count_nonzero(np.diff(labels[values.argsort(kind="stable")]))
        return bool(by_chance >= runs - 1 + _LEAST_CHANCE_CHANGES and changes - (runs - 1) <= _GIVEAWAY * by_chance)

    classes, start, found = int(np.count_nonzero(fractions)), 0, []
    for column in schema.columns:
        block = x[:, start : start + len(column.feature_names())]
        start += block.shape[1]
        values = block @ np.arange(1, block.shape[1] + 1) if isinstance(column, Category) else block[:, 0]
        if gives_away(values, max(classes, block.shape[1])):
            found.append(column.name)
    found += [data.feature_names[place] for place in range(start, x.shape[1]) if gives_away(x[:, place], classes)]
    advice = "If it will not be known for new nodes, leave it out with --ignore."
    return [f"Warning: {name!r} gives the label away: it predicts it by itself. {advice}" for name in found[:10]]
