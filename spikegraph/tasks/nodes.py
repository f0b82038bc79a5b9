"""Node classification: one graph, a class for each node, and masks for the splits."""

from copy import copy

import torch
from torch import Tensor
from torch_geometric.data import Data

from spikegraph.calibration.base import Calibrator
from spikegraph.data import timeline
from spikegraph.data.checks import SHIFTED_SPLITS, check_mask
from spikegraph.data.records import Graph, class_names
from spikegraph.errors import InputError
from spikegraph.nn.encoder import rows_of
from spikegraph.nn.model import Model
from spikegraph.tasks.base import Batch, Batches, Part, Split, Task, conformal_places
from spikegraph.tasks.node_batches import SampledBatches, WholeBatches

_REQUIRED = {"train": "train_mask", "validation": "val_mask"}
_MASKS = _REQUIRED | {"conformal": "conformal_mask", "test": "test_mask", "ood": "ood_test_mask"}


class NodeClassification(Task):
    def __init__(self, data: Data, features: int, classes: int) -> None:
        self.graph, self._data, self._classes = Graph.of(data, features), data, classes
        names = class_names(data) if "class_names" in data else []
        self.class_names = names if len(names) == classes else list(map(str, range(classes)))
        self.links = self.graph.edge_index
        self._splits: dict[Part, Split] = {}

    def split(self, part: Part) -> Split:
        if part not in self._splits:
            absent = part not in _REQUIRED and _MASKS[part] not in self._data
            self._splits[part] = Split(*torch.zeros(2, 0, dtype=torch.long)) if absent else self._read(_MASKS[part])
        return self._splits[part]

    def _read(self, name: str) -> Split:
        mask, labels, nodes = self._data.get(name), self._data.y, self.graph.nodes
        if mask is None or labels is None:
            raise InputError(f"The graph needs labels `y` and a `{name}`. PyG's RandomNodeSplit adds masks.")
        check_mask(name, mask, nodes)
        if labels.numel() != nodes or labels.is_floating_point():
            raise InputError(f"y must hold one whole class number for each of the {nodes} nodes.")
        if name in _REQUIRED.values() and not mask.any():
            raise InputError(
                f"{name} selects no node. Training needs some nodes to learn from and some to validate on."
            )
        split = Split(mask.nonzero().flatten().cpu(), labels.flatten()[mask].long().cpu())
        for node, label in zip(*split.at((split.targets < 0) | (split.targets >= self._classes)), strict=True):
            raise InputError(
                f"Node {node} in {name} has label {label}, and the model's classes are 0 to {self._classes - 1}."
            )
        return split

    def batches(self, model: Model) -> Batches:
        kind = SampledBatches if model.settings.schedule.batch_size else WholeBatches
        return kind(model, self.graph, familiar_features(self._data), self.split("train"), self.split("validation"))

    def head(self, model: Model, embedding: Tensor, batch: Batch) -> Tensor:
        return model.classify(embedding, batch.graph.adjacencies)

    def logits(self, model: Model, seed: int, engine: str = "auto") -> Tensor:
        return model.logits(self.graph, seed, engine).cpu()

    def past(self) -> Task:
        data = timeline.training_graph(self._data)
        return self if data is self._data else NodeClassification(data, data.num_features, self._classes)

    def taught(self, added: Split) -> Task:
        return self.learning_from(self.split("train").joined(added))

    def learning_from(self, rows: Split) -> Task:
        task = copy(self)
        task._splits = self._splits | {"train": rows}
        return task

    def pool(self) -> Split:
        """The rows that cross-fitting both learns from and calibrates on."""
        return self.split("train").joined(self.split("validation"))

    @property
    def cross_fitted(self) -> bool:
        return "fold_logits" in self._data

    def _out_of_fold(self) -> tuple[Tensor, Tensor, Tensor]:
        """Logits and edges of a copy of the graph for each fold, and where each row of the pool is left out.

        A calibrator may read a node's neighbours, and their logits too must come from a model that lacked its label.
        """
        logits, nodes = self._data.fold_logits, self.graph.nodes
        links = torch.cat([self.links + fold * nodes for fold in range(len(logits))], dim=1)
        return logits.flatten(0, 1), links, self.pool().rows + self._data.pool_folds * nodes

    def unlearnt(self, calibrator: Calibrator, probabilities: Tensor) -> Tensor:
        if not self.cross_fitted:
            return probabilities
        logits, links, rows = self._out_of_fold()
        return probabilities.index_copy(0, self.pool().rows, calibrator.predict_proba(logits, links)[rows])

    def calibrate(self, calibrator: Calibrator, logits: Tensor) -> Calibrator:
        if self.cross_fitted:
            return calibrator.fit(*self._out_of_fold(), self.pool().targets)
        return super().calibrate(calibrator, logits)

    def hold_out(self, seed: int) -> Data:
        data = self._data = Data(**self._data.to_dict())  # a shallow copy: the caller's graph stays as it is
        _, validation, test = self.split("train"), self.split("validation"), self.split("test")  # checked up front
        none = torch.zeros(self.graph.nodes, dtype=torch.bool)
        data.test_mask = none.index_fill(0, test.rows, True)
        if "conformal_mask" in data:
            data.conformal_mask = data.conformal_mask & ~(data.train_mask | data.val_mask | data.test_mask)
        elif len(places := conformal_places(len(validation.rows), seed)):
            by_id = (
                validation.rows
                if self.graph.ids is None
                else validation.rows[self.graph.ids[validation.rows].argsort()]
            )
            data.conformal_mask = none.index_fill(0, by_id[places], True)
            data.val_mask = data.val_mask & ~data.conformal_mask
            self._splits["validation"] = validation.at(data.val_mask[validation.rows])
        return data


def familiar_features(data: Data) -> Tensor:
    """The rows that an encoder may be fitted to: all but those of nodes that a shift put out of distribution."""
    shifted = [data[name] for name in SHIFTED_SPLITS if name in data]
    return rows_of(data.x, (~torch.stack(shifted).any(0)).nonzero().flatten()) if shifted else data.x
