"""How a non-spiking baseline learns: by backpropagation."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch_geometric.data import Data

from spikegraph.nn.baselines import Baseline
from spikegraph.training.learner import Learner, parameter_group


class BaselineLearner(Learner):
    def __init__(self, model: Baseline, data: Data, train: Tensor, labels: Tensor, validation: Tensor, seed: int) -> None:
        self.model, self.labels = model, labels
        with torch.random.fork_rng():
            torch.manual_seed(seed)
            model.reset_parameters()
        model.encoder.fit(data.x)
        graph = model._encode(data.x, data.edge_index, data.edge_weight)
        self.train, self.validation = graph.around(train), graph.around(validation)
        rate, decay = model.settings.learning_rate, model.settings.weight_decay
        self.groups = [
            parameter_group([each for each in model.parameters() if each.dim() > 1], rate, decay, len(labels)),
            parameter_group([each for each in model.parameters() if each.dim() == 1], rate, 0, len(labels)),
        ]

    def updates(self, seed: int) -> Iterator[None]:
        self.model.zero_grad()
        with torch.enable_grad():
            logits = self.model._logits(self.train, torch.Generator(self.labels.device).manual_seed(seed))
            cross_entropy(logits, self.labels, label_smoothing=self.model.settings.label_smoothing).backward()
        yield

    def validation_logits(self, model: Baseline) -> Tensor:
        return model._logits(self.validation)
