"""CaGCN (Wang et al. 2021)."""

import math

from torch import Tensor
from torch.nn.functional import softplus

from spikegraph.calibration.base import Calibrator
from spikegraph.calibration.fitting import State, descend, random_weights
from spikegraph.calibration.readout import Labelled, Readout
from spikegraph.engines.matrices import SparseMatrix
from spikegraph.nn.aggregations.gcn import Gcn

_HIDDEN = 16
_LEAST = 0.05  # of the global temperature


def _adjacency(readout: Readout) -> SparseMatrix:
    adjacency = Gcn().adjacency(readout.edge_index, None, len(readout.logits))
    return adjacency.with_values(adjacency.values.double())


def _temperatures(adjacency: SparseMatrix, gathered: Tensor, state: State) -> Tensor:
    hidden = (gathered @ state["first"] + state["first_bias"]).relu()
    return _LEAST + softplus(adjacency @ (hidden @ state["second"]) + state["second_bias"])


class CaGcn(Calibrator):
    """A temperature for each node, from a two-layer GCN on the logits."""

    name = "cagcn"

    def __init__(self, decay: float = 0.005) -> None:
        super().__init__(decay=decay)

    def _fit(self, readout: Readout, known: Labelled) -> State:
        logits, adjacency = self._tempered(readout), _adjacency(readout)
        near, sources = adjacency.take_rows(known.index).without_empty_columns()
        gathered, own = adjacency.take_rows(sources) @ logits, logits[known.index]
        start = {
            "first": random_weights(logits.shape[1], _HIDDEN),
            "first_bias": logits.new_zeros(_HIDDEN),
            "second": logits.new_zeros(_HIDDEN, 1),
            "second_bias": logits.new_tensor([math.log(math.expm1(1 - _LEAST))]),
        }
        return descend(lambda state: own / _temperatures(near, gathered, state), known.labels, start, **self._weights)

    def _predict(self, readout: Readout) -> Tensor:
        logits, adjacency = self._tempered(readout), _adjacency(readout)
        return (logits / _temperatures(adjacency, adjacency @ logits, self._state)).softmax(1)
