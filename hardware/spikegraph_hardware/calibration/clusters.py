"""Simi-Mailbox and its grouping by confidence alone: a temperature for each cluster of nodes."""

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist
from scipy.special import softmax

from spikegraph_hardware.calibration.any_model import Parameters
from spikegraph_hardware.calibration.readout import Readout


def points_of(logits: NDArray, affinity: NDArray, scaling: NDArray) -> NDArray:
    """[confidence, scaled affinity]. A node with no neighbours takes the typical affinity."""
    origin, unit, typical = scaling
    return np.stack([softmax(logits, 1).max(1), (np.nan_to_num(affinity, nan=typical) - origin) / unit], axis=1)


def nearest(points: NDArray, centroids: NDArray) -> NDArray:
    return cdist(points, centroids).argmin(1)


def _by_cluster(logits: NDArray, affinity: NDArray, state: Parameters) -> NDArray:
    clusters = nearest(points_of(logits, affinity, state["scaling"]), state["centroids"])
    return softmax(logits / state["temperatures"][clusters, None], 1)


def simi_mailbox(readout: Readout, temperature: float, state: Parameters) -> NDArray:
    return _by_cluster(readout.logits, readout.affinity, state)


def confidence_groups(readout: Readout, temperature: float, state: Parameters) -> NDArray:
    return _by_cluster(readout.logits, np.zeros(len(readout.logits)), state)
