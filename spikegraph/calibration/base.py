"""The interface that every calibrator has."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, nll_loss

from spikegraph import calibration
from spikegraph.calibration.scaling import fit_temperature
from spikegraph.data.checks import check_edges
from spikegraph.errors import InputError

Self = TypeVar("Self", bound="Calibrator")


@dataclass(frozen=True)
class Readout:
    """A model's output on a graph: checked, on the CPU, in float64."""

    logits: Tensor
    edge_index: Tensor


@dataclass(frozen=True)
class Labelled:
    """The calibration nodes: the only labels that a calibrator sees."""

    index: Tensor
    labels: Tensor


class Calibrator(ABC):
    """Fit on some labelled nodes, then give probabilities for this graph or another.

    Attributes:
        name: The name that `create` takes.
        can_change_class: Whether the most probable class can differ from that of the logits.
        settings: After `fit`, the settings in use, whether given or chosen by cross-validation.
    """

    name: ClassVar[str]
    can_change_class: ClassVar[bool] = False

    def __init__(self) -> None:
        self.settings: dict[str, Any] = {}
        self._classes: int | None = None
        self._state: dict[str, Tensor] = {}

    @property
    def temperature(self) -> float:
        """The single best temperature, which every method fits first."""
        self._require_fitted()
        return self.settings["temperature"]

    def fit(
        self: Self,
        logits: Tensor,
        edge_index: Tensor,
        index: Tensor,
        labels: Tensor,
        train_index: Tensor | None = None,
    ) -> Self:
        """Fit on the nodes `index` (positions or a mask), whose classes are `labels`.

        `logits` covers the whole graph. `train_index` tells where the model was trained, and holds no labels.
        """
        readout = _checked_readout(logits, edge_index)
        known = _checked_labels(readout, index, labels)
        if train_index is not None:
            _positions(train_index, len(readout.logits), "train_index")
        self._classes = readout.logits.shape[1]
        self.settings = {"temperature": fit_temperature(readout.logits[known.index], known.labels)}
        self._state = self._fit(readout, known)
        fitted = nll_loss(self._probabilities(readout)[known.index].log(), known.labels)
        if self._state and not fitted <= cross_entropy(readout.logits[known.index], known.labels):
            # Worse than no calibration, even on the nodes that it was fitted to.
            self._state, self.settings = {}, {"temperature": self.temperature, "fell_back_to_temperature": True}
        return self

    def predict_proba(self, logits: Tensor, edge_index: Tensor) -> Tensor:
        """Probabilities, [nodes, classes], on the device of `logits`."""
        self._require_fitted()
        readout = _checked_readout(logits, edge_index)
        if readout.logits.shape[1] != self._classes:
            raise InputError(f"The calibrator was fitted on {self._classes} classes, not {readout.logits.shape[1]}.")
        given = torch.as_tensor(logits)
        return self._probabilities(readout).to(given.device, torch.promote_types(given.dtype, torch.float32))

    def _probabilities(self, readout: Readout) -> Tensor:
        return self._predict(readout) if self._state else (readout.logits / self.temperature).softmax(1)

    def _require_fitted(self) -> None:
        if self._classes is None:
            raise RuntimeError(f"The {self.name} calibrator is not fitted. Call fit first.")

    @abstractmethod
    def _fit(self, readout: Readout, known: Labelled) -> dict[str, Tensor]:
        """What `_predict` needs beyond the global temperature, in float64. With nothing, that temperature is used."""

    def _predict(self, readout: Readout) -> Tensor:
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{key}={value!r}' for key, value in self.settings.items())})"


def to_json(calibrator: Calibrator) -> dict[str, Any]:
    calibrator._require_fitted()
    state = {name: value.tolist() for name, value in calibrator._state.items()}
    return {"method": calibrator.name, "classes": calibrator._classes, "settings": calibrator.settings, "state": state}


def from_json(saved: dict[str, Any]) -> Calibrator:
    calibrator = calibration.create(saved["method"])
    calibrator._classes, calibrator.settings = saved["classes"], saved["settings"]
    calibrator._state = {name: torch.tensor(value, dtype=torch.float64) for name, value in saved["state"].items()}
    return calibrator


def _checked_readout(logits: Tensor, edge_index: Tensor) -> Readout:
    logits, edge_index = torch.as_tensor(logits).detach().cpu().double(), torch.as_tensor(edge_index).cpu()
    if logits.dim() != 2 or 0 in logits.shape:
        raise InputError(f"logits must have shape [nodes, classes], not {list(logits.shape)}.")
    if not logits.isfinite().all():
        raise InputError(f"The logits of node {int((~logits.isfinite()).nonzero()[0, 0])} are not finite.")
    check_edges(edge_index, len(logits))
    return Readout(logits, edge_index.long())


def _positions(index: Tensor, nodes: int, name: str) -> Tensor:
    index = torch.as_tensor(index).cpu()
    if index.dtype == torch.bool and index.shape == (nodes,):
        return index.nonzero().flatten()
    whole = index.numel() == 0 or not (index.is_floating_point() or index.dtype == torch.bool)
    if index.dim() != 1 or not whole or ((index < 0) | (index >= nodes)).any():
        raise InputError(f"{name} must be a mask of {nodes} booleans, or positions from 0 to {nodes - 1}.")
    return index.long()


def _checked_labels(readout: Readout, index: Tensor, labels: Tensor) -> Labelled:
    nodes, classes = readout.logits.shape
    index, labels = _positions(index, nodes, "index"), torch.as_tensor(labels).cpu()
    if len(index) == 0:
        raise InputError("There are no calibration nodes: index is empty.")
    if labels.shape != index.shape:
        raise InputError(
            f"labels must hold one class for each of the {len(index)} calibration nodes, such as y[index], "
            f"and has shape {list(labels.shape)}."
        )
    if labels.is_floating_point() or ((labels < 0) | (labels >= classes)).any():
        raise InputError(f"labels must be whole numbers from 0 to {classes - 1}.")
    return Labelled(index, labels.long())
