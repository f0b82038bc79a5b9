"""Everything that one epoch hands to the next: Adam, a running average of the weights, and the best so far."""

import math
from copy import deepcopy
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from spikegraph.engines.hashing import derive_seed
from spikegraph.errors import DivergenceError
from spikegraph.training import ranks
from spikegraph.training.learner import Learner

AVERAGE_OVER = 10  # updates


@dataclass
class History:
    """How a fit went.

    Attributes:
        epochs: How many ran.
        updates: How many steps the optimiser took: one an epoch, or one a batch.
        best_epoch: The one whose weights were kept.
        validation: For each check, its `epoch`, `accuracy` and `nll`.
    """

    epochs: int = 0
    updates: int = 0
    best_epoch: int = 0
    validation: list[dict[str, float]] = field(default_factory=list)


class State:
    def __init__(self, model: nn.Module, learner: Learner) -> None:
        self.model, self.learner, self.history = model, learner, History()
        self.averaged, self.best = deepcopy(model), deepcopy(model)
        self.optimiser = torch.optim.Adam(learner.groups, fused=True)

    def run_epoch(self, seed: int) -> None:
        self.history.epochs += 1
        for _ in self.learner.updates(derive_seed(seed, self.history.epochs)):
            self.optimiser.step()
            self.history.updates += 1
            for mean, latest in zip(self.averaged.parameters(), self.model.parameters(), strict=True):
                mean.lerp_(latest, 1 / min(self.history.updates, AVERAGE_OVER))

    def validate(self) -> float:
        totals = next(self.model.parameters()).new_zeros(3)
        for logits, labels in self.learner.validate(self.averaged):
            losses = cross_entropy(logits, labels, reduction="none")
            totals += torch.stack([logits.argmax(1) == labels, losses, torch.ones_like(losses)]).sum(1)
        correct, loss, nodes = ranks.add_up(totals).tolist()
        if not math.isfinite(loss):
            raise DivergenceError(f"Training diverged at epoch {self.history.epochs}. Lower learning_rate.")
        check = {"epoch": self.history.epochs, "accuracy": correct / nodes, "nll": loss / nodes}
        if all(check["nll"] < earlier["nll"] for earlier in self.history.validation):
            self.history.best_epoch = self.history.epochs
            self.best.load_state_dict(self.averaged.state_dict())
        self.history.validation.append(check)
        return check["accuracy"]

    def _copies(self) -> nn.Module:
        return nn.ModuleDict({"model": self.model, "averaged": self.averaged, "best": self.best})

    def tensors(self) -> dict[str, Tensor]:
        moments = self.optimiser.state_dict()["state"]
        flat = {f"adam.{number}.{name}": value for number, kept in moments.items() for name, value in kept.items()}
        return self._copies().state_dict() | flat

    def restore(self, tensors: dict[str, Tensor], history: History) -> None:
        self.history = history
        self._copies().load_state_dict({name: value for name, value in tensors.items() if not name.startswith("adam.")})
        moments: dict[int, dict[str, Tensor]] = {}
        for key in (key for key in tensors if key.startswith("adam.")):
            _, number, name = key.split(".")
            moments.setdefault(int(number), {})[name] = tensors[key]
        self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": moments})
