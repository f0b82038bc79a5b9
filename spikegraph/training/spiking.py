"""How SIGHT starts and learns."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from spikegraph import ranks
from spikegraph.nn.conv import START_DRIVE
from spikegraph.nn.graph import EncodedGraph
from spikegraph.nn.sight import Sight
from spikegraph.tasks import Task
from spikegraph.training.footprint import require_room_to_train
from spikegraph.training.learner import Learner
from spikegraph.training.rules import backpropagate, local_update
from spikegraph_hardware.hashing import derive_seed

START_SPREAD = 0.05  # of a neuron's drive over the nodes, in units of `CellSpec.unit`


def start_at_the_edge_of_firing(model: Sight, graph: EncodedGraph, wanted: float, seed: int, engine: str) -> None:
    """A deep network is otherwise silent. Each neuron's drive gets the `wanted` spread."""
    for depth, layer in enumerate(model.layers):
        below = model.embed(replace(graph, adjacencies=graph.adjacencies[:depth]), seed, engine)
        summed = layer.propagate(below @ layer.weight, graph.adjacencies[depth]) - layer.bias
        spread, mean = torch.std_mean(summed, dim=0, correction=0)
        # A neuron whose drive is the same at every node has no spread to scale by.
        gain = torch.where(spread > 1e-3 * mean.abs() + 1e-8, wanted * layer.populations.pair.unit / spread, 1.0)
        layer.weight.view(-1, layer.out_channels).mul_(gain)
        layer.bias.copy_(START_DRIVE * layer.populations.pair.unit - gain * mean)


class SightLearner(Learner):
    """The first layer learns as if its input were centred and had unit spread.

    One learning rate and one decay then suit twenty words a node and five hundred dense features alike.
    """

    model: Sight
    _latest_drive: Tensor | None = None

    def __init__(self, model: Any, task: Task, seed: int, engine: str) -> None:
        require_room_to_train(model, task.members[0])
        super().__init__(model, task, seed, engine)
        model.reset_parameters(torch.Generator().manual_seed(seed))
        start_at_the_edge_of_firing(model, self.batches.start, START_SPREAD, seed, engine)
        self.centre = self._mean_input(self.batches.start)
        ranks.copy_from_first([*model.parameters(), self.centre])

        first, *later, readout = (each for each in model.parameters() if each.dim() > 1)
        spread = START_SPREAD * model.settings.neurons.threshold / first.square().mean().sqrt().item()
        # A gain makes the first layer's weights cheap and the classifier's dear, so the drives span more levels.
        gain = model.settings.learning.drive_gain
        self.groups = [
            self.group([first], gain / spread, (spread / gain) ** 2 * model.settings.learning.input_decay),
            self.group(later),
            self.group([readout], 1 / gain, gain**2),
            self.group([each for each in model.parameters() if each.dim() == 1], decay=0),
        ]

    def _mean_input(self, graph: EncodedGraph) -> Tensor:
        """Each feature's rate as the first layer's neurons receive it, averaged over the nodes."""
        adjacency = graph.adjacencies[0]
        reach = adjacency.t() @ adjacency.values.new_ones(adjacency.pattern.height, 1)
        total = reach.sum() if self.model.layers[0].aggregation.averages else adjacency.pattern.height
        return (graph.rates.t() @ reach).flatten() / total

    def updates(self, seed: int) -> Iterator[None]:
        model, first = self.model, self.model.layers[0]
        parameters = list(model.parameters())
        rule = backpropagate if model.settings.backpropagates else local_update
        for number, batch in enumerate(self.batches.training(seed)):
            for parameter in parameters:
                parameter.grad = None
            if batch is not None:
                spike_seed = derive_seed(seed, number * ranks.count() + ranks.rank())
                simulated = model.simulate(batch.graph, spike_seed, self.engine, dropout=True)
                rule(simulated, partial(self.loss, batch), model.settings.learning.rate_penalty)
                del simulated  # and its rates, before validation needs the room
            ranks.average_updates(parameters, 0 if batch is None else len(batch.targets))
            # A step in the weights leaves the mean drive where it was. Only the bias moves that.
            assert first.weight.grad is not None and first.bias.grad is not None
            by_feature = first.weight.grad.view(len(self.centre), -1, first.out_channels)
            by_feature.addcmul_(self.centre[:, None, None], first.bias.grad, value=-1)
            before = self._mean_drive() if self._latest_drive is None else self._latest_drive
            yield
            self._latest_drive = self._mean_drive()
            first.bias.sub_(self._latest_drive - before)

    def _mean_drive(self) -> Tensor:
        first = self.model.layers[0]
        return (self.centre[None] @ first.weight).view(-1, first.out_channels).sum(0)
