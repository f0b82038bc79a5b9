"""Train a method by name. Every benchmark uses this, so all methods get the same loop, data and seeds."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data

from spikegraph import calibration, metrics
from spikegraph.data.names import class_names
from spikegraph.nn.baselines import Baseline
from spikegraph.nn.sight import Sight
from spikegraph.settings import BACKBONES
from spikegraph.training import fit


def trained(method: str, data: Data, seed: int, **settings: Any) -> Sight | Baseline:
    """`method` is a plain backbone such as "gcn", or "sight-" and a preset."""
    shape = data.num_features, len(class_names(data))
    model = Baseline(*shape, backbone=method, **settings) if method in BACKBONES else Sight(*shape, method.removeprefix("sight-"), **settings)
    fit(model, data, seed=seed, progress=False)
    return model


@torch.no_grad()
def logits_of(model: Sight | Baseline, data: Data, seed: int = 0) -> Tensor:
    graph = model._encode(data.x, data.edge_index, data.edge_weight)
    return model._logits(graph, seed) if isinstance(model, Sight) else model._logits(graph)


def calibrated(logits: Tensor, data: Data, method: str = "temperature", **options: Any) -> Tensor:
    calibrator = calibration.create(method, **options)
    calibrator.fit(logits, data.edge_index, data.val_mask, data.y[data.val_mask], data.train_mask)
    return calibrator.predict_proba(logits, data.edge_index)


def scores_on(mask: Tensor, probabilities: Tensor, data: Data) -> dict[str, float]:
    return metrics.summary(probabilities[mask], data.y[mask])
