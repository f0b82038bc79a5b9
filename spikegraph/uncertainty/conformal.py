"""Split conformal prediction sets."""

import math

import torch
from torch import Tensor
from torch_geometric.data import Data

from spikegraph.errors import InputError

_FEWEST, _MOST = 9, 1000  # nine nodes are the fewest that can promise 90%


def hold_out(data: Data, seed: int) -> None:
    """Move a third of the validation nodes to `conformal_mask`, unless the graph has such nodes or is too small."""
    validation = data.val_mask.nonzero().flatten()
    if "conformal_mask" in data:
        data.conformal_mask = data.conformal_mask & ~(data.train_mask | data.val_mask | data.test_mask)
    elif len(validation) >= 2 * _FEWEST:
        order = torch.randperm(len(validation), generator=torch.Generator().manual_seed(seed))
        held = validation[order[: min(_MOST, max(_FEWEST, len(validation) // 3))]]
        data.conformal_mask = torch.zeros_like(data.val_mask).index_fill_(0, held, True)
        data.val_mask = data.val_mask & ~data.conformal_mask


def threshold(probabilities: Tensor, labels: Tensor, coverage: float) -> float:
    """A set holds each class with at least this probability. The nodes given must be new to model and calibrator."""
    if not 0 < coverage < 1:
        raise InputError(f"The coverage must be between 0 and 1, as in 0.9, not {coverage!r}.")
    rank = math.ceil(round((len(labels) + 1) * coverage, 9))
    if rank > len(labels):
        raise InputError(
            f"A coverage of {coverage:g} needs {math.ceil(round(coverage / (1 - coverage), 9))} held-out nodes, "
            f"and there are {len(labels)}. Ask for less, or train with more labelled nodes."
        )
    return probabilities.gather(1, labels[:, None]).flatten().sort(descending=True).values[max(rank, 1) - 1].item()
