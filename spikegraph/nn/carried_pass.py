"""A pass through carried layers. It works a few steps at a time, so its memory does not grow with their number."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from spikegraph.engines.base import Engine
from spikegraph.engines.carried import CarriedLayer, Trains
from spikegraph.engines.threads import spans
from spikegraph.nn.conv import SightConv
from spikegraph.nn.heads import EncodedSet
from spikegraph_hardware.binning import Timing
from spikegraph_hardware.encoder import TOP_GRADE

CHUNK_STEPS = 25


class Chunk(NamedTuple):
    start: int
    stop: int
    inputs: Tensor  # [nodes, steps, features], as rates
    trains: list[Trains]  # for each layer
    running: Tensor  # [steps, nodes, 1]: whether the node's recording still goes on


class Eligibility:
    """A layer's traces, with their slope against the decays. That is carried forwards, so no past step is kept."""

    def __init__(self, layer: CarriedLayer, nodes: int) -> None:
        self.layer, self.traces = layer, layer.at_rest(nodes).traces
        self.slopes = torch.zeros_like(self.traces)

    def over(self, gathered: Tensor, decays: Tensor) -> Tensor:
        """The traces at the next steps, [steps, nodes, traces, channels], differentiable in `decays`."""
        kept, traces, slopes = decays.detach()[:, None], [], []
        for step in gathered[:, :, None].unbind(1):
            if decays.requires_grad:
                self.slopes = torch.addcmul(self.traces - step, kept, self.slopes)
                slopes.append(self.slopes)
            self.traces = torch.lerp(step, self.traces, kept)
            traces.append(self.traces)
        found = torch.stack(traces)
        return found + (decays[:, None] - kept) * torch.stack(slopes) if slopes else found


@dataclass
class CarriedPass:
    convs: Sequence[SightConv]
    graphs: EncodedSet
    timing: Timing
    engine: Engine

    def chunks(self) -> Iterator[Chunk]:
        """The spikes have snnTorch's gradient, if it is enabled and the engine steps snnTorch's neurons."""
        nodes, adjacency = len(self.graphs.ids), self.graphs.adjacencies[0]
        grades = self.graphs.rates.values.view(nodes, -1, len(self.convs[0].weight))
        lengths = self.graphs.steps.sum(1)[self.graphs.members()]
        layers = [conv.carried() for conv in self.convs]
        states = [layer.at_rest(nodes) for layer in layers]
        for start, stop in spans(grades.shape[1], CHUNK_STEPS):
            running = torch.arange(start, stop, device=lengths.device)[:, None, None] < lengths[:, None]
            chunk = Chunk(start, stop, grades[:, start:stop].float().div_(TOP_GRADE), [], running)
            for depth, (conv, layer) in enumerate(zip(self.convs, layers, strict=True)):
                below = chunk.trains[-1].prediction.transpose(0, 1).float() if depth else chunk.inputs
                trains, states[depth] = self.engine.carry(layer, conv.gather(below, adjacency), states[depth])
                chunk.trains.append(trains if running.all() else Trains(*(each * running for each in trains)))
            yield chunk

    def _no_counts(self) -> Tensor:
        return self.convs[-1].bias.new_zeros(self.timing.windows, len(self.graphs.ids), self.convs[-1].out_channels)

    @torch.no_grad()
    def counts(self) -> Tensor:
        """The last layer's spikes in each window, [windows, nodes, width]."""
        counts = self._no_counts()
        for chunk in self.chunks():
            for window, steps in self.timing.spans(chunk.start, chunk.stop):
                self.engine.add_steps(counts[window], chunk.trains[-1].prediction[steps])
        return counts

    def by_window(self, chunk: Chunk, spikes: Tensor) -> Tensor:
        """A chunk's part of `counts`, differentiable in its `spikes`."""
        windows = [self.timing.window_of(step) for step in range(chunk.start, chunk.stop)]
        return self._no_counts().index_add(0, self.graphs.ids.new_tensor(windows), spikes)

    def drives(self) -> Iterator[tuple[Chunk, list[Tensor], list[Tensor]]]:
        """Each chunk with every layer's traces and drives, [steps, nodes, ...], and the rate model's gradient."""
        first, adjacency = self.convs[0], self.graphs.adjacencies[0]
        eligibility, chunks = Eligibility(first.carried(), len(self.graphs.ids)), self.chunks()
        while True:
            with torch.no_grad():
                if (chunk := next(chunks, None)) is None:
                    return
            traces = [eligibility.over(first.gather(chunk.inputs, adjacency), first.carried().decays)]
            drives = [first.carried().drive(traces[0])]
            for below, conv, fired in zip(self.convs, self.convs[1:], chunk.trains, strict=False):
                rates = below.with_gradient(fired.prediction, drives[-1]).transpose(0, 1)
                traces.append(conv.gather(rates, adjacency).transpose(0, 1)[:, :, None])
                drives.append(conv.carried().drive(traces[-1]))
            yield chunk, traces, drives
