"""What a calibrator is given, and what several of them work out from it."""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from scipy.sparse import csr_matrix
from torch import Tensor
from torch.nn.functional import embedding_bag, pad

from spikegraph.data.checks import check_edges
from spikegraph.errors import InputError

_EDGE_BLOCK = 2**12
CONTEXT_WIDTH = 5


@dataclass(frozen=True)
class Readout:
    """A model's output on a graph: checked, on the CPU, in float64."""

    logits: Tensor
    edge_index: Tensor  # without self-loops
    signals: Tensor | None = None  # [nodes, any]: what else the model tells of each node
    given_size: float | None = None  # in place of `typical_size`, which a part of a graph cannot tell

    @cached_property
    def degree(self) -> Tensor:
        return torch.bincount(self.edge_index[1], minlength=len(self.logits)).double()

    @cached_property
    def affinity(self) -> Tensor:
        """Simi-Mailbox's equation 8: the mean of sigmoid(z_i · z_j) over the neighbours j of i. NaN with none."""
        return self.edge_mean(products(self.logits, self.edge_index).sigmoid())

    def edge_mean(self, values: Tensor) -> Tensor:
        """Of [edges] values, over each node's incoming edges. NaN with none."""
        return torch.zeros_like(self.degree).index_add_(0, self.edge_index[1], values) / self.degree

    def neighbour_mean(self, values: Tensor) -> Tensor:
        """Of [nodes, any] values. A node with no neighbours gets its own."""
        if values.dtype != torch.float32:
            return torch.from_numpy(self._means @ values.numpy())
        offsets, sources, weights = map(
            torch.from_numpy, (self._means.indptr[:-1], self._means.indices, self._means.data)
        )
        return embedding_bag(sources, values.contiguous(), offsets, mode="sum", per_sample_weights=weights.float())

    @cached_property
    def _means(self) -> csr_matrix:
        """SciPy's, since torch has no quick product in doubles."""
        sources, targets = torch.cat([self.edge_index, (self.degree == 0).nonzero().t().expand(2, -1)], dim=1).numpy()
        return csr_matrix((1 / self.degree.clamp_min(1).numpy()[targets], (targets, sources)), (len(self.logits),) * 2)

    @cached_property
    def typical_size(self) -> float:
        """The root mean square of all the centred logits."""
        if self.given_size is not None:
            return self.given_size
        return float((self.logits - self.logits.mean(1, keepdim=True)).square().mean().sqrt().clamp_min(1e-30))

    def with_size(self, size: float) -> "Readout":
        return self if size == (self.given_size or self.typical_size) else replace(self, given_size=size)

    def with_bias(self, bias: Tensor) -> "Readout":
        return replace(self, logits=self.logits + bias)

    @cached_property
    def context(self) -> Tensor:
        """[nodes, 5]: what may tell how far a node's logits can be trusted. Their scale only shifts a column."""
        centred = self.logits - self.logits.mean(1, keepdim=True)
        size = (centred.square().mean(1, keepdim=True).sqrt() + self.typical_size / 100).log()
        top = self.logits.topk(min(2, self.logits.shape[1]))
        margin = ((top.values[:, :1] - top.values[:, -1:]) / size.exp() + 0.25).log()
        chosen = torch.zeros_like(centred).scatter_(1, top.indices[:, :1], 1.0)
        near = self.neighbour_mean(torch.cat([chosen, size], dim=1))
        agreement = near.gather(1, top.indices[:, :1])
        return torch.cat([size, margin, agreement, near[:, -1:] - size, self.degree.log1p()[:, None]], dim=1)

    def of_nodes(self, index: Tensor) -> "Readout":
        """These nodes with no edges, but with the affinity and context that they have in the whole graph."""
        signals = None if self.signals is None else self.signals[index]
        return _Nodes(self.logits[index], self.edge_index[:, :0], signals, whole=self, index=index)


