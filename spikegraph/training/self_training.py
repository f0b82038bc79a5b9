"""Calibrated self-training (Wang et al. 2021), as the Simi-Mailbox paper uses it."""

from collections.abc import Callable
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data

from spikegraph import calibration
from spikegraph.data.checks import labelled_nodes
from spikegraph.errors import InputError
from spikegraph.nn.baselines import Baseline
from spikegraph.nn.sight import Sight
from spikegraph.training.loop import fit
from spikegraph.training.state import History

THRESHOLD = 0.8


def self_train(
    model: Sight | Baseline,
    data: Data,
    logits_of: Callable[[], Tensor],
    rounds: int,
    calibrator: str | None,
    threshold: float = THRESHOLD,
    checkpoint: Path | None = None,
    **options: Any,
) -> tuple[History, list[dict[str, float]]]:
    """Fit, then `rounds` times take the confident predictions as labels and fit afresh.

    The model ends with the weights of the round that did best on validation. Returns that round's history, and what
    each round did. `options` go to `fit`.
    """
    if not (isinstance(rounds, int) and rounds >= 0 and 0 < threshold < 1):
        raise InputError(
            f"Self-training takes at least 0 rounds and a threshold between 0 and 1, not {rounds!r} and {threshold!r}."
        )
    history = fit(model, data, checkpoint=checkpoint, **options)
    if not rounds:
        return history, []
    validation, labels = labelled_nodes(data, "val_mask", model.out_channels)
    taught = Data(**data.to_dict())
    taught.y = data.y.flatten().where(data.train_mask | data.val_mask, -1)
    reserved = data.val_mask | data.get("conformal_mask", False)
    record: list[dict[str, float]] = []
    for number in range(rounds + 1):
        logits = logits_of()
        accuracy = (logits[validation].argmax(1) == labels).double().mean().item()
        if all(accuracy > earlier["validation_accuracy"] for earlier in record):
            best = history, deepcopy(model.state_dict())
        record.append(
            {
                "round": number,
                "pseudo_labels": int(taught.train_mask.sum() - data.train_mask.sum()),
                "validation_accuracy": accuracy,
            }
        )
        if number == rounds:
            break
        probabilities = logits.softmax(1)
        if calibrator is not None:
            fitted = calibration.create(calibrator).fit(logits, data.edge_index, validation, labels, data.train_mask)
            probabilities = fitted.predict_proba(logits, data.edge_index)
        confidence, predicted = probabilities.max(1)
        added = (confidence > threshold) & ~taught.train_mask & ~reserved
        if not added.any():
            break
        taught.y, taught.train_mask = torch.where(added, predicted, taught.y), taught.train_mask | added
        history = fit(
            model, taught, checkpoint=checkpoint and checkpoint.with_name(f"{checkpoint.name}.{number + 1}"), **options
        )
    model.load_state_dict(best[1])
    return best[0], record
