"""Run a bundle in Lava, check its spikes, and calibrate what it read out."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from time import perf_counter
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from spikegraph import metrics, terminal
from spikegraph.calibration.base import from_json
from spikegraph.errors import InputError, require_choice
from spikegraph.export.assessment import chip_fit, quantisation
from spikegraph_hardware import rules
from spikegraph_hardware.bundle import Bundle
from spikegraph_hardware.circuit import Circuit
from spikegraph_hardware.lava import TARGETS
from spikegraph_hardware.lava.comparison import Comparison
from spikegraph_hardware.lava.environment import lava_python
from spikegraph_hardware.lava.limits import require_simulable, simulable_parts
from spikegraph_hardware.lava.supervisor import run_in_lava


@dataclass(frozen=True)
class Deployment:
    """The outcome of `sg.deploy`. docs/lava.md explains each field."""

    target: str
    lava_version: str
    seconds: float
    spikes_compared: int
    spikes_mismatched: int
    layers: list[dict[str, int]]
    nodes: int
    same_class_as_float: int
    accuracy_float: float | None
    accuracy_lava: float | None
    calibrator: str
    calibrated: dict[str, float] | None
    predictions: list[dict[str, Any]] | None
    chip: dict[str, Any]
    quantisation: dict[str, Any]
    probabilities: Tensor = field(repr=False)

    def summary(self) -> dict[str, Any]:
        """What `spikegraph deploy --json` prints."""
        return {each.name: getattr(self, each.name) for each in fields(self) if each.repr}


def deploy_bundle(
    bundle: Bundle, target: str, node_ids: Sequence[str | int] | None, timeout: float | None, progress: bool
) -> Deployment:
    require_choice("target", target, TARGETS)
    if timeout is not None and not timeout > 0:
        raise InputError(f"The time-out must be above 0 seconds, not {timeout:g}.")
    nodes = np.arange(len(bundle.node_ids)) if node_ids is None else bundle.positions(node_ids)
    read = nodes if node_ids is None else bundle.readout.reads(nodes)
    whole = bundle.network if node_ids is None else bundle.network.around(read)[0]
    parts = [whole]
    if target == "stock" and node_ids is None:
        require_simulable(Circuit(whole), "The whole graph", "Name some nodes with --node, or use --target graph.")
    elif target == "stock":
        parts = list(simulable_parts(bundle.network, read, bundle.node_ids))
    reference_counts = rules.check(bundle.network)
    python = lava_python(terminal.notice)

    started, comparison, outputs = perf_counter(), Comparison(len(whole.layers)), []
    for number, part in enumerate(parts, start=1):
        title = "Running in Lava" + (f" ({number} of {len(parts)})" if len(parts) > 1 else "")
        with (
            terminal.progress(title, progress) as update,
            run_in_lava(part, target, python, timeout=timeout, on_progress=update) as lava,
        ):
            outputs.append(comparison.add(part, lava.steps))
    # A calibrator may read neighbours' logits. Those of nodes that Lava did not run come from the reference.
    seconds, counts = perf_counter() - started, reference_counts.copy()
    counts[read] = np.concatenate(outputs)
    logits = bundle.readout.logits(counts)
    calibrator, classes = from_json(bundle.calibrator), logits[nodes].argmax(1)
    probabilities = calibrator.predict_proba(torch.from_numpy(logits), torch.tensor(bundle.edge_index))[nodes]
    labels = bundle.labels[nodes]
    scored = np.isin(nodes, bundle.test_nodes) if node_ids is None else labels >= 0

    def accuracy(predicted: NDArray) -> float | None:
        return float((predicted == labels)[scored].mean()) if scored.any() else None

    return Deployment(
        target=target,
        lava_version=lava.lava_version,
        seconds=seconds,
        spikes_compared=comparison.compared,
        spikes_mismatched=comparison.mismatched,
        layers=[vars(layer) for layer in comparison.layers],
        nodes=len(nodes),
        same_class_as_float=int((classes == bundle.float_classes[nodes]).sum()),
        accuracy_float=accuracy(bundle.float_classes[nodes]),
        accuracy_lava=accuracy(classes),
        calibrator=bundle.calibrator["method"],
        calibrated=metrics.summary(probabilities.numpy()[scored], labels[scored]) if scored.any() else None,
        predictions=None if node_ids is None else _predictions(bundle, nodes, probabilities),
        chip=chip_fit(whole),
        quantisation=quantisation(bundle, reference_counts),
        probabilities=probabilities,
    )


def _predictions(bundle: Bundle, nodes: NDArray, probabilities: Tensor) -> list[dict[str, Any]]:
    return [
        {
            "node": bundle.node_ids[node],
            "prediction": bundle.class_names[int(row.argmax())],
            "confidence": row.max().item(),
            "float_prediction": bundle.class_names[bundle.float_classes[node]],
        }
        for node, row in zip(nodes, probabilities, strict=True)
    ]
