"""A temperature for each node, whose logarithm is linear in the node's context and in any signals."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from spikegraph_hardware.calibration.any_model import LOG_REACH, Parameters
from spikegraph_hardware.calibration.readout import CONTEXT_WIDTH, Readout

_MOST_DEVIATIONS = 3.0  # of a standardised feature


def features_of(readout: Readout, state: Parameters) -> NDArray:
    """A constant, then the standardised context and signals. Signals that are not given take their mean."""
    readout = readout.with_size(float(state["size"])) if "size" in state else readout  # or the graph's own
    raw, width = readout.context, len(state["mean"])
    if readout.signals is not None and width > CONTEXT_WIDTH:
        raw = np.hstack([raw, readout.signals])
    given = raw.shape[1]
    standard = ((raw - state["mean"][:given]) / state["spread"][:given]).clip(-_MOST_DEVIATIONS, _MOST_DEVIATIONS)
    return np.hstack([np.ones((len(raw), 1)), standard, np.zeros((len(raw), width - given))])


def sharpened(logits: NDArray, features: NDArray, weights: NDArray) -> NDArray:
    return logits * np.exp((features @ weights).clip(-LOG_REACH, LOG_REACH))[:, None]


def node_wise(readout: Readout, temperature: float, state: Parameters) -> NDArray:
    return softmax(sharpened(readout.logits / temperature, features_of(readout, state), state["weights"]), 1)
