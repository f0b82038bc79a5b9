"""A stateful layer, which takes one iteration a step, and the plain way to step it."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from spikegraph.neurons.cell import Cell, CellSpikes, CellState


class LayerState(NamedTuple):
    """What `SightConv.step` hands from one step to the next. The last four are [nodes, out_channels]."""

    traces: Tensor  # [nodes, time constants, channels]
    current: Tensor  # the error neuron's
    voltage: Tensor  # the prediction neuron's, before a spike resets it
    error_spikes: Tensor
    prediction_spikes: Tensor

    @property
    def cell(self) -> CellState:
        return CellState(*self[1:])


class Tally(NamedTuple):
    """Where prediction spikes are counted, when their trains are not needed."""

    counts: Tensor  # [windows, nodes, width], added to
    windows: Tensor  # [steps]: each one's
    lengths: Tensor  # [nodes]: how many of the steps belong to each one's recording


@dataclass(frozen=True)
class BoundStatefulLayer:
    """The sum over neighbours, the traces and the weights are all linear, so they run in the cheapest order: that one.

    A layer without traces has one that keeps nothing. The input current is not rounded, as no table is looked up.
    """

    decays: Tensor  # [traces]
    weight: Tensor  # [traces * channels, width]
    bias: Tensor
    cell: Cell

    def at_rest(self, nodes: int) -> LayerState:
        traces = self.bias.new_zeros(nodes, len(self.decays), len(self.weight) // len(self.decays))
        return LayerState(traces, *self.bias.new_zeros(()).expand(4, nodes, len(self.bias)).unbind())

    def filtered(self, traces: Tensor, gathered: Tensor) -> Tensor:
        kept = self.decays[:, None]
        return kept * traces + (1 - kept) * gathered[:, None]

    def current(self, traces: Tensor) -> Tensor:
        return torch.nn.functional.linear(traces.flatten(-2), self.weight.t(), self.bias)


def step_through(layer: BoundStatefulLayer, gathered: Tensor, state: LayerState) -> tuple[CellSpikes, LayerState]:
    """The spike trains, [steps, nodes, width], and the state after them."""
    traces, held, trains = state.traces, state.cell, []
    for step in gathered.flatten(2).unbind(1):
        traces = layer.filtered(traces, step)
        spikes, held = layer.cell.step(layer.current(traces), held, delayed=True)
        trains.append(spikes)
    return CellSpikes(*map(torch.stack, zip(*trains, strict=True))), LayerState(traces, *held)
