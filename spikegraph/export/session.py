"""Keep a network running in Lava on one graph, and feed it one input after another."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from time import perf_counter
from typing import Any

import numpy as np
import torch
from scipy.sparse import issparse
from torch_geometric.data import Data

from spikegraph import terminal
from spikegraph.data.records import Graph
from spikegraph.errors import InputError
from spikegraph.export.assessment import chip_fit
from spikegraph.export.bundling import Exported
from spikegraph.export.chains import features_array
from spikegraph.export.outcome import Deployment, LavaOutput, conclude, has_attention
from spikegraph_hardware import reference, rules
from spikegraph_hardware.chip import LOIHI_2
from spikegraph_hardware.circuit import Circuit
from spikegraph_hardware.graph import checked_features
from spikegraph_hardware.lava import limits
from spikegraph_hardware.lava.comparison import Comparison
from spikegraph_hardware.lava.environment import lava_python
from spikegraph_hardware.lava.supervisor import Lava, started_lava
from spikegraph_hardware.network import Inputs, Network
from spikegraph_hardware.placement import Placement


def _with_every_channel(network: Network) -> Placement | None:
    """Where that fits the simulator and one chip."""
    (nodes, features), weight = network.inputs.channels.shape, network.layers[0].weight
    if nodes * max(features, np.count_nonzero(weight)) > limits.MAX_SYNAPSES:
        return None
    circuit = Circuit(replace(network, inputs=Inputs.dense(nodes, features, network.inputs.steps)))
    return (
        placement if not limits.excess(circuit) and (placement := Placement(circuit)).cores <= LOIHI_2.cores else None
    )


def _fed_with_messages(network: Network) -> Placement:
    """The first layer passes on the messages that the host made."""
    first, width = network.layers[0], network.layers[0].weight.shape[1]
    layers = replace(first, weight=np.eye(width, dtype=np.int8), message_shift=0), *network.layers[1:]
    circuit = Circuit(Network(Inputs.dense(first.sources, width, network.inputs.steps), layers))
    limits.require_simulable(circuit, "The whole graph", 'Use target="graph", or train the tiny preset.')
    return Placement(circuit)


def _messages(network: Network, wired: Inputs) -> Inputs:
    steps = (reference.messages_of(network.layers[0], network.inputs.at(step)) for step in range(wired.steps))
    return replace(wired, sizes=np.stack([messages.ravel().astype(np.int32) for messages in steps]))


class Session:
    """What `sg.lava_session` yields.

    Attributes:
        start_seconds: How long Lava took to start. No input pays that again.
    """

    start_seconds: float
    _lava: Lava

    def __init__(self, exported: Exported, target: str, timeout: float | None) -> None:
        if has_attention(exported.bundle):
            raise InputError("A GAT's edges change with its input, so they cannot stay wired. Use sg.deploy for each.")
        self._exported, self._target, self._timeout = exported, target, timeout
        blueprint, network = exported.bundle.require_blueprint(), exported.bundle.require_recording().network
        fine = blueprint.with_fine_grades()  # the next input may not be binary
        self._encoder = fine.encoder
        self._layers = replace(network.layers[0], message_shift=fine.layers[0].message_shift), *network.layers[1:]
        self._wired = replace(network, layers=self._layers)
        self._placement = _with_every_channel(self._wired) if target == "stock" else None
        self._host_transform = target == "stock" and self._placement is None
        if self._host_transform:
            self._placement = _fed_with_messages(self._wired)

    @contextmanager
    def running(self) -> Iterator["Session"]:
        network = self._placement.circuit.network if self._placement else self._wired
        python, started = lava_python(terminal.notice), perf_counter()
        with started_lava(network, self._target, python) as self._lava:
            self._lava.wait_until_started(self._timeout)
            self.start_seconds = perf_counter() - started
            yield self

    def _with_input(self, x: Any) -> Exported:
        if isinstance(x, Data):
            raise InputError("A session keeps its graph's edges, so it takes features alone. Give data.x.")
        recording, graph = self._exported.bundle.require_recording(), self._exported.graph
        x = features_array(x) if isinstance(x, torch.Tensor) else self._exported.bundle.features(x)
        x = checked_features(x, len(self._encoder.low))
        if x.shape[0] != len(recording.node_ids):
            raise InputError(
                f"x needs a row for each of the graph's {len(recording.node_ids)} nodes, not {x.shape[0]}."
            )
        network, no_labels = Network(self._encoder(x, recording.draw_ids), self._layers), np.full(x.shape[0], -1)
        known: Any = {"labels": no_labels, "test_nodes": no_labels[:0], "float_classes": None, "spikes_differing": None}
        if graph is not None and self._exported.chain is not None:
            values = torch.tensor(x.toarray() if issparse(x) else x, dtype=torch.float32)
            graph = Graph(values.to(graph.x.device), graph.edge_index, graph.edge_weight, graph.ids)
        return self._exported.with_recording(replace(recording, network=network, **known), graph)

    def run(self, x: Any) -> Deployment:
        """Run one input, and compare every layer's spikes with the integer reference.

        Args:
            x: [nodes, features] for the graph's nodes, in their order. A tensor is the `data.x` of a loaded graph.
                An array or a SciPy matrix has the numbers as the training file wrote them, with NaN for a gap.
        """
        exported = self._with_input(x)
        network = exported.bundle.require_recording().network
        activity, comparison = rules.check(network), Comparison(len(network.layers))
        placement, started = self._placement or Placement(Circuit(network)), perf_counter()
        inputs = _messages(network, placement.circuit.inputs) if self._host_transform else network.inputs
        counts = comparison.add(network, self._lava.run(inputs, self._timeout))
        seconds, rows = perf_counter() - started, np.arange(len(counts))
        output = LavaOutput(self._target, self._lava.version, seconds, comparison, rows, counts, self._host_transform)
        return conclude(exported, activity, output, chip_fit(exported.bundle, placement, activity))
