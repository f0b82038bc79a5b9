"""The spiking pass through a stack of layers, a few steps at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from spikegraph.engines.base import Engine, Layer, as_inputs
from spikegraph.engines.hashing import derive_seed
from spikegraph.engines.matrices import Full, Matrix
from spikegraph.nn.conv import SightConv
from spikegraph.nn.graph import EncodedGraph
from spikegraph.settings import Settings

# Steps are independent, so they run in chunks of about this many spikes, and memory does not grow with T.
CHUNK_SPIKES = 2**24
_DROPOUT_STEP = range(2**31 - 1, 2**31)  # a counter that no real step uses


@dataclass(frozen=True)
class Dropout:
    """Shares of inputs and of neurons that stay silent for a whole pass. The rest count for more."""

    inputs: float = 0.0
    hidden: float = 0.0


NO_DROPOUT = Dropout()


def kept_inputs(engine: Engine, keys: Tensor, dropped: float) -> Tensor:
    return engine.draw(keys, 1 - dropped, _DROPOUT_STEP)[0]


def kept_neurons(engine: Engine, shape: Sequence[int], device: torch.device, seed: int, dropped: float) -> Tensor:
    keys = engine.keys(Full(*shape), torch.arange(shape[0], device=device), seed)
    return kept_inputs(engine, keys, dropped).view(*shape)


@dataclass(frozen=True)
class Chunk:
    fired: Tensor  # the input spikes, [steps, entries] as uint8
    levels: list[Tensor]  # for each layer, [steps, nodes, width] as uint8


@dataclass(frozen=True)
class Activity:
    """Mean rates over all steps: all that the readout and the learning rule need."""

    inputs: Matrix
    rates: list[Tensor]  # for each layer, [nodes, width]
    gains: list[Tensor | float]  # what dropout multiplied each layer's rates by

    @property
    def top(self) -> Matrix | Tensor:
        """The input of a layer above these."""
        return self.rates[-1] if self.rates else self.inputs


class Simulation:
    @torch.no_grad()
    def __init__(
        self,
        layers: Sequence[SightConv],
        graph: EncodedGraph,
        settings: Settings,
        seed: int,
        engine: Engine,
        dropout: Dropout = NO_DROPOUT,
    ) -> None:
        self.graph, self.steps, self.engine, self.dropout = graph, settings.steps, engine, dropout
        self.stratified = settings.stratified
        self.keys = engine.keys(graph.rates.pattern, graph.nodes, seed)
        self.rates = graph.rates.values.detach()
        if dropout.inputs:
            self.rates = self.rates * kept_inputs(engine, self.keys, dropout.inputs)
        # scales[0] turns input spikes into rates, and scales[i + 1] the levels of layer i.
        self.scales = [1 / (1 - dropout.inputs)]
        self.layers: list[Layer] = []
        self.kept: list[Tensor] = []
        for conv, adjacency in zip(layers, graph.adjacencies, strict=False):
            # Attention needs the mean rates of the layers bound so far, which costs a pass through them.
            scores = None if conv.attention is None else conv._scores(self.activity().top)
            self.layers.append(conv._bind(adjacency, self.scales[-1], scores))
            self.scales.append(1 / (conv.populations.top_level * (1 - dropout.hidden)))
            if dropout.hidden:
                layer_seed = derive_seed(seed, len(self.layers))
                self.kept.append(
                    kept_neurons(engine, self.layers[-1].shape, self.keys.device, layer_seed, dropout.hidden)
                )

    def input_chunks(self) -> Iterator[Tensor]:
        # A hub can have far more sources than the layer has targets, and each source sends a message.
        widest = max([1, len(self.keys), *(layer.paths.pattern.width * layer.group for layer in self.layers)])
        size = max(1, CHUNK_SPIKES // widest)
        for start in range(0, self.steps, size):
            yield self.engine.draw(self.keys, self.rates, range(start, min(start + size, self.steps)), self.stratified)

    @torch.no_grad()
    def chunks(self) -> Iterator[Chunk]:
        for fired in self.input_chunks():
            chunk, inputs = Chunk(fired, []), as_inputs(self.graph.rates.pattern, fired)
            for depth, layer in enumerate(self.layers):
                inputs = self.engine.run(layer, inputs)
                chunk.levels.append(inputs.mul_(self.kept[depth]) if self.kept else inputs)
            yield chunk

    def activity(self) -> Activity:
        totals = [self.rates.new_zeros(shape) for shape in (self.rates.shape, *(each.shape for each in self.layers))]
        for chunk in self.chunks():
            for total, levels in zip(totals, (chunk.fired, *chunk.levels), strict=True):
                self.engine.add_steps(total, levels)
        inputs, *rates = (total.mul_(scale / self.steps) for total, scale in zip(totals, self.scales, strict=True))
        gains: list[Tensor | float] = [kept / (1 - self.dropout.hidden) for kept in self.kept]
        return Activity(self.graph.rates.with_values(inputs), rates, gains or [1.0] * len(rates))