@dataclass(frozen=True, kw_only=True)
class _Nodes(Readout):
    whole: Readout
    index: Tensor

    @cached_property
    def affinity(self) -> Tensor:
        return self.whole.affinity[self.index]

    @cached_property
    def context(self) -> Tensor:
        return self.whole.context[self.index]

    @cached_property
    def typical_size(self) -> float:
        return self.whole.typical_size

    def with_size(self, size: float) -> Readout:
        return self if (whole := self.whole.with_size(size)) is self.whole else whole.of_nodes(self.index)

    def with_bias(self, bias: Tensor) -> Readout:
        return self.whole.with_bias(bias).of_nodes(self.index)


@dataclass(frozen=True)
class Labelled:
    """The calibration nodes: the only labels that a calibrator sees. `trained_on` holds positions alone."""

    index: Tensor
    labels: Tensor
    trained_on: Tensor

    def at(self, chosen: Tensor) -> "Labelled":
        return Labelled(self.index[chosen], self.labels[chosen], self.trained_on)


def products(logits: Tensor, edge_index: Tensor) -> Tensor:
    """z_i · z_j for each edge, a block at a time, so that memory does not grow with edges times classes."""
    found = logits.new_empty(edge_index.shape[1])  # small results kept in a list would pin each block's freed memory
    for block, part in zip(edge_index.split(_EDGE_BLOCK, dim=1), found.split(_EDGE_BLOCK), strict=True):
        torch.linalg.vecdot(*(logits.index_select(0, ends) for ends in block), out=part)
    return found


def checked_readout(logits: Tensor, edge_index: Tensor | None, signals: Tensor | None = None) -> Readout:
    logits = torch.as_tensor(logits).detach().cpu().double()
    logits = pad(logits[:, None], (1, 0)) if logits.dim() == 1 else logits  # the log-odds of class 1
    edge_index = torch.zeros(2, 0, dtype=torch.long) if edge_index is None else torch.as_tensor(edge_index).cpu()
    if logits.dim() != 2 or 0 in logits.shape:
        raise InputError(
            f"logits must have shape [nodes, classes], or [nodes] for two classes, not {list(logits.shape)}."
        )
    if not logits.isfinite().all():
        raise InputError(f"The logits of node {int((~logits.isfinite()).nonzero()[0, 0])} are not finite.")
    check_edges(edge_index, len(logits))
    if signals is not None:
        signals = torch.as_tensor(signals).detach().cpu().double()
        if signals.dim() != 2 or len(signals) != len(logits) or not signals.isfinite().all():
            raise InputError(f"signals must be finite, with shape [{len(logits)}, any].")
    return Readout(logits, edge_index[:, edge_index[0] != edge_index[1]].long(), signals)


def positions(index: Tensor, nodes: int, name: str) -> Tensor:
    index = torch.as_tensor(index).cpu()
    if index.dtype == torch.bool and index.shape == (nodes,):
        return index.nonzero().flatten()
    whole = index.numel() == 0 or not (index.is_floating_point() or index.dtype == torch.bool)
    if index.dim() != 1 or not whole or ((index < 0) | (index >= nodes)).any():
        raise InputError(f"{name} must be a mask of {nodes} booleans, or positions from 0 to {nodes - 1}.")
    return index.long()


def checked_labels(readout: Readout, index: Tensor, labels: Tensor, train_index: Tensor | None) -> Labelled:
    nodes, classes = readout.logits.shape
    index, labels = positions(index, nodes, "index"), torch.as_tensor(labels).cpu()
    if len(index) == 0:
        raise InputError("There are no calibration nodes: index is empty.")
    if labels.shape != index.shape:
        raise InputError(
            f"labels must hold one class for each of the {len(index)} calibration nodes, such as y[index], "
            f"and has shape {list(labels.shape)}."
        )
    if ((labels < 0) | (labels >= classes) | (labels != labels.long())).any():
        raise InputError(f"labels must be whole numbers from 0 to {classes - 1}.")
    trained_on = index[:0] if train_index is None else positions(train_index, nodes, "train_index")
    return Labelled(index.clone(), labels.long().clone(), trained_on)
