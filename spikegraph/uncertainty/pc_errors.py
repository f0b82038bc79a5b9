"""One spiking pass, with the two kinds of predictive-coding error at each node and layer."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from spikegraph.engines.base import Layer, as_inputs, grid_index
from spikegraph.engines.matrices import Matrix
from spikegraph.nn.backbones import paths_of
from spikegraph.nn.graph import EncodedGraph
from spikegraph.nn.sight import Sight

_TINY = 1e-8


@dataclass(frozen=True)
class Observation:
    """The last three are [nodes, layers].

    Attributes:
        mismatch: (P - Z)² of the time averages, averaged over the neurons.
        error_rate: The share of the error population's updates that end in a spike.
        residual: ‖R‖² of the learning sweep, with the model's own class as the target.
    """

    logits: Tensor
    top_rates: Tensor
    mismatch: Tensor
    error_rate: Tensor
    residual: Tensor

    def signals(self) -> Tensor:
        """The errors on scales that suit a linear model."""
        return torch.cat([(self.mismatch + _TINY).log(), self.error_rate.sqrt(), (self.residual + _TINY).log()], dim=1)


@torch.no_grad()
def observe(model: Sight, graph: EncodedGraph, seed: int, engine: str = "auto") -> Observation:
    """`graph` is a whole graph, so that every layer has every node."""
    activity = model._activity(graph, seed, engine)
    logits = model.readout(activity.rates[-1])
    feedback = (one_hot(logits.argmax(1), model.out_channels) - logits.softmax(1)) @ model.readout.weight
    mismatch, residual = (logits.new_zeros(len(logits), len(model.layers)) for _ in range(2))
    for depth, layer in reversed(list(enumerate(model.layers))):
        inputs: Matrix | Tensor = activity.rates[depth - 1] if depth else activity.inputs
        drive = layer._drive(inputs, graph.adjacencies[depth])
        feedback *= layer.window(drive)
        residual[:, depth] = feedback.norm(dim=1).square()
        mismatch[:, depth] = drive.sub_(activity.rates[depth]).square_().mean(1)
        if depth:
            paths = paths_of(
                layer.backbone, graph.adjacencies[depth], None if layer.attention is None else layer._scores(inputs)
            )
            feedback = (paths.t() @ feedback.view(paths.pattern.height, -1)).view(len(logits), -1) @ layer.weight.t()
    error_rate = _error_rates(model, graph, seed, engine) if model.settings.spiking else torch.zeros_like(mismatch)
    return Observation(*(each.cpu() for each in (logits, activity.rates[-1], mismatch, error_rate, residual)))


def _emitting(layer: Layer, table: Tensor) -> Layer:
    return replace(layer, table=table, settle=lambda drive: table[grid_index(drive)])


def _error_rates(model: Sight, graph: EncodedGraph, seed: int, engine: str) -> Tensor:
    simulation, settings = model._simulate(graph, seed, engine), model.settings
    rates = simulation.rates.new_zeros(len(graph.nodes), len(model.layers))
    for fired in simulation.input_chunks():
        inputs = as_inputs(graph.rates.pattern, fired)
        for depth, (layer, conv) in enumerate(zip(simulation.layers, model.layers, strict=True)):
            messages = simulation.engine.transform(layer, inputs)
            errors = simulation.engine.respond(_emitting(layer, conv.populations.error_table()), messages)
            rates[:, depth] += errors.sum(2, dtype=torch.int32).sum(0) / (
                conv.out_channels * settings.steps * settings.iterations
            )
            if depth + 1 < len(model.layers):
                inputs = simulation.engine.respond(layer, messages)
    return rates
