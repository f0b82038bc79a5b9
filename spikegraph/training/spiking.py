"""How SIGHT starts and learns on one graph."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch_geometric.data import Data

from spikegraph import engines
from spikegraph.nn.conv import START_SPREAD
from spikegraph.nn.graph import EncodedGraph
from spikegraph.nn.sight import Sight
from spikegraph.nn.simulation import Simulation
from spikegraph.training.learner import Learner, parameter_group
from spikegraph.training.local import local_update
import os
CENTRE = 0
INPUT_DECAY = float(os.environ.get("ID", 3))


class SightLearner(Learner):
    """Simulates only the nodes that the labelled ones can hear from, which changes no spike."""

    def __init__(
        self, model: Sight, data: Data, train: Tensor, labels: Tensor, validation: Tensor, seed: int, engine: str
    ) -> None:
        self.model, self.labels, self.seed, self.engine = model, labels, seed, engine
        model.reset_parameters(torch.Generator().manual_seed(seed))
        model.encoder.fit(data.x)
        graph = model._encode(data.x, data.edge_index, data.edge_weight)
        self.train, self.validation = graph.around(train), graph.around(validation)
        _start_at_the_edge_of_firing(model, self.train, seed, engine)

        # The first layer learns as if its input had unit spread, so that one learning rate and one decay suit
        # twenty words a node and five hundred dense features alike.
        first, *later = (layer.weight for layer in (*model.layers, model.readout))
        spread = START_SPREAD * model.settings.threshold / first.detach().square().mean().sqrt().item()
        later += [layer.attention for layer in model.layers if layer.attention is not None]
        rate, decay = model.settings.learning_rate, model.settings.weight_decay
        self.groups = [
            parameter_group([first], rate / spread, decay * spread**2 * INPUT_DECAY, len(labels)),
            parameter_group(later, rate, decay, len(labels)),
            parameter_group([layer.bias for layer in (*model.layers, model.readout)], rate, 0, len(labels)),
        ]

    def updates(self, seed: int) -> Iterator[None]:
        activity = self.model._simulate(self.train, seed, self.engine, dropout=True).activity()
        local_update(self.model, self.train, activity, self.labels)
        if not CENTRE:
            yield
            return
        first = self.model.layers[0]
        if not hasattr(self, "mean"):
            adj = self.train.adjacencies[0]
            self.mean = (self.train.rates.t() @ (adj.t() @ torch.ones(adj.pattern.height, 1)))[:, 0] / adj.pattern.height
        first.weight.grad -= self.mean[:, None] * first.bias.grad
        before = self.mean @ first.weight
        yield
        first.bias -= self.mean @ first.weight - before

    def validation_logits(self, model: Sight) -> Tensor:
        return model._logits(self.validation, self.seed, self.engine)


@torch.no_grad()
def _start_at_the_edge_of_firing(model: Sight, graph: EncodedGraph, seed: int, engine: str) -> None:
    chosen = engines.select(engine, graph.nodes.device)
    for depth, layer in enumerate(model.layers):
        below = Simulation(model.layers[:depth], graph, model.settings.steps, seed, chosen).activity()
        layer._scale_to(below.top, graph.adjacencies[depth])
