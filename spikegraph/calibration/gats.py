"""Graph attention temperature scaling (Hsu et al. 2022)."""

import math

import torch
from torch import Tensor
from torch.nn.functional import leaky_relu, pad, softplus
from torch_geometric.utils import softmax

from spikegraph.calibration.fitting import State
from spikegraph.calibration.readout import Labelled, Readout, products
from spikegraph.calibration.temperature_network import Network, TemperatureNetwork, copies_of
from spikegraph.nn.aggregations.gat import ATTENTION_SLOPE, Gat
from spikegraph_hardware.hashing import mix

_HEADS = 8
_LEAST = 0.05  # of the global temperature; also the least gamma


def _fingerprint(readout: Readout) -> Tensor:
    """Tells the graph that the calibrator was fitted on from any other, whatever the order of its edges."""
    sources, targets = readout.edge_index
    return torch.tensor([len(readout.logits), int(mix(mix(sources) + targets).sum()) % 2**52], dtype=torch.float64)


class _Attention:
    """Equation 12 of the Simi-Mailbox paper at some nodes. What no parameter affects is worked out once."""

    def __init__(self, readout: Readout, targets: Tensor, trained_on: Tensor) -> None:
        logits = readout.logits
        adjacency = Gat().adjacency(readout.edge_index, None, len(logits))
        near, sources = adjacency.take_rows(targets).without_empty_columns()
        self.pattern, self.rows = near.pattern, near.pattern.rows()
        edges = torch.stack([sources[near.pattern.columns], targets[self.rows]])
        self.products = products(logits, edges)

        distance = torch.full((len(logits),), 2).index_fill_(0, trained_on, 0)
        senders, receivers = readout.edge_index
        distance[receivers[(distance[senders] == 0) & (distance[receivers] > 0)]] = 1
        self.source_distance, self.target_distance = distance[edges]

        ranked = logits[sources].sort(1).values
        self.ranked = (ranked - ranked[:, :1]) / (ranked[:, -1:] - ranked[:, :1]).clamp_min(1e-30)
        confidence = logits.softmax(1).amax(1, keepdim=True)
        self.relative_confidence = (confidence - readout.neighbour_mean(confidence))[targets]

    def temperatures(self, state: State) -> Tensor:
        """[targets, copies], of parameters with a last dimension of copies."""
        gammas = pad(state["gammas"].clamp_min(_LEAST), (0, 0, 0, 1), value=1.0)
        of_source, of_target = (gammas.index_select(0, each) for each in (self.source_distance, self.target_distance))
        logits = leaky_relu(self.products[:, None] / (of_source * of_target), ATTENTION_SLOPE)
        weights = softmax(logits, self.rows, num_nodes=self.pattern.height) * of_source
        messages = torch.tensordot(self.ranked, state["heads"], 1).index_select(0, self.pattern.columns)
        messages = messages * weights[:, None]
        gathered = messages.new_zeros(self.pattern.height, *messages.shape[1:]).index_add(0, self.rows, messages)
        by_head = softplus((state["omega"] * self.relative_confidence)[:, None] + gathered)
        return (by_head.mean(1) + state["offset"]).clamp_min(_LEAST)


class Gats(TemperatureNetwork):
    """A temperature for each node, by attention over its neighbours' sorted logits.

    Distance to the training nodes counts on the graph that it was fitted on. Another graph has none.
    Each option left out is chosen by the cross-validated NLL of the calibration nodes.

    Args:
        decay: The pull of the weights towards their start, which gives the global temperature.
        epochs: How many steps of Adam.
    """

    name = "gats"
    _hops = 1

    def __init__(self, decay: float | None = None, epochs: int | None = None) -> None:
        super().__init__(decay, epochs)

    def _start(self, classes: int) -> State:
        heads = torch.linspace(-0.1, 0.1, _HEADS, dtype=torch.float64).repeat(classes, 1) / classes
        return {
            "heads": heads,
            "gammas": heads.new_ones(2),
            "omega": heads.new_zeros(1),
            "offset": heads.new_tensor([1 - math.log(2)]),
        }

    def _network(self, readout: Readout, known: Labelled) -> Network:
        return _Attention(readout, known.index, known.trained_on).temperatures

    def _fit(self, readout: Readout, known: Labelled) -> State:
        return super()._fit(readout, known) | {"trained_on": known.trained_on.double(), "graph": _fingerprint(readout)}

    def _local_state(self, readout: Readout) -> State:
        return {"trained_on": self._state["trained_on"][:0]}

    def _predict(self, readout: Readout) -> Tensor:
        trained_on = self._state["trained_on"].long()
        same_graph = self._state["graph"].equal(_fingerprint(readout))
        attention = _Attention(readout, torch.arange(len(readout.logits)), trained_on if same_graph else trained_on[:0])
        return (readout.logits / (self.temperature * attention.temperatures(copies_of(self._state)))).softmax(1)
