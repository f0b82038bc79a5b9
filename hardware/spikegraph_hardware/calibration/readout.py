"""What a calibrator is given, and what several of them work out from it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix
from scipy.special import expit

_EDGE_BLOCK = 2**12
CONTEXT_WIDTH = 5


@dataclass(frozen=True)
class Readout:
    """A model's output on a graph."""

    logits: NDArray  # [nodes, classes]
    edge_index: NDArray  # without self-loops
    signals: NDArray | None = None  # [nodes, any]: what else the model tells of each node
    given_size: float | None = None  # in place of `typical_size`, which a part of a graph cannot tell

    @classmethod
    def of(cls, logits: NDArray, edge_index: NDArray | None = None, signals: NDArray | None = None) -> "Readout":
        """In float64, and without any self-loops that `edge_index` has."""
        edges = np.zeros((2, 0), np.int64) if edge_index is None else np.asarray(edge_index, np.int64)
        between = edges[0] != edges[1]
        return cls(np.asarray(logits, np.float64), edges if between.all() else edges[:, between], signals)

    @cached_property
    def degree(self) -> NDArray:
        return np.bincount(self.edge_index[1], minlength=len(self.logits)).astype(np.float64)

    @cached_property
    def affinity(self) -> NDArray:
        """Simi-Mailbox's equation 8: the mean of sigmoid(z_i · z_j) over the neighbours j of i. NaN with none."""
        return self.edge_mean(expit(products(self.logits, *self.edge_index)))

    def edge_mean(self, values: NDArray) -> NDArray:
        """Of [edges] values, over each node's incoming edges. NaN with none."""
        totals = np.bincount(self.edge_index[1], values, len(self.logits))
        return totals / np.where(self.degree > 0, self.degree, np.nan)

    @cached_property
    def averaging(self) -> csr_matrix:
        """The matrix that takes the mean over each node's neighbours. A node with none gets its own value."""
        lone = np.flatnonzero(self.degree == 0)
        sources, targets = np.concatenate([self.edge_index, [lone, lone]], axis=1)
        return csr_matrix((1 / self.degree.clip(1)[targets], (targets, sources)), (len(self.logits),) * 2)

    @cached_property
    def _variances(self) -> NDArray:
        return self.logits.var(1)

    @cached_property
    def typical_size(self) -> float:
        """The root mean square of all the centred logits."""
        return self.given_size or max(float(np.sqrt(self._variances.mean())), 1e-30)

    def with_size(self, size: float) -> "Readout":
        return self if size == self.typical_size else replace(self, given_size=size)

    def with_bias(self, bias: NDArray) -> "Readout":
        return replace(self, logits=self.logits + bias)

    @cached_property
    def context(self) -> NDArray:
        """[nodes, 5]: what may tell how far a node's logits can be trusted. Their scale only shifts a column."""
        size = np.sqrt(self._variances) + self.typical_size / 100
        second, first = np.partition(self.logits, -2)[:, -2:].T
        predicted, (sources, targets), log_size = self.logits.argmax(1), self.edge_index, np.log(size)
        agreement = np.nan_to_num(self.edge_mean(predicted[sources] == predicted[targets]), nan=1.0)
        relative_size = np.nan_to_num(self.edge_mean(log_size[sources]) - log_size)
        margin = np.log((first - second) / size + 0.25)
        return np.stack([log_size, margin, agreement, relative_size, np.log1p(self.degree)], axis=1)

    def of_nodes(self, index: NDArray) -> "Readout":
        """These nodes with no edges, but with the affinity and context that they have in the whole graph."""
        signals = None if self.signals is None else self.signals[index]
        return _Nodes(self.logits[index], self.edge_index[:, :0], signals, whole=self, index=index)


@dataclass(frozen=True, kw_only=True)
class _Nodes(Readout):
    whole: Readout
    index: NDArray

    @cached_property
    def affinity(self) -> NDArray:
        return self.whole.affinity[self.index]

    @cached_property
    def context(self) -> NDArray:
        return self.whole.context[self.index]

    @cached_property
    def typical_size(self) -> float:
        return self.whole.typical_size

    def with_size(self, size: float) -> Readout:
        return self if (whole := self.whole.with_size(size)) is self.whole else whole.of_nodes(self.index)

    def with_bias(self, bias: NDArray) -> Readout:
        return self.whole.with_bias(bias).of_nodes(self.index)


def products(logits: NDArray, sources: NDArray, targets: NDArray) -> NDArray:
    """z_i · z_j for each edge, a block at a time, so that memory does not grow with edges times classes."""
    found = np.empty(len(sources), logits.dtype)
    for start in range(0, len(found), _EDGE_BLOCK):
        block = slice(start, start + _EDGE_BLOCK)
        np.einsum("ec,ec->e", logits.take(sources[block], 0), logits.take(targets[block], 0), out=found[block])
    return found
