"""The spiking pass through a stack of layers, a few steps at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from spikegraph.engines.base import Engine, InputSpikes
from spikegraph.engines.hashing import derive_seed
from spikegraph.engines.sparse import SparseMatrix
from spikegraph.nn.conv import SightConv
from spikegraph.nn.graph import EncodedGraph

# Steps are independent, so they run in chunks of about this many spikes, and memory does not grow with T.
CHUNK_SPIKES = 2**24
_DROPOUT_STEP = range(2**31 - 1, 2**31)  # a counter that no real step uses


@dataclass(frozen=True)
class Dropout:
    """Shares of inputs and of neurons that stay silent for a whole pass. The rest count for more."""

    inputs: float = 0.0
    hidden: float = 0.0


@dataclass(frozen=True)
class Chunk:
    inputs: InputSpikes
    levels: list[Tensor]  # for each layer, [steps, nodes, width] as uint8


@dataclass(frozen=True)
class Activity:
    """Mean rates over all steps: all that the readout and the learning rule need."""

    inputs: SparseMatrix
    rates: list[Tensor]  # for each layer, [nodes, width]
    gains: list[Tensor | float]  # what dropout multiplied each layer's rates by


class Simulation:
    def __init__(
        self,
        layers: Sequence[SightConv],
        graph: EncodedGraph,
        steps: int,
        seed: int,
        engine: Engine,
        dropout: Dropout = Dropout(),  # noqa: B008 (it is immutable)
    ) -> None:
        self.graph, self.steps, self.engine, self.dropout = graph, steps, engine, dropout
        self.keys = engine.keys(graph.rates.pattern, graph.nodes, seed)
        self.rates = graph.rates.values.detach()
        if dropout.inputs:
            self.rates = self.rates * self._keep(self.keys, dropout.inputs)
        # scales[0] turns input spikes into rates, and scales[i + 1] the levels of layer i.
        self.scales = [1 / (1 - dropout.inputs)]
        self.scales += [1 / (layer.populations.top_level * (1 - dropout.hidden)) for layer in layers]
        self.layers = [
            layer._bind(adjacency, scale)
            for layer, adjacency, scale in zip(layers, graph.adjacencies, self.scales, strict=False)
        ]
        self.shapes = [(layer.adjacency.pattern.height, len(layer.bias)) for layer in self.layers]
        self.kept: list[Tensor] = []
        if dropout.hidden:
            for depth, (nodes, width) in enumerate(self.shapes):
                counters = torch.arange(nodes * width, device=self.keys.device) + (derive_seed(seed, depth + 1) >> 1)
                self.kept.append(self._keep(counters.to(self.keys.dtype), dropout.hidden).view(nodes, width))

    def _keep(self, keys: Tensor, share: float) -> Tensor:
        chance = torch.full(keys.shape, 1 - share, dtype=torch.float32, device=keys.device)
        return self.engine.draw(keys, chance, _DROPOUT_STEP)[0]

    def input_chunks(self) -> Iterator[InputSpikes]:
        widest = max(1, len(self.keys), *(nodes * width for nodes, width in self.shapes))
        size = max(1, CHUNK_SPIKES // widest)
        for start in range(0, self.steps, size):
            fired = self.engine.draw(self.keys, self.rates, range(start, min(start + size, self.steps)))
            yield InputSpikes(self.graph.rates.pattern, fired)

    @torch.no_grad()
    def chunks(self) -> Iterator[Chunk]:
        for inputs in self.input_chunks():
            chunk = Chunk(inputs, [])
            for depth, layer in enumerate(self.layers):
                levels = self.engine.run(layer, chunk.levels[-1] if depth else chunk.inputs)
                chunk.levels.append(levels.mul_(self.kept[depth]) if self.kept else levels)
            yield chunk

    def activity(self) -> Activity:
        totals = [self.rates.new_zeros(shape) for shape in (self.rates.shape, *self.shapes)]
        for chunk in self.chunks():
            for total, levels in zip(totals, (chunk.inputs.fired, *chunk.levels), strict=True):
                self.engine.add_steps(total, levels)
        inputs, *rates = (total.mul_(scale / self.steps) for total, scale in zip(totals, self.scales, strict=True))
        gains: list[Tensor | float] = [kept / (1 - self.dropout.hidden) for kept in self.kept]
        return Activity(self.graph.rates.with_values(inputs), rates, gains or [1.0] * len(rates))
