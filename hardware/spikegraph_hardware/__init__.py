"""The hardware side of spikegraph. It needs NumPy and SciPy, and never imports torch or spikegraph."""

from spikegraph_hardware.errors import BundleError, LavaError
from spikegraph_hardware.storage import read_bundle

__all__ = ["BundleError", "LavaError", "read_bundle"]
