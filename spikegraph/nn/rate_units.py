"""The ablation without spikes: each population is a rate unit, clip(U, 0, threshold) / threshold.

The error loop then leaves such a unit where it starts, so it is not run.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from spikegraph.engines.base import Engine
from spikegraph.engines.hashing import derive_seed
from spikegraph.nn.conv import SightConv
from spikegraph.nn.graph import EncodedGraph
from spikegraph.nn.simulation import Activity, Dropout, kept_inputs, kept_neurons


def rate_activity(
    layers: Sequence[SightConv], graph: EncodedGraph, seed: int, engine: Engine, dropout: Dropout
) -> Activity:
    """Differentiable, where gradients are on."""
    values = graph.rates.values
    if dropout.inputs:
        keys = engine.keys(graph.rates.pattern, graph.nodes, seed)
        values = values * kept_inputs(engine, keys, dropout.inputs) / (1 - dropout.inputs)
    activity = Activity(graph.rates.with_values(values), [], [])
    for depth, (layer, adjacency) in enumerate(zip(layers, graph.adjacencies, strict=False), start=1):
        rates = torch.clamp(layer._drive(activity.top, adjacency) / layer._threshold, 0, 1)
        gain: Tensor | float = 1.0
        if dropout.hidden:
            kept = kept_neurons(engine, rates.shape, rates.device, derive_seed(seed, depth), dropout.hidden)
            gain = kept / (1 - dropout.hidden)
        activity.rates.append(rates * gain)
        activity.gains.append(gain)
    return activity
