"""The interface that every calibrator has."""

import json
from abc import ABC, abstractmethod
from copy import copy
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, nll_loss

from spikegraph import atomic, calibration
from spikegraph.calibration.fitting import State, require_weight
from spikegraph.calibration.readout import CONTEXT_WIDTH, Labelled, Readout, checked_labels, checked_readout
from spikegraph.calibration.scaling import fit_temperature
from spikegraph.data.readers.limits import require_readable
from spikegraph.errors import InputError

FORMAT_KEY, FORMAT = "calibrator_format", 1
Self = TypeVar("Self", bound="Calibrator")


class Calibrator(ABC):
    """Fit on some labelled nodes, then give probabilities for this graph or another.

    Attributes:
        name: The name that `create` takes.
        can_change_class: Whether the most probable class can differ from that of the logits.
        settings: After `fit`, the settings in use, whether given or chosen by cross-validation.
    """

    name: ClassVar[str]
    can_change_class = False
    _hops: ClassVar[int] = 0
    _walks_edges: ClassVar[bool] = False  # else it reads only what `Readout.of_nodes` keeps

    def __init__(self, **weights: float) -> None:
        for name, weight in weights.items():
            require_weight(name, weight)
        self._weights = weights  # of penalties; a fit reports them among its settings
        self.settings: dict[str, Any] = {}
        self._classes: int | None = None
        self._state: State = {}

    @property
    def temperature(self) -> float:
        """The single best temperature, which every method fits first."""
        self._require_fitted()
        return self.settings["temperature"]

    @property
    def reads_signals(self) -> bool:
        """Whether it was fitted with `signals`, and uses them."""
        return any(key.endswith("mean") and len(each) > CONTEXT_WIDTH for key, each in self._state.items())

    @property
    def reach(self) -> int:
        """How many edges away a node's probabilities look, once `localised`."""
        return self._hops if self._state else 0

    def localised(self: Self, readout: Readout) -> Self:
        """A copy that reads nothing of the graph as a whole, so that it can be applied to a part."""
        local = copy(self)
        local._state = self._state | self._local_state(readout) if self._state else {}
        return local

    def _local_state(self, readout: Readout) -> State:
        return {}

    def fit(
        self: Self,
        logits: Tensor,
        edge_index: Tensor | None,
        index: Tensor,
        labels: Tensor,
        train_index: Tensor | None = None,
        *,
        signals: Tensor | None = None,
    ) -> Self:
        """Fit on the nodes `index` (positions or a mask), whose classes are `labels`.

        `logits` covers the whole graph: [nodes, classes], or for two classes the [nodes] log-odds of the second.
        `edge_index` may be None, unless the method is one for graphs.
        `train_index` tells where the model was trained, and holds no labels.
        `signals`, [nodes, any], is whatever else may tell how far to trust a node. `node-wise` and `auto` read it.
        """
        with torch.inference_mode(False), torch.no_grad():
            self._require_edges(edge_index, self._hops > 0)
            readout = checked_readout(logits, edge_index, signals)
            self._fit_checked(readout, checked_labels(readout, index, labels, train_index))
        self.settings |= {"without_edges": True} if edge_index is None and self.reach else {}
        return self

    def _require_edges(self, edge_index: Tensor | None, needed: bool) -> None:
        if edge_index is None and needed:
            raise InputError(f"This {self.name} calibrator reads each node's neighbours, so it needs edge_index.")

    def save(self, path: str | Path) -> None:
        """Write the fitted calibrator as JSON, which `sg.calibration.load` opens."""
        atomic.write_bytes(Path(path), json.dumps({FORMAT_KEY: FORMAT} | to_json(self)).encode())

    def _fit_checked(self: Self, readout: Readout, known: Labelled) -> Self:
        self._classes = readout.logits.shape[1]
        self.settings = {"temperature": fit_temperature(readout.logits[known.index], known.labels)}
        self._state = self._fit(readout, known) if self._classes > 1 else {}
        self.settings |= self._weights if self._state else {}
        fitted = nll_loss(self._probabilities(readout)[known.index].log(), known.labels)
        if self._state and not fitted <= cross_entropy(readout.logits[known.index], known.labels):
            # Worse than no calibration, even on the nodes that it was fitted to.
            self._state, self.settings = {}, {"temperature": self.temperature, "fell_back_to_temperature": True}
        return self

    def predict_proba(
        self, logits: Tensor, edge_index: Tensor | None = None, *, signals: Tensor | None = None
    ) -> Tensor:
        """Probabilities, [nodes, classes], on the device of `logits`."""
        self._require_fitted()
        edge_index = None if "without_edges" in self.settings else edge_index
        self._require_edges(edge_index, self.reach > 0 and "without_edges" not in self.settings)
        readout = checked_readout(logits, edge_index, signals)
        if readout.logits.shape[1] != self._classes:
            raise InputError(f"The calibrator was fitted on {self._classes} classes, not {readout.logits.shape[1]}.")
        given = torch.as_tensor(logits)
        return self._probabilities(readout).to(given.device, torch.promote_types(given.dtype, torch.float32))

    def _probabilities(self, readout: Readout) -> Tensor:
        return self._predict(readout) if self._state else (readout.logits / self.temperature).softmax(1)

    def _tempered(self, readout: Readout, rows: Tensor | slice = slice(None)) -> Tensor:
        return readout.logits[rows] / self.temperature

    def _require_fitted(self) -> None:
        if self._classes is None:
            raise RuntimeError(f"The {self.name} calibrator is not fitted. Call fit first.")

    @abstractmethod
    def _fit(self, readout: Readout, known: Labelled) -> State:
        """What `_predict` needs beyond the global temperature, in float64. With nothing, that temperature is used."""

    def _predict(self, readout: Readout) -> Tensor:
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{key}={value!r}' for key, value in self.settings.items())})"


def on_part(calibrator: Calibrator, logits: Tensor, edge_index: Tensor, rows: Tensor) -> Tensor:
    """`predict_proba` at some rows, without its checks. Everything within their `reach` must be in the part."""
    between = edge_index[0] != edge_index[1]
    readout = Readout(logits, edge_index if between.all() else edge_index[:, between])
    if calibrator._walks_edges:
        return calibrator._probabilities(readout)[rows]
    return calibrator._probabilities(readout.of_nodes(rows))


def to_json(calibrator: Calibrator) -> dict[str, Any]:
    calibrator._require_fitted()
    state = {name: value.tolist() for name, value in calibrator._state.items()}
    return {"method": calibrator.name, "classes": calibrator._classes, "settings": calibrator.settings, "state": state}


def from_json(saved: dict[str, Any]) -> Calibrator:
    calibrator = calibration.create(saved["method"])
    calibrator._classes, calibrator.settings = saved["classes"], saved["settings"]
    calibrator._state = {name: torch.tensor(value, dtype=torch.float64) for name, value in saved["state"].items()}
    return calibrator


def read(path: Path) -> Calibrator:
    require_readable(path)
    try:
        saved = json.loads(path.read_bytes())
        if (version := saved[FORMAT_KEY]) <= FORMAT:
            calibrator = from_json(saved)
            calibrator.predict_proba(torch.zeros(1, saved["classes"]), torch.zeros(2, 0, dtype=torch.long))
            return calibrator
    except (ValueError, LookupError, TypeError, AttributeError, RuntimeError) as error:
        raise InputError(f"{path} is not a saved calibrator, or is damaged or cut short.") from error
    raise InputError(f"{path} has format {version}, and this spikegraph reads up to {FORMAT}. Upgrade spikegraph.")
