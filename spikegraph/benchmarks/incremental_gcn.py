"""What an exact incremental GCN would do for a change, counted from the difference between two whole passes.

It is given every saving that we know: the normalisation is factored, so a new edge rescales only its ends' messages;
a value that did not change, a ReLU's zero included, is not passed on; and an input current is corrected in place.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from torch import nn

from spikegraph.data.records import Graph
from spikegraph.nn.baselines import Baseline

_SAME = 1e-12  # two passes in doubles differ by less, where nothing changed
_TOP_LEVEL = 15


class IncrementalGcn:
    def __init__(self, model: Baseline, graph: Graph, clip_at: float | None = None) -> None:
        """With `clip_at`, activations have four bits, up to that quantile of those that are not zero."""
        layers = [model.aggregation.plain_parameters(conv)[:2] for conv in model.convs]
        self._convs = len(layers)
        layers += [(each.weight.t(), each.bias) for each in model.readout.modules() if isinstance(each, nn.Linear)]
        self._layers = [[each.detach().double().numpy() for each in layer] for layer in layers]
        self._first = (model.features(graph.x) @ layers[0][0].detach()).double().numpy()
        self._clip_at, self._steps = clip_at, dict[int, float]()
        self.move_to(graph.edge_index.numpy())

    def _activated(self, depth: int, currents: NDArray) -> NDArray:
        values = currents.clip(0)
        if self._clip_at is None:
            return values
        if depth not in self._steps:
            self._steps[depth] = float(np.quantile(values[values > 0], self._clip_at)) / _TOP_LEVEL
        return (values / self._steps[depth]).round().clip(max=_TOP_LEVEL) * self._steps[depth]

    def move_to(self, edge_index: NDArray) -> None:
        nodes = len(self._first)
        edges = sparse.csr_matrix((np.ones(edge_index.shape[1]), tuple(edge_index[::-1])), (nodes, nodes))
        edges += sparse.identity(nodes)
        self._degrees, self._sent, self._activations = np.diff(edges.indptr), [], []
        scaling, messages = self._degrees[:, None] ** -0.5, self._first
        for depth, (weight, bias) in enumerate(self._layers):
            if depth:
                self._activations.append(self._activated(depth, self.logits))
                messages = self._activations[-1] @ weight
            if depth < self._convs:
                self._sent.append(scaling * messages)
                messages = scaling * (edges @ self._sent[-1])
            self.logits: NDArray = messages + bias

    def multiply_adds_to(self, edge_index: NDArray) -> int:
        """For one new undirected edge, which these edges hold beside the present ones."""
        degrees, sent, activations, total = self._degrees, self._sent, self._activations, 0
        self.move_to(edge_index)
        for before, after in zip(sent, self._sent, strict=True):
            total += (np.abs(after - before) > _SAME).sum(1) @ degrees
            total += 4 * after.shape[1]  # at each end, the new message and the rescaled current
        for before, after, (weight, _) in zip(activations, self._activations, self._layers[1:], strict=True):
            total += (np.abs(after - before) > _SAME).sum() * weight.shape[1]
        return int(total)
