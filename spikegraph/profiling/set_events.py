"""Count what hardware would do to classify some graphs or recordings, by the rules of `events.py`."""

from collections.abc import Iterator, Sequence
from dataclasses import fields
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from spikegraph.profiling.events import Events, Firing, Operations, count_events
from spikegraph_hardware import reference
from spikegraph_hardware.blueprint import Blueprint
from spikegraph_hardware.carried.network import CarriedBlueprint, CarriedLayer, Step, trace
from spikegraph_hardware.graph import Graph
from spikegraph_hardware.sets import GraphReadout, SetBundle, in_batches, node_lengths, side_by_side

_KINDS = [each.name for each in fields(Operations)]


class SetEvents(NamedTuple):
    events: Events  # of all the graphs together
    by_window: Any  # for recordings, Operations whose counts are [recordings, windows], from the start


def _readout(readout: GraphReadout, counts: NDArray, starts: NDArray) -> NDArray:
    """[graphs, windows]: a product for each class and each of the pooled counts that is not zero."""
    if readout.layout.nodes:
        return np.add.reduceat(np.count_nonzero(counts, axis=2), starts, axis=1).T * len(readout.bias)
    return np.count_nonzero(np.add.reduceat(counts, starts, axis=1), axis=2).T * 2 * len(readout.bias)


def _static(bundle: SetBundle, blueprint: Blueprint, graphs: Sequence[Graph]) -> SetEvents:
    network, starts = (
        blueprint.wire(side_by_side(graphs)).network,
        np.cumsum([0, *(each.nodes for each in graphs[:-1])]),
    )
    events = count_events(network, None, blueprint.encoder.drawn)
    events.stages["readout"].add_wide(
        int(_readout(bundle.readout, reference.output_counts(network)[None], starts).sum())
    )
    return SetEvents(events, None)


def _layer_stages(layer: CarriedLayer, edges_from: NDArray, step: Step, binary: bool) -> Iterator[tuple[str, Any]]:
    """Each stage's operations at one step, for each node."""
    width, sent = len(layer.bias), np.count_nonzero(step.received, axis=1) * edges_from
    yield "aggregate", {"adds" if binary else "multiply_adds": sent}
    if layer.keep.any():  # a trace that is not zero decays, and one that hears something takes it in
        products = np.count_nonzero(step.traces, axis=1) + len(layer.keep) * np.count_nonzero(step.gathered, axis=1)
        yield "traces", {"multiply_adds": products, "wide_multiply_adds": products}
    products = (step.traces != 0) @ np.count_nonzero(layer.weight, axis=1) + width  # and each gain and bias
    yield "transform", {"multiply_adds": products, "wide_multiply_adds": products}
    spikes = step.error.sum(1) + step.prediction.sum(1)
    adds = 2 * np.count_nonzero(step.scaled + layer.bias, axis=1) + spikes  # the drive reaches both; a spike crosses
    yield "populations", {"adds": adds, "active_updates": spikes, "inactive_updates": 2 * width - spikes}


def _carried(bundle: SetBundle, blueprint: CarriedBlueprint, graphs: Sequence[Graph]) -> SetEvents:
    whole, timing, sizes = side_by_side(graphs), bundle.readout.layout.timing, [each.nodes for each in graphs]
    network, starts = blueprint.wire(whole, whole.x.shape[1]), np.cumsum([0, *sizes[:-1]])
    lengths = node_lengths(graphs)
    edges_from = [np.bincount(edges.indices, minlength=whole.nodes) for edges in network.edges]
    counts = np.zeros((timing.windows, whole.nodes, len(network.layers[-1].bias)), np.int64)
    stages: dict[str, NDArray] = {}  # [kinds, recordings, windows]
    inputs = Firing([], whole.nodes * whole.x.shape[2])
    layers = [
        {name: Firing([], whole.nodes * len(each.bias)) for name in ("emitted", "prediction", "error")}
        for each in network.layers
    ]
    for at, steps in enumerate(trace(network, whole.x)):
        running, window, heard = at < lengths, timing.window_of(at), np.count_nonzero(steps[0].received, axis=1)
        found: list[tuple[str, Any]] = [("encoder", {"multiply_adds": heard})]
        for depth, (layer, step) in enumerate(zip(network.layers, steps, strict=True)):
            found += [
                (f"layer {depth + 1} {name}", kinds)
                for name, kinds in _layer_stages(layer, edges_from[depth], step, depth > 0)
            ]
            for firing, spikes in zip(
                layers[depth].values(), (step.prediction, step.prediction, step.error), strict=True
            ):
                firing.spikes.append(int(spikes[running].sum()))
        for name, kinds in (*found, ("readout", {"adds": steps[-1].prediction.sum(1)})):
            totals = stages.setdefault(name, np.zeros((len(_KINDS), len(graphs), timing.windows), np.int64))
            for kind, by_node in kinds.items():
                totals[_KINDS.index(kind), :, window] += np.add.reduceat(by_node * running, starts)
        inputs.spikes.append(int(heard.sum()))
        counts[window] += steps[-1].prediction & running[:, None]
    for kind in ("multiply_adds", "wide_multiply_adds"):
        stages["readout"][_KINDS.index(kind)] += _readout(bundle.readout, counts, starts)
    summed = {name: Operations(*totals.sum((1, 2)).tolist()) for name, totals in stages.items()}
    return SetEvents(Events(summed, inputs, layers), np.sum(list(stages.values()), axis=0).cumsum(2))


def _together(firings: Sequence[Firing]) -> Firing:
    by_step = zip_longest(*(each.spikes for each in firings), fillvalue=0)
    return Firing([sum(step) for step in by_step], sum(each.chances for each in firings))


def set_events(bundle: SetBundle, prepared: Sequence[Graph]) -> SetEvents:
    count: Any = _static if isinstance(bundle.blueprint, Blueprint) else _carried
    parts, by_window = zip(
        *(count(bundle, bundle.blueprint, prepared[batch]) for batch in in_batches(prepared)), strict=True
    )
    stages = {
        name: Operations(*(sum(getattr(part.stages[name], kind) for part in parts) for kind in _KINDS))
        for name in parts[0].stages
    }
    layers = [
        {name: _together([part.layers[depth][name] for part in parts]) for name in layer}
        for depth, layer in enumerate(parts[0].layers)
    ]
    events = Events(stages, _together([part.inputs for part in parts]), layers)
    return SetEvents(events, None if count is _static else Operations(*np.concatenate(by_window, axis=1)))
