"""Learning rules and the fit loop."""

from spikegraph.training.loop import fit
from spikegraph.training.state import History

__all__ = ["History", "fit"]
