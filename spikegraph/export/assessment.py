"""What a bundle needs of a chip, and what rounding cost it."""

from dataclasses import asdict, fields
from typing import Any

from numpy.typing import NDArray

from spikegraph_hardware.bundle import Bundle, Loss
from spikegraph_hardware.chip import fit_of
from spikegraph_hardware.circuit import Circuit
from spikegraph_hardware.network import Network
from spikegraph_hardware.rules import error_current_fits


def chip_fit(network: Network) -> dict[str, Any]:
    fit = fit_of(Circuit(network))
    return asdict(fit) | {"checks": fit.checks() | {"error_current_fits": error_current_fits(network)}}


def quantisation(bundle: Bundle, counts: NDArray) -> dict[str, Any]:
    """`counts` is the integer network's output on the whole graph."""

    def accuracy(classes: NDArray) -> float | None:
        return float((classes == bundle.labels)[bundle.test_nodes].mean()) if len(bundle.test_nodes) else None

    lost = {each.name: sum(getattr(loss, each.name) for loss in bundle.losses) for each in fields(Loss)}
    after = bundle.readout.logits(counts).argmax(1)
    return lost | {"accuracy_before": accuracy(bundle.float_classes), "accuracy_after": accuracy(after)}
