"""CaGCN (Wang et al. 2021)."""

import math

from torch import Tensor
from torch.nn.functional import cross_entropy, softplus

from spikegraph.calibration.base import Calibrator
from spikegraph.calibration.fitting import State, descend, random_weights, require_weight
from spikegraph.calibration.readout import Labelled, Readout
from spikegraph.engines.matrices import SparseMatrix
from spikegraph.nn.aggregations.gcn import Gcn

_HIDDEN, _EPOCHS = 16, 200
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
        super().__init__()
        require_weight("decay", decay)
        self._decay = decay

    def _fit(self, readout: Readout, known: Labelled) -> State:
        self.settings["decay"] = self._decay
        logits, adjacency = readout.logits / self.temperature, _adjacency(readout)
        near, sources = adjacency.take_rows(known.index).without_empty_columns()
        gathered, own = adjacency.take_rows(sources) @ logits, logits[known.index]
        start = {
            "first": random_weights(logits.shape[1], _HIDDEN),
            "first_bias": logits.new_zeros(_HIDDEN),
            "second": logits.new_zeros(_HIDDEN, 1),
            "second_bias": logits.new_tensor([math.log(math.expm1(1 - _LEAST))]),
        }
        return descend(
            lambda state: cross_entropy(own / _temperatures(near, gathered, state), known.labels),
            start,
            self._decay,
            _EPOCHS,
        )

    def _predict(self, readout: Readout) -> Tensor:
        logits, adjacency = readout.logits / self.temperature, _adjacency(readout)
        return (logits / _temperatures(adjacency, adjacency @ logits, self._state)).softmax(1)
