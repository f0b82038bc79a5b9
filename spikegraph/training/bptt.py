"""Backpropagation through every step and iteration, by snnTorch's surrogate gradient. It is here for comparison.

The gradient through the K iterations depends on the scalar drive alone, as the output does, so it too is a table.
The `snntorch` engine differentiates the loop itself. Memory grows with T.
"""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from spikegraph.engines.base import grid_drive, grid_index
from spikegraph.nn.backbones import attention_scores, paths_of
from spikegraph.nn.graph import EncodedGraph
from spikegraph.nn.populations import Populations
from spikegraph.nn.sight import Sight


@torch.enable_grad()
def backpropagate(model: Sight, graph: EncodedGraph, labels: Tensor, seed: int, engine: str) -> None:
    """Write each parameter's gradient to its `grad`, for labels at the graph's output nodes."""
    settings = model.settings
    rates = (
        _spike_rates(model, graph, seed, engine)
        if settings.spiking
        else model._activity(graph, seed, engine, dropout=True).rates
    )
    loss = cross_entropy(model.readout(rates[-1]), labels, label_smoothing=settings.label_smoothing)
    for layer_rates in rates if settings.rate_penalty else ():
        rho = layer_rates.count_nonzero() / (layer_rates.numel() * (1 - settings.hidden_dropout))
        loss = loss + settings.rate_penalty * rho * layer_rates.mean()
    model.zero_grad()
    loss.backward()


def _spike_rates(model: Sight, graph: EncodedGraph, seed: int, engine: str) -> list[Tensor]:
    simulation = model._simulate(graph, seed, engine, dropout=True)
    fired = torch.cat(list(simulation.input_chunks()))
    messages = torch.stack([graph.rates.with_values(step.float()) @ model.layers[0].weight for step in fired], dim=1)
    rates = []
    for depth, (layer, adjacency) in enumerate(zip(model.layers, graph.adjacencies, strict=True)):
        scale = simulation.scales[depth]  # messages are [sources, steps, groups * group]
        scores = None if layer.attention is None else attention_scores(messages.mean(1) * scale, layer.attention)
        by_group = messages.unflatten(2, (-1, layer._group)).transpose(1, 2).reshape(-1, len(fired) * layer._group)
        summed = paths_of(layer.backbone, adjacency, scores) @ by_group
        by_step = summed.view(adjacency.pattern.height, -1, len(fired), layer._group).transpose(1, 2).flatten(2)
        levels = _levels(layer.populations, torch.add(layer.bias, by_step, alpha=scale), engine)
        levels = levels * simulation.kept[depth][:, None] if simulation.kept else levels
        rates.append(levels.mean(1) * simulation.scales[depth + 1])
        if depth + 1 < len(model.layers):
            messages = levels @ model.layers[depth + 1].weight
    return rates


def _levels(populations: Populations, drive: Tensor, engine: str) -> Tensor:
    index, change = grid_index(drive.detach()).flatten(), drive - drive.detach()
    if engine == "snntorch":
        return populations(grid_drive(index).view_as(drive) + change)
    levels, slopes = (
        table.index_select(0, index).view_as(drive)
        for table in (populations.table().float(), populations.slope_table())
    )
    return levels.addcmul_(change, slopes)
