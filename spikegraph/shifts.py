"""Distribution shifts, for your own graph or as the published benchmarks. docs/shifts.md has the protocols."""

from spikegraph.data.concept_graphs import cbas, twitch
from spikegraph.data.shifts import concept, covariate, structural

__all__ = ["cbas", "concept", "covariate", "structural", "twitch"]
