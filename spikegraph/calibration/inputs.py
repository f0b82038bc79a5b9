"""What a calibrator is given, checked."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from spikegraph.data.checks import check_edges
from spikegraph.support.errors import InputError
from spikegraph_hardware.calibration.readout import Readout


@dataclass(frozen=True)
class Labelled:
    """The calibration nodes: the only labels that a calibrator sees. `trained_on` holds positions alone."""

    index: Tensor
    labels: Tensor
    trained_on: Tensor

    def at(self, chosen: Tensor) -> "Labelled":
        return Labelled(self.index[chosen], self.labels[chosen], self.trained_on)


def logits_at(readout: Readout, rows: Tensor | slice = slice(None)) -> Tensor:
    return torch.from_numpy(readout.logits)[rows]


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
    return Readout.of(logits.numpy(), edge_index.numpy(), None if signals is None else signals.numpy())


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
