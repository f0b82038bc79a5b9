"""What the fit loop needs from a learning rule."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

from torch import Tensor

# Up to this many training nodes weight decay is as set. Beyond, it falls as a prior's share of the evidence does.
FULL_DECAY_NODES = 150


class Learner(ABC):
    """One model on one graph. It is given no test label, and starts the model afresh."""

    groups: list[dict[str, Any]]  # the optimiser's parameter groups

    @abstractmethod
    def updates(self, seed: int) -> Iterator[None]:
        """One epoch. Writes every parameter's `grad`, then yields for the optimiser's step, once a batch."""

    @abstractmethod
    def validate(self, model: Any) -> Iterator[tuple[Tensor, Tensor]]:
        """Logits and labels of this rank's validation nodes, under a copy of the model with other weights."""


def parameter_group(parameters: list[Tensor], rate: float, decay: float, labels: int) -> dict[str, Any]:
    return {"params": parameters, "lr": rate, "weight_decay": decay * min(1, FULL_DECAY_NODES / labels)}
