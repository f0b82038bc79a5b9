"""CaGCN and GATS: a small graph network gives each node a multiple of the global temperature."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix
from scipy.special import softmax

from spikegraph_hardware.aggregations import ATTENTION_SLOPE, GatEdges, GcnEdges
from spikegraph_hardware.calibration.any_model import Parameters
from spikegraph_hardware.calibration.readout import Readout, products
from spikegraph_hardware.hashing import mix

LEAST = 0.05  # of the global temperature; also GATS's least gamma


def _softplus(values: NDArray) -> NDArray:
    return np.logaddexp(0, values)


def _adjacency(backbone: GcnEdges, readout: Readout) -> csr_matrix:
    return backbone.adjacency(readout.edge_index, np.ones(readout.edge_index.shape[1]), len(readout.logits))


def cagcn(readout: Readout, temperature: float, state: Parameters) -> NDArray:
    logits, adjacency = readout.logits / temperature, _adjacency(GcnEdges(), readout)
    hidden = (adjacency @ logits @ state["first"] + state["first_bias"]).clip(0)
    return softmax(logits / (LEAST + _softplus(adjacency @ (hidden @ state["second"]) + state["second_bias"])), 1)


def fingerprint(readout: Readout) -> NDArray:
    """Tells the graph that GATS was fitted on from any other, whatever the order of its edges."""
    sources, targets = readout.edge_index
    return np.array([len(readout.logits), int(mix(mix(sources) + targets).sum()) % 2**52], np.float64)


class GatsInputs(NamedTuple):
    """What GATS reads of each node, which none of its parameters affects."""

    distance: NDArray  # to the nearest training node: 0, 1, or 2 for any further
    ranked: NDArray  # the sorted logits, scaled to run from 0 to 1
    relative_confidence: NDArray  # [nodes, 1]: its own less its neighbours' mean

    @classmethod
    def of(cls, readout: Readout, trained_on: NDArray) -> "GatsInputs":
        (senders, receivers), distance = readout.edge_index, np.full(len(readout.logits), 2)
        distance[receivers[np.isin(senders, trained_on)]] = 1
        distance[trained_on] = 0
        ranked, confidence = np.sort(readout.logits), softmax(readout.logits, 1).max(1, keepdims=True)
        ranked = (ranked - ranked[:, :1]) / (ranked[:, -1:] - ranked[:, :1]).clip(1e-30)
        return cls(distance, ranked, confidence - readout.averaging @ confidence)


def gats(readout: Readout, temperature: float, state: Parameters) -> NDArray:
    """Equation 12 of the Simi-Mailbox paper. Only the graph that it was fitted on has training nodes."""
    trained_on = state["trained_on"].astype(np.int64)
    if len(trained_on) and not np.array_equal(state["graph"], fingerprint(readout)):
        trained_on = trained_on[:0]
    inputs, attention = GatsInputs.of(readout, trained_on), _adjacency(GatEdges(), readout)
    gammas, edges = np.append(state["gammas"].clip(LEAST), 1.0)[inputs.distance], attention.tocoo()
    scores = products(readout.logits, edges.col, edges.row) / (gammas[edges.col] * gammas[edges.row])
    scores = np.maximum(scores, ATTENTION_SLOPE * scores)
    attention.data *= np.exp(scores - np.maximum.reduceat(scores, attention.indptr[:-1])[edges.row])  # no row is empty
    gathered = GatEdges().smoothing(attention) @ (gammas[:, None] * (inputs.ranked @ state["heads"]))
    by_head = _softplus(state["omega"] * inputs.relative_confidence + gathered)
    multiples = (by_head.mean(1, keepdims=True) + state["offset"]).clip(LEAST)
    return softmax(readout.logits / (temperature * multiples), 1)
