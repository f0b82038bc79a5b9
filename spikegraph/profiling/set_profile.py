"""A model's spike rates, operations and estimated energy for one graph or recording of a set, on average."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from spikegraph.errors import InputError
from spikegraph.profiling.costs import COST_MODELS, HEADLINE
from spikegraph.profiling.events import Operations, binary_columns
from spikegraph.profiling.profile import Profile, chosen_costs
from spikegraph.profiling.set_events import set_events
from spikegraph.uncertainty.stopping import BARS, Beliefs
from spikegraph_hardware.blueprint import Blueprint
from spikegraph_hardware.graph import Graph
from spikegraph_hardware.sets import GraphReadout, SetBundle

RECURRENT_WIDTH = 8


def _readout_products(readout: GraphReadout, graph: Graph, width: int) -> int:
    steps = readout.layout.timing.steps_in_windows(np.array([graph.x.shape[1] if graph.x.ndim == 3 else 1]))
    return int(np.count_nonzero(steps)) * (readout.layout.nodes or 2) * width * len(readout.bias)


def recurrent_operations(graphs: Sequence[Graph], readout: GraphReadout, width: int) -> Operations:
    """A GRU at each node, which hears its own input and its neighbours' mean, under our readout.

    An input of zero costs nothing. A sigmoid or a tanh is priced as one multiply-add.
    """
    operations = Operations()
    for graph in graphs:
        heard = np.zeros(graph.x.shape, bool)
        np.logical_or.at(heard, graph.edge_index[1], graph.x[graph.edge_index[0]] != 0)
        own, cells = np.count_nonzero(graph.x), graph.nodes * graph.x.shape[1] * width
        operations.multiply_adds += int(own + np.count_nonzero(graph.x[graph.edge_index[0]]) + 3 * width * own)
        gates = 3 * width * int(heard.sum()) + cells * (
            3 * width + 3 + 3
        )  # the state's weights, the curves, the gating
        operations.add_wide(gates + _readout_products(readout, graph, width))
        operations.adds += 4 * cells  # three biases, and the readout's sum
    return operations


def gin_operations(graphs: Sequence[Graph], readout: GraphReadout, widths: Sequence[int]) -> Operations:
    """Two linear maps a layer. Half of each ReLU's outputs are taken to be zero."""
    operations = Operations()
    for graph in graphs:
        _, columns = present = np.nonzero(graph.x)
        binary = binary_columns(columns, graph.x[present], graph.x.shape[1])
        operations.add_synaptic(np.bincount(columns, minlength=len(binary)) * widths[0], binary)
        operations.adds += (graph.edge_index.shape[1] + 3 * graph.nodes) * sum(widths)
        products = sum(width * (below + width) for below, width in zip((0, *widths), widths, strict=False))
        operations.add_wide(graph.nodes * products // 2 + _readout_products(readout, graph, widths[-1]))
    return operations


@dataclass(frozen=True, repr=False)
class SetProfile(Profile):
    """The outcome of `sg.profile` for a set. Counts and energies are for one graph or recording, on average."""

    _stopping: list[dict[str, Any]] | None = None

    def summary(self) -> dict[str, Any]:
        return super().summary() | {"graphs": self._inputs, "stopping": self._stopping}

    def spike_trains(self, node: str | int) -> list[NDArray]:
        raise InputError("This profile is of many graphs. `explain` draws the spikes of one recording.")


def set_profile(
    bundle: SetBundle, prepared: Sequence[Graph], costs: Sequence[str | Path], beliefs: Beliefs | None, labels: Tensor
) -> SetProfile:
    """With the recordings' `beliefs`, also what stopping early saves on those that have a label."""
    events, by_window = set_events(bundle, prepared)
    if isinstance(bundle.blueprint, Blueprint):
        key, name = "gin", "GIN of the same widths"
        plain = gin_operations(prepared, bundle.readout, [len(layer.bias) for layer in bundle.blueprint.layers])
    else:
        key, name = "recurrent_gnn", f"Recurrent GNN, {RECURRENT_WIDTH} wide"
        plain = recurrent_operations(prepared, bundle.readout, RECURRENT_WIDTH)
    stopping, known = None, (labels >= 0).nonzero().flatten()
    if beliefs and len(known):
        joules = torch.tensor(COST_MODELS[HEADLINE].joules(by_window))[known]
        stopping = [beliefs.at(known).score(bar, labels[known], joules) for bar in BARS]
    return SetProfile(None, events, {key: plain}, chosen_costs(costs), {key: name}, len(prepared), stopping)
