"""How a non-spiking baseline learns: by backpropagation, in one process."""

from collections.abc import Iterator
from typing import Any

import torch

from spikegraph.nn.baselines import Baseline
from spikegraph.tasks import Task
from spikegraph.training.learner import Learner


class BaselineLearner(Learner):
    model: Baseline

    def __init__(self, model: Any, task: Task, seed: int, engine: str) -> None:
        super().__init__(model, task, seed, engine)
        with torch.random.fork_rng():
            torch.manual_seed(seed)
            for layer in (
                *model.convs,
                *(each for each in model.readout.modules() if isinstance(each, torch.nn.Linear)),
            ):
                layer.reset_parameters()
        model.fit_inputs(self.batches.start.rates.take_rows(self.batches.start.own_rows()[0]))
        self.groups = [
            self.group([each for each in model.parameters() if each.dim() > 1]),
            self.group([each for each in model.parameters() if each.dim() == 1], decay=0),
        ]

    def updates(self, seed: int) -> Iterator[None]:
        dropout = torch.Generator(self.model.device).manual_seed(seed)
        for batch in filter(None, self.batches.training(seed)):
            self.model.zero_grad()
            with torch.enable_grad():
                self.loss(batch, self.model.run(batch.graph, dropout)).backward()
            yield
