"""Matplotlib pictures. Each function draws on `ax`, or on a new figure, and returns the axis."""

from spikegraph.report.activity import energy, raster, rates

__all__ = ["energy", "raster", "rates"]
