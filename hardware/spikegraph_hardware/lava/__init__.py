"""Running an integer network in Lava. Importing this package does not import Lava."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from spikegraph_hardware.bundle import Bundle
    from spikegraph_hardware.lava.stock import StockNetwork

LAVA_VERSION = "0.10.0"
TARGETS = ("graph", "stock")

__all__ = ["stock_network"]


def stock_network(bundle: "Bundle", nodes: Sequence[str | int]) -> "StockNetwork":
    """These nodes' neighbourhood, built from Lava's own Processes and not yet started. Needs Lava in this Python."""
    from spikegraph_hardware import rules
    from spikegraph_hardware.circuit import Circuit
    from spikegraph_hardware.lava.compat import import_lava
    from spikegraph_hardware.lava.limits import require_simulable

    network, _ = bundle.wired_nodes().network.around(bundle.require_examples().positions(nodes))
    rules.check(network)
    circuit = Circuit(network)
    require_simulable(circuit, "The neighbourhood", "Ask for fewer nodes.")
    import_lava()
    from spikegraph_hardware.lava.stock import StockNetwork

    return StockNetwork(circuit)
