"""Seeded, stratified splits."""

import torch
from torch import Tensor
from torch_geometric.data import Data

from spikegraph.data.checks import SPLITS


def stratified_parts(labels: Tensor, train: float, val: float, seed: int) -> Tensor:
    """0 (train), 1 (validation) or 2 (test) for each node, and -1 where the label is negative.

    Every class gets a training node; a class of two gets a validation node too.
    """
    generator = torch.Generator().manual_seed(seed)
    parts = torch.full_like(labels, -1)
    for label in labels[labels >= 0].unique():
        members = (labels == label).nonzero().flatten()
        members = members[torch.randperm(len(members), generator=generator)]
        training = max(1, round(train * len(members)))
        validating = max(1, round(val * len(members)))
        parts[members] = 2
        parts[members[:training]] = 0
        parts[members[training : training + validating]] = 1
    return parts


def add_split(data: Data, train: float, val: float, seed: int) -> Data:
    parts = stratified_parts(data.y, train, val, seed)
    for part, name in enumerate(SPLITS):
        data[name] = parts == part
    return data
