"""The plain methods that `best` is measured against. Each is tuned on the validation nodes."""

from typing import Any

import numpy as np
import torch
from sklearn.feature_selection import chi2
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.nn import GraphSAGE

from spikegraph.benchmarks.methods import logits_of, scores_on, tuned
from spikegraph.benchmarks.stopwatch import seconds
from spikegraph.data.records import Graph, class_names
from spikegraph.tasks.plain import boosted_trees, with_neighbours_means

_NETWORKS: tuple[dict[str, Any], ...] = ({}, {"features": "scaled", "range_sd": 2.0, "input_dropout": 0.2})
_TREES: tuple[dict[str, Any], ...] = ({"max_iter": 40}, {"max_iter": 100, "max_depth": 3})
_MOST_COLUMNS = 400
PYG_EPOCHS, _TIMED_EPOCHS = 200, 3


def network(backbone: str, data: Data, seed: int) -> Tensor:
    return logits_of(tuned(backbone, data, seed, _NETWORKS), data, seed).softmax(1)


def trees(data: Data) -> Tensor:
    """On the features and the neighbours' means. Of many words, on those that tell most of the training labels."""
    x, train = with_neighbours_means(Graph.of(data), torch.arange(data.num_nodes)), data.train_mask.numpy()
    labels = data.y.numpy()[train]
    if x.shape[1] > _MOST_COLUMNS:
        x = x[:, np.argsort(-np.nan_to_num(chi2(abs(x[train]), labels)[0]))[:_MOST_COLUMNS]]
    tried = (torch.from_numpy(boosted_trees(x[train], labels, x, len(class_names(data)), **each)) for each in _TREES)
    return max(tried, key=lambda each: scores_on(data.val_mask, each, data)["accuracy"])


def pyg_seconds(data: Data) -> float:
    """PyG's own two-layer GraphSAGE, 64 wide, with a validation each epoch. A few epochs are timed and scaled up."""
    model = GraphSAGE(data.num_features, 64, 2, len(class_names(data)), dropout=0.5)
    optimiser = torch.optim.Adam(model.parameters(), 0.01)

    def epoch() -> None:
        optimiser.zero_grad()
        logits = model.train()(data.x, data.edge_index)
        torch.nn.functional.cross_entropy(logits[data.train_mask], data.y[data.train_mask]).backward()
        optimiser.step()
        with torch.no_grad():
            model.eval()(data.x, data.edge_index)

    return PYG_EPOCHS * min(seconds(epoch) for _ in range(_TIMED_EPOCHS))
