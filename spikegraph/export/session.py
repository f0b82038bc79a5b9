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

from spikegraph.export.arrays import features_array
from spikegraph.export.assessment import chip_fit
from spikegraph.export.bundling import Exported
from spikegraph.export.outcome import Deployment, LavaOutput, conclude
from spikegraph.support import terminal
from spikegraph.support.errors import InputError
from spikegraph.tasks import task_for
from spikegraph_hardware import reference
from spikegraph_hardware.chip import LOIHI_2
from spikegraph_hardware.circuit import Circuit
from spikegraph_hardware.examples import Examples
from spikegraph_hardware.graph import checked_features
from spikegraph_hardware.lava import limits
from spikegraph_hardware.lava.comparison import Comparison
from spikegraph_hardware.lava.environment import lava_python
from spikegraph_hardware.lava.supervisor import Lava, started_lava
from spikegraph_hardware.network import Inputs, StaticNetwork
from spikegraph_hardware.placement import Placement


def _with_every_channel(network: StaticNetwork) -> Placement | None:
    """Where that fits the simulator and one chip."""
    (nodes, features), weight = network.inputs.channels.shape, network.layers[0].weight
    if nodes * max(features, np.count_nonzero(weight)) > limits.MAX_SYNAPSES:
        return None
    circuit = Circuit(replace(network, inputs=Inputs.dense(nodes, features, network.inputs.steps)))
    return (
        placement if not limits.excess(circuit) and (placement := Placement(circuit)).cores <= LOIHI_2.cores else None
    )


def _fed_with_messages(network: StaticNetwork) -> Placement:
    """The first layer passes on the messages that the host made."""
    first, width = network.layers[0], network.layers[0].weight.shape[1]
    layers = replace(first, weight=np.eye(width, dtype=np.int8), message_shift=0), *network.layers[1:]
    circuit = Circuit(StaticNetwork(Inputs.dense(first.sources, width, network.inputs.steps), layers))
    limits.require_simulable(circuit, "The whole graph", 'Use target="graph", or train the tiny preset.')
    return Placement(circuit)


def _messages(network: StaticNetwork, wired: Inputs) -> Inputs:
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
        if exported.bundle.readout.graphs(1):
            raise InputError("This model classifies whole graphs. sg.deploy feeds any number of them to one Lava run.")
        if "attention" in (wired := exported.bundle.wired_nodes()).on_host:
            raise InputError("A GAT's edges change with its input, so they cannot stay wired. Use sg.deploy for each.")
        self._exported, self._target, self._timeout, network = exported, target, timeout, wired.network
        fine = exported.bundle.for_nodes()[0].with_fine_grades()  # the next input may not be binary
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
        bundle, examples, task = self._exported.bundle, self._exported.examples, self._exported.task
        x = features_array(x) if isinstance(x, torch.Tensor) else bundle.features(x)
        x = checked_features(x, len(self._encoder.low))
        if x.shape[0] != len(examples.ids):
            raise InputError(f"x needs a row for each of the graph's {len(examples.ids)} nodes, not {x.shape[0]}.")
        graph, no_labels = replace(examples.graphs[0], x=x), np.full(x.shape[0], -1)
        wired = replace(bundle.wired_nodes(), network=StaticNetwork(self._encoder(x, graph.ids), self._layers))
        bundle = bundle.on(Examples([graph], examples.ids, no_labels, no_labels[:0], wired))
        if task is None or self._exported.chain is None:
            return Exported(bundle)
        own, values = task.members[0], torch.tensor(x.toarray() if issparse(x) else x, dtype=torch.float32)
        data = Data(values.to(own.x.device), own.edge_index, edge_weight=own.edge_weight, n_id=own.ids)
        return Exported(bundle, self._exported.chain, task_for(data))

    def run(self, x: Any) -> Deployment:
        """Run one input, and compare every layer's spikes with the integer reference.

        Args:
            x: [nodes, features] for the graph's nodes, in their order. A tensor is the `data.x` of a loaded graph.
                An array or a SciPy matrix has the numbers as the training file wrote them, with NaN for a gap.
        """
        exported = self._with_input(x)
        wired, overflows, comparison = exported.bundle.wired_nodes(), exported.bundle.simulated.overflows, Comparison()
        network, placement, started = wired.network, self._placement or wired.placement(), perf_counter()
        inputs = _messages(network, placement.circuit.inputs) if self._host_transform else network.inputs
        counted = [(wired, comparison.add(network, self._lava.run(inputs, self._timeout))[None])]
        on_host = ("first transform",) * self._host_transform
        output = LavaOutput(self._target, self._lava.version, perf_counter() - started, comparison, counted, on_host)
        return conclude(exported, output, chip_fit(exported.bundle, placement=placement), overflows)
