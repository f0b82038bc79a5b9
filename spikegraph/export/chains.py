"""What can be exported: a chain of SightConv layers, such as a `Sight`'s."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import csr_matrix
from torch import Tensor, nn

from spikegraph.data.records import Graph
from spikegraph.errors import InputError
from spikegraph.nn.conv import SightConv
from spikegraph.nn.encoder import nonzero_entries
from spikegraph.nn.sight import Sight
from spikegraph_hardware import graph as arrays
from spikegraph_hardware.encoder import Encoder


def array(tensor: Tensor) -> NDArray:
    return (tensor.float() if tensor.is_floating_point() else tensor).detach().cpu().numpy()


def features_array(x: Tensor) -> NDArray | csr_matrix:
    if x.layout == torch.strided:
        return array(x.float())
    rows, columns, values = map(array, nonzero_entries(x))
    return csr_matrix((values, (rows, columns)), x.shape)


def as_arrays(graph: Graph) -> arrays.Graph:
    weights = np.ones(graph.edge_index.shape[1]) if graph.edge_weight is None else array(graph.edge_weight)
    ids = np.arange(graph.nodes) if graph.ids is None else array(graph.ids)
    return arrays.Graph(features_array(graph.x), array(graph.edge_index.long()), weights.astype(np.float64), ids)


class Chain(ABC):
    """Attributes:
    weighted: For each layer, whether it is given the edge weights.
    input_units: What a rate of 1 is to the first layer: one number, or [features, 1].
    classifier: With `hops`, the head, if it goes into the bundle.
    """

    convs: list[SightConv]
    weighted: list[bool]
    encoder: Encoder
    input_units: NDArray | float = 1.0
    classifier: nn.Linear | None = None
    hops = 0

    def __init__(self, module: nn.Module) -> None:
        for name, parameter in module.named_parameters():
            if not (nn.parameter.is_lazy(parameter) or parameter.isfinite().all()):
                raise InputError(f"The model's {name} is not finite, so it cannot be exported.")

    @abstractmethod
    def levels(self, graph: Graph) -> Iterator[Sequence[NDArray]]:
        """For each step, what each float layer emits."""

    def logits(self, graph: Graph) -> NDArray | None:
        return None

    def head(self, graph: Graph, rates: Sequence[NDArray]) -> Any:
        """What a head that is not in the bundle makes of these rates of each layer."""
        return None


class SightChain(Chain):
    def __init__(self, model: Sight, seed: int) -> None:
        super().__init__(model)
        if not model.settings.layers.spiking:
            raise InputError("This model was made with spiking=False, so it has no spikes to export, count or draw.")
        self.model, self.seed, inputs = model, seed, model.settings.inputs
        self.convs, self.weighted = model.layers, [True] * len(model.layers)
        self.classifier, self.hops = model.readout, model.settings.layers.readout_hops
        ranges = array(model.encoder.low).copy(), array(model.encoder.high).copy()
        self.encoder = Encoder(
            *ranges, inputs.encoding, inputs.steps, model.encoder.peak_rate, seed=int(seed), keyed_by=inputs.keyed_by
        )

    @torch.no_grad()
    def levels(self, graph: Graph) -> Iterator[Sequence[NDArray]]:
        simulated = self.model.simulate(self.model.encode(graph), self.seed)
        for chunk in simulated.engine.chunks(simulated.stack):
            yield from zip(*map(array, chunk.levels), strict=True)

    @torch.no_grad()
    def logits(self, graph: Graph) -> NDArray:
        return array(self.model.run_on(self.model.encode(graph), self.seed))
