"""Run a bundle in Lava once, and check its spikes."""

from collections.abc import Sequence
from time import perf_counter

import numpy as np

from spikegraph import terminal
from spikegraph.errors import InputError, require_choice
from spikegraph.export.assessment import chip_fit
from spikegraph.export.bundling import Exported
from spikegraph.export.outcome import Deployment, LavaOutput, conclude
from spikegraph_hardware import rules
from spikegraph_hardware.activity import Activity
from spikegraph_hardware.circuit import Circuit
from spikegraph_hardware.lava import TARGETS
from spikegraph_hardware.lava.comparison import Comparison
from spikegraph_hardware.lava.environment import lava_python
from spikegraph_hardware.lava.limits import require_simulable, simulable_parts
from spikegraph_hardware.lava.supervisor import started_lava
from spikegraph_hardware.placement import Placement


def check_options(target: str, timeout: float | None) -> None:
    require_choice("target", target, TARGETS)
    if timeout is not None and not timeout > 0:
        raise InputError(f"The time-out must be above 0 seconds, not {timeout:g}.")


def deploy_once(
    exported: Exported, target: str, node_ids: Sequence[str | int] | None, timeout: float | None, progress: bool
) -> Deployment:
    recording = exported.bundle.require_recording()
    network, asked = recording.network, None if node_ids is None else recording.positions(node_ids)
    rows = np.arange(len(recording.node_ids)) if asked is None else recording.readout.reads(asked)
    needed, kept = (network, None) if asked is None else network.around(rows)
    circuit, parts = Circuit(needed), [needed]
    if target == "stock" and asked is None:
        advice = "Name some nodes with --node, use --target graph, or train the tiny preset."
        require_simulable(circuit, "The whole graph", advice)
    elif target == "stock":
        parts = list(simulable_parts(network, rows, recording.node_ids))
    activity, python = rules.check(network), lava_python(terminal.notice)

    started, comparison, outputs = perf_counter(), Comparison(len(network.layers)), []
    for number, part in enumerate(parts, start=1):
        title = "Running in Lava" + (f" ({number} of {len(parts)})" if len(parts) > 1 else "")
        with terminal.progress(title, progress) as update, started_lava(part, target, python) as lava:
            outputs.append(comparison.add(part, lava.run(part.inputs, timeout, update)))
    output = LavaOutput(target, lava.version, perf_counter() - started, comparison, rows, np.concatenate(outputs))
    chip = chip_fit(exported.bundle, Placement(circuit, kept), activity if asked is None else Activity(needed), needed)
    return conclude(exported, activity, output, chip, asked)
