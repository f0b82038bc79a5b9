"""What a network needs of a chip, and what rounding cost it."""

from collections.abc import Sequence
from dataclasses import asdict, fields
from typing import Any

from numpy.typing import NDArray

from spikegraph.profiling.costs import COST_MODELS, HEADLINE
from spikegraph.profiling.events import bundle_events
from spikegraph_hardware.activity import Activity, Registers
from spikegraph_hardware.blueprint import Loss
from spikegraph_hardware.bundle import Bundle, Recording
from spikegraph_hardware.chip import size_of
from spikegraph_hardware.network import Network
from spikegraph_hardware.placement import Cores, Placement


def chip_fit(bundle: Bundle, placement: Placement, activity: Activity, part: Network | None = None) -> dict[str, Any]:
    """`activity` is that of the bundle's network, or of this `part` of it.

    The energy is the ideal count of events that `profile` makes, and so a lower bound for the circuit.
    """
    stages = bundle_events(bundle, part).stages.values()
    return placed(placement, activity, sum(map(COST_MODELS[HEADLINE].joules, stages)))


def placed(placement: Cores, activity: Registers, joules: float) -> dict[str, Any]:
    traffic = placement.traffic(activity).tocoo()
    between_chips = traffic.row // placement.chip.cores != traffic.col // placement.chip.cores
    return asdict(size_of(placement.circuit)) | {
        "cores": placement.cores,
        "chips": placement.chips,
        "spikes_crossing_cores": int(traffic.sum()),
        "spikes_crossing_chips": int(traffic.data[between_chips].sum()),
        "ticks": placement.circuit.ticks,
        "energy_joules": joules,
        "widths": [asdict(width) for width in activity.widths()],
        "checks": placement.checks() | activity.checks(),
    }


def accuracy(recording: Recording, classes: NDArray | None, nodes: NDArray) -> float | None:
    return None if classes is None or not len(nodes) else float((classes == recording.labels)[nodes].mean())


def total_loss(losses: Sequence[Loss]) -> dict[str, Any]:
    return {each.name: sum(getattr(loss, each.name) for loss in losses) for each in fields(Loss)}


def quantisation(bundle: Bundle, counts: NDArray) -> dict[str, Any]:
    """`counts` is the integer network's output on the whole graph. Both accuracies are after calibration."""
    recording = bundle.require_recording()
    classes = bundle.probabilities(counts).argmax(1) if bundle.calibrator else None
    return total_loss(recording.losses) | {
        "spikes_differing": recording.spikes_differing,
        "accuracy_before": accuracy(recording, recording.float_classes, recording.test_nodes),
        "accuracy_after": accuracy(recording, classes, recording.test_nodes),
    }
