"""What the fit loop needs from a learning rule."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from spikegraph.nn.model import Model
from spikegraph.tasks.base import Batch, Task

# Up to this many training rows weight decay is as set. Beyond it falls, at a `decay_falloff` of 1 as a prior does.
FULL_DECAY_ROWS = 150


class Learner(ABC):
    """One model on one task. It reads no test label, and starts the model afresh."""

    groups: list[dict[str, Any]]  # the optimiser's parameter groups
    average_over = 10  # the updates that the running average of the weights spans

    def __init__(self, model: Model, task: Task, seed: int, engine: str) -> None:
        self.model, self.task, self.seed, self.engine = model, task, seed, engine
        self.batches = task.batches(model)

    @abstractmethod
    def updates(self, seed: int) -> Iterator[None]:
        """One epoch. Writes every parameter's `grad`, then yields for the optimiser's step, once a batch."""

    def after_step(self) -> None:  # noqa: B027
        """Runs between the optimiser's step and the average."""

    def loss(self, batch: Batch, embedding: Tensor) -> Tensor:
        logits = self.task.head(self.model, embedding, batch)
        return self.task.loss(logits, batch.targets, self.model.settings.learning.label_smoothing)

    def validate(self, model: Model) -> Tensor:
        """Over this rank's validation rows, under a copy of the model: how many are right, their loss, their number."""
        totals = torch.zeros(3, device=model.device)
        for batch in self.batches.validation():
            logits = self.task.head(model, model.embed(batch.graph, self.seed, self.engine), batch)
            right, loss = (logits.argmax(1) == batch.targets).sum(), self.task.loss(logits, batch.targets)
            totals += torch.stack([right, loss * len(logits), loss.new_full((), len(logits))])
        return totals

    def group(self, parameters: Sequence[Tensor], rate: float = 1.0, decay: float = 1.0) -> dict[str, Any]:
        """With these multiples of the learning rate and the weight decay."""
        learning, rows = self.model.settings.learning, len(self.task.split("train").rows)
        decay *= learning.weight_decay * min(1, FULL_DECAY_ROWS / rows) ** learning.decay_falloff
        return {"params": parameters, "lr": rate * learning.learning_rate, "weight_decay": decay}
