"""Count what hardware would do to classify some recordings, by the rules of `spikegraph_hardware.events`."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spikegraph_hardware.binning import Timing
from spikegraph_hardware.events import Events, Firing, Operations
from spikegraph_hardware.stateful.network import StatefulLayer, StatefulNetwork, StatefulRecord

_KINDS = [each.name for each in fields(Operations)]


def _layer_stages(
    layer: StatefulLayer, edges_from: NDArray, step: StatefulRecord, binary: bool
) -> Iterator[tuple[str, Any]]:
    """Each stage's operations at one step, for each node."""
    width, sent = len(layer.bias), np.count_nonzero(step.received, axis=1) * edges_from
    yield "aggregate", {"adds" if binary else "multiply_adds": sent}
    if layer.keep.any():  # a trace that is not zero decays, and one that hears something takes it in
        products = np.count_nonzero(step.traces, axis=1) + len(layer.keep) * np.count_nonzero(step.gathered, axis=1)
        yield "traces", {"multiply_adds": products, "wide_multiply_adds": products}
    products = (step.traces != 0) @ np.count_nonzero(layer.weight, axis=1) + width  # and each gain and bias
    yield "transform", {"multiply_adds": products, "wide_multiply_adds": products}
    spikes = step.error.sum(1) + step.prediction.sum(1)
    adds = 2 * np.count_nonzero(step.current, axis=1) + spikes  # the current reaches both; a spike crosses
    yield "populations", {"adds": adds, "active_updates": spikes, "inactive_updates": 2 * width - spikes}


def count_by_window(
    network: StatefulNetwork,
    trace: Iterable[list[StatefulRecord]],
    sizes: NDArray,
    lengths: NDArray,
    timing: Timing,
    products: Callable[[NDArray], NDArray] | None,
) -> Events:
    """Of recordings side by side, each with so many nodes and steps. Nothing is counted after a recording's end."""
    starts, node_lengths = sizes.cumsum() - sizes, lengths.repeat(sizes)
    edges_from = [np.bincount(edges.indices, minlength=network.nodes) for edges in network.edges]
    ever_fired = np.zeros((timing.windows, network.nodes, len(network.layers[-1].bias)), bool)
    stages: dict[str, NDArray] = {}  # [kinds, recordings, windows]
    inputs = Firing([], network.nodes * network.features)
    layers = [
        {name: Firing([], network.nodes * len(each.bias)) for name in ("emitted", "prediction", "error")}
        for each in network.layers
    ]
    for at, steps in enumerate(trace):
        running, window, heard = at < node_lengths, timing.window_of(at), np.count_nonzero(steps[0].received, axis=1)
        found: list[tuple[str, Any]] = [("encoder", {"multiply_adds": heard})]
        for depth, (layer, step) in enumerate(zip(network.layers, steps, strict=True)):
            counted = _layer_stages(layer, edges_from[depth], step, depth > 0)
            found += [(f"layer {depth + 1} {name}", kinds) for name, kinds in counted]
            for name, firing in layers[depth].items():
                firing.spikes.append(int(getattr(step, name)[running].sum()))
        for name, kinds in (*found, ("readout", {"adds": steps[-1].prediction.sum(1)})):
            totals = stages.setdefault(name, np.zeros((len(_KINDS), len(sizes), timing.windows), np.int64))
            for kind, by_node in kinds.items():
                totals[_KINDS.index(kind), :, window] += np.add.reduceat(by_node * running, starts)
        inputs.spikes.append(int(heard.sum()))
        ever_fired[window] |= steps[-1].emitted
    if products is not None:
        stages["readout"][[_KINDS.index("multiply_adds"), _KINDS.index("wide_multiply_adds")]] += products(ever_fired)
    summed = {name: Operations(*totals.sum((1, 2)).tolist()) for name, totals in stages.items()}
    return Events(summed, inputs, layers, np.sum(list(stages.values()), axis=0).cumsum(2))
