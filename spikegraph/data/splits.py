"""Seeded, stratified splits."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor
from torch_geometric.data import Data

from spikegraph.data.checks import SPLITS
from spikegraph.support.errors import InputError

TRAIN_FRACTION, VAL_FRACTION = 0.6, 0.2  # of a user's own data
TRAIN_OF_KNOWN = 0.75  # where the test nodes are settled already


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


def stratified_by_id(labels: Tensor, ids: list[str], seed: int, chosen: Tensor, fractions: Sequence[float]) -> Tensor:
    """`stratified_parts` of the chosen rows, whatever their order."""
    by_id = torch.tensor(sorted(range(len(labels)), key=ids.__getitem__))
    return stratified_parts(labels.where(chosen, -1)[by_id], fractions, seed)[by_id.argsort()]


def with_validation(parts: Tensor, labels: Tensor, ids: list[str], seed: int, notes: list[str]) -> Tensor:
    if (parts == 1).any():
        return parts
    notes.append("The split has no validation nodes, so a quarter of its training nodes serve.")
    return stratified_by_id(labels, ids, seed, parts == 0, (TRAIN_OF_KNOWN,)).where(parts == 0, parts)


def split_set(given: Tensor, labels: Tensor, ids: list[str], seed: int) -> Tensor:
    """Each graph's part. A split that was given is kept, and what it lacks is drawn from the labelled rows."""
    stratified, parts = partial(stratified_by_id, labels, ids, seed), given.where(labels >= 0, -1)
    if (given < 0).all():
        parts = stratified(labels >= 0, (TRAIN_FRACTION, VAL_FRACTION))
    if not (parts == 0).any():
        parts = parts.where((parts >= 0) | (labels < 0), 0)
    if not (parts == 1).any():
        parts = stratified(parts == 0, (1 - VAL_FRACTION,)).where(parts == 0, parts)
    if not ((parts == 0).any() and (parts == 1).any()):
        raise InputError("The split leaves none to train or validate on. Label more of each class, or give a `split`.")
    return parts


def add_split(data: Data, train: float, val: float, seed: int) -> Data:
    parts = stratified_parts(data.y, (train, val), seed)
    for part, name in enumerate(SPLITS):
        data[name] = parts == part
    return data
