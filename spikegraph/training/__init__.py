"""Learning rules and the fit loop."""

from spikegraph.training.loop import History, fit

__all__ = ["History", "fit"]
