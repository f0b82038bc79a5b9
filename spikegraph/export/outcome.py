"""What Lava read out, calibrated and scored."""

from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from spikegraph import metrics
from spikegraph.errors import InputError
from spikegraph.export.assessment import accuracy, quantisation
from spikegraph.export.bundling import Exported, calibration_notices
from spikegraph.tasks.target import Classes
from spikegraph_hardware.activity import Activity
from spikegraph_hardware.bundle import Bundle
from spikegraph_hardware.lava.comparison import Comparison


@dataclass(frozen=True)
class Deployment:
    """The outcome of `sg.deploy`. docs/lava.md explains each field of the summary.

    Attributes:
        rates: The last layer's spike rates in Lava, a row for each node that was asked for, or each graph's mean.
        probabilities: The calibrated ones of those rows. None for a user's own module.
        output: What a user's own module returns when its layers give the integer network's spikes.
    """

    target: str
    lava_version: str
    seconds: float
    on_host: list[str]
    spikes_compared: int
    spikes_mismatched: int
    layers: list[dict[str, int]]
    nodes: int
    chip: dict[str, Any]
    quantisation: dict[str, Any]
    notices: list[str]
    rates: Tensor = field(repr=False)
    output: Any = field(repr=False)
    graphs: int | None = None
    same_class_as_float: int | None = None
    changed_by_calibrator: int | None = None
    accuracy_float: float | None = None
    accuracy_lava: float | None = None
    calibrator: str | None = None
    calibrated: dict[str, float] | None = None
    predictions: list[dict[str, Any]] | None = None
    probabilities: Tensor | None = field(default=None, repr=False)
    _names: tuple[list[str], list[str]] = field(default=([], []), repr=False)  # of the nodes, and of the classes
    _remarks: dict[str, list[bool]] = field(default_factory=dict, repr=False)

    def summary(self) -> dict[str, Any]:
        """What `spikegraph deploy --json` prints."""
        return {each.name: getattr(self, each.name) for each in fields(self) if each.repr}

    def table(self) -> pd.DataFrame:
        """A row for each node or graph, with the first columns of `sg.predict`."""
        if self.probabilities is None:
            raise InputError("A user's own layers give no classes. Read `output` or `rates`.")
        key = "node" if self.graphs is None else "graph"
        return Classes(self._names[1]).table(key, self._names[0], self.probabilities).assign(**self._remarks)


class LavaOutput(NamedTuple):
    target: str
    version: str
    seconds: float
    comparison: Comparison
    rows: NDArray  # the nodes that Lava ran
    counts: NDArray  # their last layer's levels, summed over the steps
    host_transform: bool = False


def conclude(
    exported: Exported, activity: Activity, lava: LavaOutput, chip: dict[str, Any], asked: NDArray | None = None
) -> Deployment:
    """`activity` is the reference's on the whole graph. `asked` holds the rows that were asked for, if not all were."""
    bundle, recording = exported.bundle, exported.bundle.require_recording()
    network, nodes = recording.network, np.arange(len(recording.node_ids)) if asked is None else asked
    # A calibrator or a head may read other nodes. Those that Lava did not run come from the reference.
    counts = activity.counts
    counts[lava.rows] = lava.counts
    rates, output = counts / network.top_count, None
    if bundle.calibrator is None and exported.chain and exported.graph:
        output = exported.chain.head(exported.graph, [*(each.rates() for each in activity.layers[:-1]), rates])
    on_host = {
        "encoder": bundle.blueprint is not None,
        "first transform": lava.host_transform,
        "attention": any(layer.target_groups > 1 for layer in network.layers) or has_attention(bundle),
        "head" if bundle.calibrator is None else "readout": True,
    }
    return Deployment(
        target=lava.target,
        lava_version=lava.version,
        seconds=lava.seconds,
        on_host=[part for part, there in on_host.items() if there],
        spikes_compared=lava.comparison.compared,
        spikes_mismatched=lava.comparison.mismatched,
        layers=[vars(layer) for layer in lava.comparison.layers],
        nodes=len(nodes),
        chip=chip,
        quantisation=quantisation(bundle, activity.counts),
        notices=[*calibration_notices(bundle), *activity.overflows()],
        rates=torch.from_numpy(rates[nodes]).float(),
        output=output,
        **({} if bundle.calibrator is None else _classified(bundle, counts, nodes, asked is not None)),
    )


def has_attention(bundle: Bundle) -> bool:
    return bundle.blueprint is not None and any(layer.attention is not None for layer in bundle.blueprint.layers)


def _classified(bundle: Bundle, counts: NDArray, nodes: NDArray, listed: bool) -> dict[str, Any]:
    recording, names = bundle.require_recording(), bundle.class_names
    probabilities, in_float = bundle.probabilities(counts), recording.float_classes
    classes, uncalibrated = probabilities.argmax(1), recording.readout.logits(counts).argmax(1)
    scored = nodes[recording.labels[nodes] >= 0] if listed else recording.test_nodes
    predictions = [
        {
            "node": recording.node_ids[node],
            "prediction": names[classes[node]],
            "confidence": probabilities[node].max().item(),
            "float_prediction": None if in_float is None else names[in_float[node]],
        }
        for node in (nodes if listed else ())
    ]
    return {
        "same_class_as_float": None if in_float is None else int((classes == in_float)[nodes].sum()),
        "changed_by_calibrator": int((classes != uncalibrated)[nodes].sum()),
        "accuracy_float": accuracy(recording, in_float, scored),
        "accuracy_lava": accuracy(recording, classes, scored),
        "calibrator": bundle.require_calibrator()["method"],
        "calibrated": metrics.summary(probabilities[scored], recording.labels[scored]) if len(scored) else None,
        "predictions": predictions or None,
        "probabilities": torch.from_numpy(probabilities[nodes]),
        "_names": ([recording.node_ids[node] for node in nodes], names),
    }
