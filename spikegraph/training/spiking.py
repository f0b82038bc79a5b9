"""How SIGHT starts and learns on one graph."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch_geometric.data import Data

from spikegraph.engines.hashing import derive_seed
from spikegraph.nn.conv import START_SPREAD
from spikegraph.nn.graph import EncodedGraph
from spikegraph.nn.sight import Sight
from spikegraph.training import ranks
from spikegraph.training.batches import Labelled, SampledBatches, WholeBatches
from spikegraph.training.bptt import backpropagate
from spikegraph.training.footprint import require_room_to_train
from spikegraph.training.learner import Learner, parameter_group
from spikegraph.training.local import local_update

INPUT_DECAY = 3  # the first layer holds most of the weights, and overfits first


class SightLearner(Learner):
    """The first layer learns as if its input were centred and had unit spread.

    One learning rate and one decay then suit twenty words a node and five hundred dense features alike.
    """

    def __init__(self, model: Sight, data: Data, train: Labelled, validation: Labelled, seed: int, engine: str) -> None:
        self.model, self.seed, self.engine = model, seed, engine
        require_room_to_train(model, data.x, data.edge_index.shape[-1])
        model.reset_parameters(torch.Generator().manual_seed(seed))
        self.batches = (SampledBatches if model.settings.batch_size else WholeBatches)(model, data, train, validation)
        _start_at_the_edge_of_firing(model, self.batches.start, seed, engine)
        self.centre = _mean_input(model, self.batches.start)
        ranks.copy_from_first([*model.parameters(), self.centre])

        first, *later = *(layer.weight for layer in model.layers), model.readout.weight
        spread = START_SPREAD * model.settings.threshold / first.detach().square().mean().sqrt().item()
        later += [layer.attention for layer in model.layers if layer.attention is not None]
        rate, decay, labels = model.settings.learning_rate, model.settings.weight_decay, len(train.nodes)
        self.groups = [
            parameter_group([first], rate / spread, decay * spread**2 * INPUT_DECAY, labels),
            parameter_group(later, rate, decay, labels),
            parameter_group([*(layer.bias for layer in model.layers), model.readout.bias], rate, 0, labels),
        ]

    def updates(self, seed: int) -> Iterator[None]:
        model, first = self.model, self.model.layers[0]
        for number, batch in enumerate(self.batches.training(seed)):
            if batch is not None:
                spike_seed = derive_seed(seed, number * ranks.count() + ranks.rank())
                if model.settings.backpropagates:
                    backpropagate(model, batch.graph, batch.labels, spike_seed, self.engine)
                else:
                    local_update(
                        model,
                        batch.graph,
                        model._activity(batch.graph, spike_seed, self.engine, dropout=True),
                        batch.labels,
                    )
            ranks.average_updates(list(model.parameters()), 0 if batch is None else len(batch.labels))
            # A step in the weights leaves the mean drive where it was. Only the bias moves that.
            assert first.weight.grad is not None and first.bias.grad is not None
            first.weight.grad.view(len(self.centre), -1, first.out_channels).addcmul_(
                self.centre[:, None, None], first.bias.grad, value=-1
            )
            before = self._mean_drive()
            yield
            first.bias.sub_(self._mean_drive() - before)

    def _mean_drive(self) -> Tensor:
        first = self.model.layers[0]
        return (self.centre @ first.weight).view(-1, first.out_channels).sum(0)

    def validate(self, model: Sight) -> Iterator[tuple[Tensor, Tensor]]:
        return (
            (model._logits(batch.graph, self.seed, self.engine), batch.labels) for batch in self.batches.validation()
        )


def _mean_input(model: Sight, graph: EncodedGraph) -> Tensor:
    """Each feature's rate as the first layer's neurons receive it, averaged over the nodes."""
    adjacency = graph.adjacencies[0]
    reach = adjacency.t() @ adjacency.values.new_ones(adjacency.pattern.height, 1)
    total = adjacency.pattern.height if model.settings.backbone == "gcn" else reach.sum()  # the others take means
    return (graph.rates.t() @ reach).flatten() / total


def _start_at_the_edge_of_firing(model: Sight, graph: EncodedGraph, seed: int, engine: str) -> None:
    for depth, layer in enumerate(model.layers):
        layer._scale_to(model._activity(graph, seed, engine, depth=depth).top, graph.adjacencies[depth])
