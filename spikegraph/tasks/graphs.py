"""Graph classification: many graphs or recordings, with a class for each."""

from collections.abc import Iterable, Iterator
from copy import copy
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from spikegraph import calibration
from spikegraph.calibration.base import Calibrator
from spikegraph.data.sets.graphs import PARTS, Graphs
from spikegraph.errors import InputError
from spikegraph.nn.set_sight import SetSight
from spikegraph.tasks.base import Batch, Batches, Part, Split, Task, conformal_places

_STARTING_GRAPHS = 128


def require_no_neighbours(calibrator: str) -> None:
    if calibrator in calibration.NEED_NEIGHBOURS:
        raise InputError(
            f"The {calibrator} calibrator reads a row's neighbours, and a whole graph has none. "
            "Use auto, or confidence-groups, which is Simi-Mailbox without them."
        )


class GraphBatches(Batches):
    """The set stays on the host, and a batch at a time goes to the device."""

    def __init__(self, model: SetSight, graphs: Graphs, train: Split, validation: Split) -> None:
        model.fit_inputs([graphs.members[row] for row in train.rows])
        rows = torch.cat([train.rows, validation.rows]).tolist()
        self._model, self._prepared = model, {row: model.prepared(graphs.members[row]) for row in rows}
        self._train, self._validation = train, validation
        self._size = model.settings.schedule.batch_size or len(train.rows)
        order = torch.randperm(len(train.rows), generator=torch.Generator().manual_seed(0))
        self.start = self._batch(train.at(order[: min(_STARTING_GRAPHS, 2 * self._size)])).graph

    def _batch(self, part: Split) -> Batch:
        members = [self._prepared[row] for row in part.rows.tolist()]
        return Batch(self._model.batch(members), part.targets.to(self._model.device))

    def training(self, seed: int) -> Iterator[Batch]:
        order = torch.randperm(len(self._train.rows), generator=torch.Generator().manual_seed(seed))
        return (self._batch(self._train.at(part)) for part in order.tensor_split(-(-len(order) // self._size)))

    def validation(self) -> Iterator[Batch]:
        parts = torch.arange(len(self._validation.rows)).split(2 * self._size)
        return (self._batch(self._validation.at(part)) for part in parts)


class GraphClassification(Task):
    unit = "graphs"

    def __init__(self, graphs: Any, model: SetSight) -> None:
        if not isinstance(graphs, Graphs):
            raise InputError("This model classifies whole graphs. Give it what sg.load makes of a list of them.")
        for name, member in zip(graphs.ids, graphs.members, strict=True):
            model.require_fit(member, f"The {graphs.kind[:-1]} {name!r}")
        self.graphs, self.links = graphs, torch.zeros(2, 0, dtype=torch.long)
        self.class_names = graphs.class_names

    def split(self, part: Part) -> Split:
        rows = self.graphs.rows(part)
        return Split(rows, self.graphs.labels[rows])

    def inputs(self) -> Iterable[Tensor | None]:
        return (tensor for member in self.graphs.members for tensor in vars(member).values())

    def batches(self, model: Any) -> Batches:
        return GraphBatches(model, self.graphs, self.split("train"), self.split("validation"))

    def head(self, model: Any, embedding: Tensor, batch: Batch) -> Tensor:
        return model.readout(model.counts(embedding), batch.graph)[:, -1]

    def logits(self, model: Any, seed: int, engine: str = "auto") -> Tensor:
        return model.logits_by_time(self.graphs.members, seed, engine)[:, -1]

    def taught(self, added: Split) -> Task:
        task, graphs = copy(self), self.graphs
        labels, parts = graphs.labels.index_copy(0, *added), graphs.parts.index_fill(0, added.rows, 0)
        task.graphs = replace(graphs, labels=labels, parts=parts)
        return task

    def hold_out(self, seed: int) -> Graphs:
        graphs = self.graphs
        if not len(graphs.rows("conformal")):
            by_id = torch.tensor(sorted(graphs.rows("validation").tolist(), key=graphs.ids.__getitem__))
            held = by_id[conformal_places(len(by_id), seed)]
            self.graphs = replace(graphs, parts=graphs.parts.index_fill(0, held, PARTS.index("conformal")))
        return self.graphs

    def calibrate(self, calibrator: Calibrator, logits: Tensor) -> Calibrator:
        require_no_neighbours(calibrator.name)
        return super().calibrate(calibrator, logits)
