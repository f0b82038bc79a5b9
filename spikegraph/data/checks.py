"""Checks on a graph's tensors. The compiled kernels trust what passes them."""

import torch
from torch import Tensor
from torch_geometric.data import Data

from spikegraph.errors import InputError

SPLITS = ("train_mask", "val_mask", "test_mask")
SHIFTED_SPLITS = ("ood_val_mask", "ood_test_mask")


def check_edges(edge_index: Tensor, nodes: int, edge_weight: Tensor | None = None) -> None:
    if not isinstance(edge_index, Tensor) or edge_index.dim() != 2 or len(edge_index) != 2:
        found = list(edge_index.shape) if isinstance(edge_index, Tensor) else type(edge_index).__name__
        raise InputError(f"edge_index must be a tensor of shape [2, edges], not {found}.")
    if edge_index.numel() and edge_index.is_floating_point():
        raise InputError(f"edge_index must hold whole numbers, not {edge_index.dtype}.")
    outside = ((edge_index < 0) | (edge_index >= nodes)).any(0)
    if outside.any():
        edge = int(outside.nonzero()[0])
        source, target = edge_index[:, edge].tolist()
        raise InputError(
            f"Edge {edge} joins nodes {source} and {target}, but there are {nodes} rows of nodes. Relabel the "
            f"nodes as 0 to {nodes - 1} in the order of their rows: with sorted ids, "
            "`ids, edge_index = edge_index.unique(return_inverse=True)` does that."
        )
    if edge_weight is None:
        return
    if edge_weight.shape != edge_index.shape[1:]:
        raise InputError(
            f"edge_weight needs one value for each of the {edge_index.shape[1]} edges, "
            f"and has shape {list(edge_weight.shape)}."
        )
    unusable = ~(edge_weight.float().isfinite() & (edge_weight >= 0))
    if unusable.any():
        edge = int(unusable.nonzero()[0])
        source, target = edge_index[:, edge].tolist()
        raise InputError(
            f"Edge {edge} ({source} -> {target}) has weight {edge_weight[edge].item():g}. "
            "Weights must be finite and not negative."
        )


def check_feature_shape(x: Tensor, channels: int) -> None:
    if not isinstance(x, Tensor) or x.dim() != 2 or x.shape[1] != channels or x.shape[0] == 0:
        found = list(x.shape) if isinstance(x, Tensor) else type(x).__name__
        raise InputError(f"x must be a tensor of shape [nodes, {channels}] with at least one node, not {found}.")


def check_finite_features(nodes: Tensor, features: Tensor, values: Tensor) -> None:
    """The three tensors list a feature matrix's entries."""
    if not values.sum(dtype=torch.float32).isfinite() and not values.isfinite().all():
        entry = int((~values.isfinite()).nonzero()[0])
        raise InputError(
            f"Feature {int(features[entry])} of node {int(nodes[entry])} is {values[entry].item()}. "
            "Fill in or drop values that are not finite."
        )


def check_finite_cells(x: Tensor) -> None:
    if not x.sum().isfinite():
        nodes, features = (~x.isfinite()).nonzero().t()
        check_finite_features(nodes, features, x[nodes, features])


def labelled_nodes(data: Data, split: str, classes: int) -> tuple[Tensor, Tensor]:
    """The nodes of one split and their labels. No other label is read."""
    mask, labels = getattr(data, split, None), getattr(data, "y", None)
    if mask is None or labels is None:
        raise InputError(f"The graph needs labels `y` and a `{split}`. PyG's RandomNodeSplit adds masks.")
    if mask.dim() == 2:
        raise InputError(
            f"{split} holds {mask.shape[1]} splits. Choose one: data.{split} = data.{split}[:, 0], and so on."
        )
    if mask.dtype != torch.bool or mask.shape != (data.num_nodes,):
        raise InputError(f"{split} must hold one boolean for each of the {data.num_nodes} nodes.")
    if labels.numel() != data.num_nodes or labels.is_floating_point():
        raise InputError(f"y must hold one whole class number for each of the {data.num_nodes} nodes.")
    index = mask.nonzero().flatten()
    chosen = labels.flatten()[index].long()
    outside = (chosen < 0) | (chosen >= classes)
    if outside.any():
        node = int(index[outside][0])
        raise InputError(
            f"Node {node} in {split} has label {int(chosen[outside][0])}, "
            f"and the model's classes are 0 to {classes - 1}."
        )
    return index, chosen


def check_graph(data: Data, channels: int) -> None:
    if not isinstance(data, Data):
        raise InputError(f"The graph must be a PyG Data, not {type(data).__name__}. sg.load makes one.")
    check_feature_shape(data.x, channels)
    check_edges(data.edge_index, data.x.shape[0], data.edge_weight)
