"""The fit loop, with early stopping on validation data."""

import math
from collections.abc import Callable
from pathlib import Path

import torch
from torch_geometric.data import Data

from spikegraph import ranks, terminal
from spikegraph.nn.model import Model
from spikegraph.nn.set_sight import RecordingSight, SetSight
from spikegraph.nn.sight import Sight
from spikegraph.settings import ScheduleSettings, require_count
from spikegraph.tasks import Task, task_for
from spikegraph.training.checkpoint import Checkpoint, digest
from spikegraph.training.learner import Learner
from spikegraph.training.plain import BaselineLearner
from spikegraph.training.sets import CarriedLearner, GraphSetLearner
from spikegraph.training.spiking import SightLearner
from spikegraph.training.state import History, State, copy_parameters

VALIDATE_EVERY = 4  # updates. The average of the weights moves too slowly to need a look at each.
_LEAST_PATIENCE = 5  # epochs, however many batches each has
_LEARNERS: dict[type, Callable[..., Learner]] = {
    RecordingSight: CarriedLearner,
    SetSight: GraphSetLearner,
    Sight: SightLearner,
    Model: BaselineLearner,
}


def fit(
    model: Model,
    data: Data,
    *,
    seed: int = 0,
    epochs: int | None = None,
    engine: str = "auto",
    progress: bool = True,
    checkpoint: str | Path | None = None,
) -> History:
    """Train the model afresh on `train_mask`, keep the weights that did best on `val_mask`, and leave eval mode on.

    Training runs on the model's device. In a `torch.distributed` process group, the ranks share the work and end
    with the same weights. No test label is read.

    Args:
        model: A `Sight`.
        data: A PyG graph with labels `y` and those two masks.
        seed: Fixes the starting weights, the spikes and the dropout.
        epochs: At most this many, in place of the model's setting.
        engine: As for the model's `forward`.
        progress: Whether to show a progress bar.
        checkpoint: A file in which to keep the state as training goes. If it is there, training goes on from it.
    """
    return fit_task(model, task_for(data, model).past(), seed, engine, progress, checkpoint, epochs)


@torch.no_grad()
def fit_task(
    model: Model,
    task: Task,
    seed: int,
    engine: str,
    progress: bool,
    checkpoint: str | Path | None,
    epochs: int | None = None,
    earlier: Model | None = None,
) -> History:
    """With `earlier`, of which `model` is a copy, training goes on from its weights."""
    epochs = require_count("epochs", model.settings.schedule.epochs if epochs is None else epochs)
    progress = progress and ranks.rank() == 0
    with terminal.progress("Training", progress) as update:
        state = start(model, task, seed, engine, earlier)
        job = model.settings.flat() | {"seed": int(seed), "epochs": epochs, "classes": model.out_channels}
        if earlier is not None:
            job["earlier run"] = digest(earlier.parameters())
            state.validate()  # so that its weights stay, unless others do better
        saved = None if checkpoint is None else Checkpoint(Path(checkpoint), job, task)
        if saved:
            saved.restore(state, progress)
        history, note = state.history, ""
        while history.epochs < epochs and not _stalled(history, model.settings.schedule):
            state.run_epoch(seed)
            between_checks = math.ceil(VALIDATE_EVERY * history.epochs / history.updates)
            if history.epochs % between_checks == 0 or history.epochs == epochs:
                note = f", validation accuracy {state.validate():.1%}"
            update(history.epochs / epochs, f"epoch {history.epochs}{note}")
            if saved:
                saved.save_if_due(state)
    copy_parameters(state.best, model)
    model.zero_grad()
    return history


@torch.no_grad()
def start(model: Model, task: Task, seed: int, engine: str = "auto", earlier: Model | None = None) -> State:
    """The model at its starting weights, ready for the first epoch."""
    kind = next(learner for known, learner in _LEARNERS.items() if isinstance(model, known))
    model.encoder.keeps_range = earlier is not None
    learner = kind(model.eval(), task, seed, engine)  # its learning rates are scaled by a fresh start's weights
    model.encoder.keeps_range = False
    if earlier is not None:
        copy_parameters(earlier, model)
    return State(learner)


def _stalled(history: History, schedule: ScheduleSettings) -> bool:
    """`patience` counts updates since the validation loss last fell by the fraction `least_progress`."""
    to_beat, since = math.inf, history.epochs
    for check in history.validation:
        if check["nll"] < to_beat:
            to_beat, since = check["nll"] * (1 - schedule.least_progress), check["epoch"]
    limit = max(schedule.patience * history.epochs / max(1, history.updates), min(schedule.patience, _LEAST_PATIENCE))
    return history.epochs - since >= limit
