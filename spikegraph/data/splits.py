"""Seeded, stratified splits."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch_geometric.data import Data

from spikegraph.data.checks import SPLITS

TRAIN_FRACTION, VAL_FRACTION = 0.6, 0.2  # of a user's own data


def stratified_parts(labels: Tensor, fractions: Sequence[float], seed: int) -> Tensor:
    """Each node's part: i with fractions[i] of each class, one more for the rest, and -1 where the label is negative.

    The parts are served in order, and each gets at least one node of a class while any is left.
    """
    generator = torch.Generator().manual_seed(seed)
    parts = torch.full_like(labels, -1)
    for label in labels[labels >= 0].unique():
        members = (labels == label).nonzero().flatten()
        waiting = members[torch.randperm(len(members), generator=generator)]
        for part, fraction in enumerate(fractions):
            size = max(1, round(fraction * len(members)))
            parts[waiting[:size]], waiting = part, waiting[size:]
        parts[waiting] = len(fractions)
    return parts


def add_split(data: Data, train: float, val: float, seed: int) -> Data:
    parts = stratified_parts(data.y, (train, val), seed)
    for part, name in enumerate(SPLITS):
        data[name] = parts == part
    return data
