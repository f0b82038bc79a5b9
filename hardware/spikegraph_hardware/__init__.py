"""The hardware side of spikegraph. Opening and running a bundle needs NumPy and SciPy, and nothing imports torch."""

from spikegraph_hardware.errors import BundleError, LavaError, RegisterWarning
from spikegraph_hardware.storage import read_bundle

__all__ = ["BundleError", "LavaError", "RegisterWarning", "read_bundle"]
