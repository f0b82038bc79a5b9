"""The spiking pass through a stack of layers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from spikegraph.engines.base import Chunk, Engine, Layer, Stack
from spikegraph.engines.hashing import derive_seed
from spikegraph.engines.matrices import Full, Matrix
from spikegraph.nn.conv import SightConv
from spikegraph.nn.graph import EncodedGraph
from spikegraph.settings import Settings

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

    @property
    def _stack(self) -> Stack:
        pattern = self.graph.rates.pattern
        return Stack(pattern, self.keys, self.rates, self.stratified, self.steps, self.layers, self.kept)

    def input_chunks(self) -> Iterator[Tensor]:
        return self.engine.input_chunks(self._stack)

    def chunks(self) -> Iterator[Chunk]:
        return self.engine.chunks(self._stack)

    def activity(self) -> Activity:
        totals = self.engine.count(self._stack)
        inputs, *rates = (total.mul_(scale / self.steps) for total, scale in zip(totals, self.scales, strict=True))
        gains: list[Tensor | float] = [kept / (1 - self.dropout.hidden) for kept in self.kept]
        return Activity(self.graph.rates.with_values(inputs), rates, gains or [1.0] * len(rates))
