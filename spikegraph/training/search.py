"""Train several candidates side by side, and drop the poor ones early. Only validation rows judge them."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypedDict

import torch

from spikegraph import ranks, terminal
from spikegraph.calibration.scaling import fit_temperature
from spikegraph.errors import DivergenceError
from spikegraph.nn.model import Model
from spikegraph.tasks import Task
from spikegraph.training.loop import Fit

# After so many epochs, a candidate goes on if its loss is within this fraction of the best one's.
RUNGS = (20, 0.15), (48, 0.05), (100, 0.0)


class Trial(TypedDict):
    name: str
    epochs: int
    validation_loss: float | None  # None if it diverged
    kept: bool


@torch.no_grad()
def validation_loss(task: Task, logits: torch.Tensor, labels: torch.Tensor) -> float:
    """At the best temperature, since calibration will mend the logits' scale."""
    return task.loss(logits.double() / fit_temperature(logits.double(), labels), labels).item()


def _loss_after(fit: Fit, epochs: int, update: Callable[..., None]) -> float:
    try:
        fit.run(epochs, update)
    except DivergenceError:
        return math.inf
    # Each rank holds its own rows, so their losses are pooled.
    logits, labels = fit.state.learner.validation_logits(fit.state.best)
    loss = validation_loss(fit.state.learner.task, logits.cpu(), labels.cpu()) if len(labels) else 0.0
    total, rows = ranks.add_up(logits.new_tensor([loss * len(labels), len(labels)])).tolist()
    return total / rows


def race(
    candidates: Mapping[str, Callable[[], tuple[Model, Task]]],
    seed: int,
    engine: str,
    progress: bool,
    rungs: Sequence[tuple[int, float]] = RUNGS,
) -> list[Trial]:
    """Every candidate's last loss, the best first. Of those that tie, the earlier wins."""
    fits: dict[str, Any] = dict.fromkeys(candidates)
    trials = {name: Trial(name=name, epochs=0, validation_loss=None, kept=True) for name in candidates}
    with terminal.progress("Choosing", progress and ranks.rank() == 0) as update:
        for number, (epochs, margin) in enumerate(rungs):
            if len(fits) == 1:
                break
            losses = {}
            for place, name in enumerate(fits):
                fit = fits[name] = fits[name] or Fit(*candidates[name](), seed, engine)
                done = (number + place / len(fits)) / len(rungs)
                losses[name] = loss = _loss_after(fit, epochs, partial(_told, update, done, name))
                trials[name] |= {"epochs": fit.history.epochs, "validation_loss": loss if loss < math.inf else None}
            fits = {name: fit for name, fit in fits.items() if losses[name] <= min(losses.values()) * (1 + margin)}
    ranked = [trial | {"kept": name in fits} for name, trial in trials.items()]
    return sorted(ranked, key=lambda trial: (not trial["kept"], trial["validation_loss"] or math.inf))


def _told(update: Callable[..., None], done: float, name: str, _: float, note: str) -> None:
    update(done, f"{name}, {note}")
