"""Matplotlib pictures. Each function draws on `ax`, or on a new figure, and returns the axis."""

from spikegraph.report.activity import energy, raster, rates
from spikegraph.report.doubt import (
    error_against_confidence,
    errors_by_iteration,
    errors_by_layer,
    neighbourhood,
    spikes,
)
from spikegraph.report.reliability import affinity_gaps, clusters, reliability

__all__ = [
    "affinity_gaps",
    "clusters",
    "energy",
    "error_against_confidence",
    "errors_by_iteration",
    "errors_by_layer",
    "neighbourhood",
    "raster",
    "rates",
    "reliability",
    "spikes",
]
