"""A pass through stateful layers. It works a few steps at a time, so its memory does not grow with their number."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from spikegraph.engines.base import Engine
from spikegraph.engines.stateful import LayerState, Tally
from spikegraph.engines.threads import spans
from spikegraph.neurons.cell import CellSpikes
from spikegraph.nn.conv import SightConv
from spikegraph.nn.graph import EncodedGraph
from spikegraph.nn.observers import LayerReport, Observer
from spikegraph.support.errors import InputError
from spikegraph_hardware.binning import Timing
from spikegraph_hardware.encoder import TOP_GRADE

CHUNK_STEPS = 25
_COUNTED_STEPS = 64  # at once, where no input current is kept


class NetworkState(NamedTuple):
    """All that a stateful network holds of some recordings so far."""

    layers: list[LayerState]
    counts: Tensor  # [windows, nodes, width]: the last layer's spikes
    steps: Tensor  # [graphs, windows]: each recording's steps in each window
    elapsed: int  # the longest one's steps


class TimeChunk(NamedTuple):
    start: int
    stop: int
    inputs: Tensor  # [nodes, steps, features], as rates
    trains: list[CellSpikes]  # for each layer
    running: Tensor  # [steps, nodes, 1]: whether the node's recording still goes on


class Eligibility:
    """A layer's traces, with their slope against the decays. That is passed forwards, so no past step is kept."""

    def __init__(self, traces: Tensor) -> None:
        self.traces, self.slopes = traces, torch.zeros_like(traces)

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
class StatefulPass:
    convs: Sequence[SightConv]
    graphs: EncodedGraph
    timing: Timing
    engine: Engine
    before: NetworkState | None = None  # what the recordings' earlier steps left, or None for rest

    def _start(self) -> NetworkState:
        """A state for the pass to write in, which already counts its steps."""
        nodes, steps, last = len(self.graphs.ids), self.graphs.steps, self.convs[-1]
        counts = last.bias.new_zeros(self.timing.windows, nodes, last.out_channels)
        if (before := self.before) is None:
            return NetworkState(
                [conv.bind_stateful().at_rest(nodes) for conv in self.convs], counts, steps, self._length
            )
        if (before.counts.shape, before.steps.shape) != (counts.shape, steps.shape):
            raise InputError(f"This state is not that of this model on {nodes} nodes. Start with state=None.")
        earlier, now = before.steps.sum(1), steps.sum(1)
        if ((earlier < before.elapsed) & (now > 0)).any():  # its neurons went on through the padding
            raise InputError("A recording that was shorter than the others in its batch has ended, and cannot go on.")
        steps = steps.new_tensor(self.timing.steps_in_windows((earlier + now).cpu().numpy()))
        return NetworkState([*before.layers], before.counts.clone(), steps, before.elapsed + self._length)

    @property
    def _length(self) -> int:
        return self.graphs.rates.values.numel() // (len(self.graphs.ids) * len(self.convs[0].weight))

    def chunks(self, state: NetworkState | None = None, last_trains: bool = True) -> Iterator[TimeChunk]:
        """The one walk up the spiking layers. It brings `state` up to date as it goes.

        Without `last_trains` the last layer's spikes are only counted, which is faster. The spikes have snnTorch's
        gradient, if that is enabled and the engine steps snnTorch's neurons.
        """
        states, counts, _, elapsed = state or self._start()
        nodes, adjacency, first = len(self.graphs.ids), self.graphs.adjacencies[0], elapsed - self._length
        grades = self.graphs.rates.values.view(nodes, self._length, -1)
        lengths = self.graphs.steps.sum(1).repeat_interleave(self.graphs.sizes, output_size=nodes)
        layers = [conv.bind_stateful() for conv in self.convs]
        for start, stop in spans(self._length, CHUNK_STEPS if last_trains else _COUNTED_STEPS):
            running = torch.arange(start, stop, device=lengths.device)[:, None, None] < lengths[:, None]
            chunk = TimeChunk(start, stop, grades[:, start:stop].float().div_(TOP_GRADE), [], running)
            windows = lengths.new_tensor([self.timing.window_of(first + step) for step in range(start, stop)])
            for depth, (conv, layer) in enumerate(zip(self.convs, layers, strict=True)):
                below = chunk.trains[-1].prediction.transpose(0, 1).float() if depth else chunk.inputs
                given = layer, conv.gather(below, adjacency), states[depth]
                if conv is self.convs[-1] and not last_trains:
                    states[depth] = self.engine.tally(*given, Tally(counts, windows, lengths - start))
                    continue
                trains, states[depth] = self.engine.advance(*given)
                chunk.trains.append(trains if running.all() else CellSpikes(*(each * running for each in trains)))
            if state and last_trains:
                counts.index_add_(0, windows, chunk.trains[-1].prediction.float())
            yield chunk

    def run(self, observers: Sequence[Observer] = ()) -> NetworkState:
        state = self._start()
        if not observers:
            deque(self.chunks(state, last_trains=False), maxlen=0)
            return state
        for chunk, _, currents in self.currents(state):
            for depth, (current, trains) in enumerate(zip(currents, chunk.trains, strict=True)):
                report = LayerReport(depth, current * chunk.running, *trains, chunk.running.sum(0))
                for observer in observers:
                    observer(report)
        return state

    def counts(self) -> Tensor:
        """The last layer's spikes in each window, [windows, nodes, width]."""
        return self.run().counts

    def currents(self, state: NetworkState | None = None) -> Iterator[tuple[TimeChunk, list[Tensor], list[Tensor]]]:
        """Each chunk with every layer's traces and input currents, [steps, nodes, ...], as the rate model has them."""
        first, adjacency = self.convs[0], self.graphs.adjacencies[0]
        eligibility, chunks = Eligibility((state or self._start()).layers[0].traces), self.chunks(state)
        while True:
            with torch.no_grad():
                if (chunk := next(chunks, None)) is None:
                    return
            traces = [eligibility.over(first.gather(chunk.inputs, adjacency), first.bind_stateful().decays)]
            currents = [first.bind_stateful().current(traces[0])]
            for below, conv, fired in zip(self.convs, self.convs[1:], chunk.trains, strict=False):
                rates = below.with_gradient(fired.prediction, currents[-1]).transpose(0, 1)
                traces.append(conv.gather(rates, adjacency).flatten(2).transpose(0, 1)[:, :, None])
                currents.append(conv.bind_stateful().current(traces[-1]))
            yield chunk, traces, currents
