"""The fit loop: Adam, a running average of the weights, and early stopping on validation data."""

import math
from copy import deepcopy
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch_geometric.data import Data

from spikegraph import terminal
from spikegraph.data.checks import labelled_nodes
from spikegraph.engines.hashing import derive_seed
from spikegraph.errors import InputError
from spikegraph.nn.baselines import Baseline
from spikegraph.nn.sight import Sight
from spikegraph.settings import require_count
from spikegraph.training.learner import Learner
from spikegraph.training.plain import BaselineLearner
from spikegraph.training.spiking import SightLearner

# What is validated, and kept, is a running average of the weights. It moves too slowly to need a look at every update.
AVERAGE_OVER = 10
VALIDATE_EVERY = 4


@dataclass
class History:
    """How a fit went.

    Attributes:
        epochs: How many ran.
        best_epoch: The one whose weights were kept.
        validation: For each check, its `epoch`, `accuracy` and `nll`.
    """

    epochs: int = 0
    best_epoch: int = 0
    validation: list[dict[str, float]] = field(default_factory=list)


def fit(
    model: Sight | Baseline,
    data: Data,
    *,
    seed: int = 0,
    epochs: int | None = None,
    engine: str = "auto",
    progress: bool = True,
) -> History:
    """Train the model afresh on `train_mask`, keep the weights that did best on `val_mask`, and leave eval mode on.

    Training runs on the model's device. No test label is read.

    Args:
        seed: Fixes the starting weights, the spikes and the dropout.
        epochs: At most this many, in place of the model's setting.
    """
    epochs = model.settings.epochs if epochs is None else epochs
    require_count("epochs", epochs)
    device = next(model.parameters()).device
    (train, labels), (validation, answers) = (_split(data, name, model, device) for name in ("train_mask", "val_mask"))
    graph = Data(**{name: data[name].to(device) for name in ("x", "edge_index", "edge_weight") if name in data})
    with torch.no_grad(), terminal.progress("Training", progress) as update:
        learner: Learner = (
            SightLearner(model, graph, train, labels, validation, seed, engine)
            if isinstance(model, Sight)
            else BaselineLearner(model, graph, train, labels, validation, seed)
        )
        state = _State(model.eval(), learner)
        while state.history.epochs < epochs and state.history.epochs - state.history.best_epoch < model.settings.patience:
            updates = state.run_epoch(seed)
            if state.history.epochs % math.ceil(VALIDATE_EVERY / updates) == 0 or state.history.epochs == epochs:
                accuracy = state.validate(answers)
                update(state.history.epochs / epochs, f"epoch {state.history.epochs}, validation accuracy {accuracy:.1%}")
    model.load_state_dict(state.best.state_dict())
    model.zero_grad()
    return state.history


def _split(data: Data, name: str, model: Sight | Baseline, device: torch.device) -> tuple[Tensor, Tensor]:
    index, labels = labelled_nodes(data, name, model.out_channels)
    if not len(index):
        raise InputError(f"{name} selects no node. Training needs some nodes to learn from and some to validate on.")
    return index.to(device), labels.to(device)


class _State:
    """Everything that one epoch hands to the next."""

    def __init__(self, model: nn.Module, learner: Learner) -> None:
        self.model, self.learner, self.history = model, learner, History()
        self.averaged, self.best = deepcopy(model), deepcopy(model)
        self.optimiser = torch.optim.Adam(learner.groups, fused=True)
        self.updates = 0

    def run_epoch(self, seed: int) -> int:
        self.history.epochs += 1
        before = self.updates
        for _ in self.learner.updates(derive_seed(seed, self.history.epochs)):
            self.optimiser.step()
            self.updates += 1
            for mean, latest in zip(self.averaged.parameters(), self.model.parameters(), strict=True):
                mean.lerp_(latest, 1 / min(self.updates, AVERAGE_OVER))
        return self.updates - before

    def validate(self, answers: Tensor) -> float:
        logits = self.learner.validation_logits(self.averaged)
        accuracy, nll = (logits.argmax(1) == answers).float().mean().item(), cross_entropy(logits, answers).item()
        if not math.isfinite(nll):
            raise InputError(f"Training diverged at epoch {self.history.epochs}. Lower learning_rate.")
        if all(nll < earlier["nll"] for earlier in self.history.validation):
            self.history.best_epoch = self.history.epochs
            self.best.load_state_dict(self.averaged.state_dict())
        self.history.validation.append({"epoch": self.history.epochs, "accuracy": accuracy, "nll": nll})
        return accuracy
