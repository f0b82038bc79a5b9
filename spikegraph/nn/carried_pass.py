"""A pass through carried layers. It works a few steps at a time, so its memory does not grow with their number."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from spikegraph.engines.base import Engine
from spikegraph.engines.carried import CarriedLayer, Tally
from spikegraph.engines.threads import spans
from spikegraph.neurons.cell import CellSpikes
from spikegraph.nn.conv import SightConv
from spikegraph.nn.graph import EncodedGraph
from spikegraph_hardware.binning import Timing
from spikegraph_hardware.encoder import TOP_GRADE

CHUNK_STEPS = 25
_COUNTED_STEPS = 64  # at once, where no drive is kept


class Chunk(NamedTuple):
    start: int
    stop: int
    inputs: Tensor  # [nodes, steps, features], as rates
    trains: list[CellSpikes]  # for each layer
    running: Tensor  # [steps, nodes, 1]: whether the node's recording still goes on


class Eligibility:
    """A layer's traces, with their slope against the decays. That is carried forwards, so no past step is kept."""

    def __init__(self, layer: CarriedLayer, nodes: int) -> None:
        self.traces = layer.at_rest(nodes).traces
        self.slopes = torch.zeros_like(self.traces)

    def over(self, gathered: Tensor, decays: Tensor) -> Tensor:
        """The traces at the next steps, [steps, nodes, traces, channels], differentiable in `decays`."""
        kept, traces, slopes = decays.detach()[:, None], [], []
        for step in gathered.flatten(2)[:, :, None].unbind(1):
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
    graphs: EncodedGraph
    timing: Timing
    engine: Engine

    def chunks(self, size: int | None = None, counts: Tensor | None = None) -> Iterator[Chunk]:
        """With `counts`, the last layer's spikes are added to those, and it has no trains.

        The spikes have snnTorch's gradient, if that is enabled and the engine steps snnTorch's neurons.
        """
        nodes, adjacency = len(self.graphs.ids), self.graphs.adjacencies[0]
        grades = self.graphs.rates.values.view(nodes, -1, len(self.convs[0].weight))
        lengths = self.graphs.steps.sum(1).repeat_interleave(self.graphs.sizes, output_size=nodes)
        layers = [conv.carried() for conv in self.convs]
        states = [layer.at_rest(nodes) for layer in layers]
        for start, stop in spans(grades.shape[1], size or CHUNK_STEPS):
            running = torch.arange(start, stop, device=lengths.device)[:, None, None] < lengths[:, None]
            chunk = Chunk(start, stop, grades[:, start:stop].float().div_(TOP_GRADE), [], running)
            for depth, (conv, layer) in enumerate(zip(self.convs, layers, strict=True)):
                below = chunk.trains[-1].prediction.transpose(0, 1).float() if depth else chunk.inputs
                given = layer, conv.gather(below, adjacency), states[depth]
                if counts is not None and conv is self.convs[-1]:
                    windows = lengths.new_tensor([self.timing.window_of(step) for step in range(start, stop)])
                    states[depth] = self.engine.tally(*given, Tally(counts, windows, lengths - start))
                    continue
                trains, states[depth] = self.engine.carry(*given)
                chunk.trains.append(trains if running.all() else CellSpikes(*(each * running for each in trains)))
            yield chunk

    def counts(self) -> Tensor:
        """The last layer's spikes in each window, [windows, nodes, width]."""
        counts = self.convs[-1].bias.new_zeros(self.timing.windows, len(self.graphs.ids), self.convs[-1].out_channels)
        deque(self.chunks(_COUNTED_STEPS, counts), maxlen=0)
        return counts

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
                traces.append(conv.gather(rates, adjacency).flatten(2).transpose(0, 1)[:, :, None])
                drives.append(conv.carried().drive(traces[-1]))
            yield chunk, traces, drives
