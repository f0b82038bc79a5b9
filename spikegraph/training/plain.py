"""How a non-spiking baseline learns: by backpropagation, in one process, on the whole graph."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch_geometric.data import Data

from spikegraph.nn.baselines import Baseline
from spikegraph.nn.encoder import familiar_features
from spikegraph.nn.graph import tensors_on
from spikegraph.training.batches import Batch, Labelled
from spikegraph.training.learner import Learner, parameter_group


class BaselineLearner(Learner):
    def __init__(self, model: Baseline, data: Data, train: Labelled, validation: Labelled, seed: int) -> None:
        self.model, device = model, model.encoder.low.device
        with torch.random.fork_rng():
            torch.manual_seed(seed)
            model.reset_parameters()
        model.encoder.fit(familiar_features(data).to(device))
        graph = model._encode(*tensors_on(device, data))
        model._fit_inputs(graph.rates.take_rows(train.nodes.to(device)))
        self.train, self.validation = (
            Batch(graph.around(part.nodes.to(device)), part.labels.to(device)) for part in (train, validation)
        )
        rate, decay = model.settings.learning_rate, model.settings.weight_decay
        self.groups = [
            parameter_group([each for each in model.parameters() if each.dim() > 1], rate, decay, len(train.nodes)),
            parameter_group([each for each in model.parameters() if each.dim() == 1], rate, 0, len(train.nodes)),
        ]

    def updates(self, seed: int) -> Iterator[None]:
        self.model.zero_grad()
        with torch.enable_grad():
            logits = self.model._logits(self.train.graph, torch.Generator(self.train.labels.device).manual_seed(seed))
            cross_entropy(logits, self.train.labels, label_smoothing=self.model.settings.label_smoothing).backward()
        yield

    def validate(self, model: Baseline) -> Iterator[tuple[Tensor, Tensor]]:
        yield model._logits(self.validation.graph), self.validation.labels
