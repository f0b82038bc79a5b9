"""The fit loop, with early stopping on validation data."""

import math
from dataclasses import asdict
from pathlib import Path

import torch
from torch_geometric.data import Data

from spikegraph import terminal
from spikegraph.data.checks import check_graph, labelled_nodes
from spikegraph.errors import InputError
from spikegraph.nn.baselines import Baseline
from spikegraph.nn.sight import Sight
from spikegraph.settings import require_count
from spikegraph.training import ranks
from spikegraph.training.batches import Labelled
from spikegraph.training.checkpoint import Checkpoint
from spikegraph.training.plain import BaselineLearner
from spikegraph.training.spiking import SightLearner
from spikegraph.training.state import History, State

VALIDATE_EVERY = 4  # updates. The average of the weights moves too slowly to need a look at each.
_LEAST_PATIENCE = 5  # epochs, however many batches each has


def fit(
    model: Sight | Baseline,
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
        seed: Fixes the starting weights, the spikes and the dropout.
        epochs: At most this many, in place of the model's setting.
        checkpoint: A file in which to keep the state as training goes. If it is there, training goes on from it.
    """
    epochs = model.settings.epochs if epochs is None else epochs
    require_count("epochs", epochs)
    progress = progress and ranks.rank() == 0
    with torch.no_grad(), terminal.progress("Training", progress) as update:
        state = start(model, data, seed, engine)
        saved = None if checkpoint is None else _checkpoint(Path(checkpoint), model, data, seed, epochs)
        if saved:
            saved.restore(state, progress)
        history, note = state.history, ""
        while history.epochs < epochs and not _stalled(history, model.settings.patience):
            state.run_epoch(seed)
            if (
                history.epochs % math.ceil(VALIDATE_EVERY * history.epochs / history.updates) == 0
                or history.epochs == epochs
            ):
                note = f", validation accuracy {state.validate():.1%}"
            update(history.epochs / epochs, f"epoch {history.epochs}{note}")
            if saved:
                saved.save_if_due(state)
    model.load_state_dict(state.best.state_dict())
    model.zero_grad()
    return history


@torch.no_grad()
def start(model: Sight | Baseline, data: Data, seed: int, engine: str = "auto") -> State:
    """The model at its starting weights, ready for the first epoch."""
    check_graph(data, len(model.encoder.low))
    splits = _split(data, "train_mask", model), _split(data, "val_mask", model)
    if isinstance(model, Sight):
        return State(model.eval(), SightLearner(model, data, *splits, seed, engine))
    return State(model.eval(), BaselineLearner(model, data, *splits, seed))


def _stalled(history: History, patience: int) -> bool:
    """`patience` counts updates."""
    waited = history.epochs - history.best_epoch
    return bool(history.validation) and waited >= max(
        patience * history.epochs / history.updates, min(patience, _LEAST_PATIENCE)
    )


def _split(data: Data, name: str, model: Sight | Baseline) -> Labelled:
    index, labels = labelled_nodes(data, name, model.out_channels)
    if not len(index):
        raise InputError(f"{name} selects no node. Training needs some nodes to learn from and some to validate on.")
    return Labelled(index.cpu(), labels.cpu())


def _checkpoint(path: Path, model: Sight | Baseline, data: Data, seed: int, epochs: int) -> Checkpoint:
    job = asdict(model.settings) | {"seed": int(seed), "epochs": int(epochs), "classes": model.out_channels}
    graph = [data[name] for name in ("x", "edge_index", "edge_weight") if name in data]
    return Checkpoint(path, job, [*graph, *_split(data, "train_mask", model), *_split(data, "val_mask", model)])
