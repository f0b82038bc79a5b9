"""Learning rules and the fit loop."""

from spikegraph.training.loop import fit

__all__ = ["fit"]
