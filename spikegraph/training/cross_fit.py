"""Use every label twice: to learn from, and, by a model that did not learn from it, to calibrate."""

import torch
from torch import Tensor

from spikegraph import ranks, terminal
from spikegraph.nn.model import Model
from spikegraph.tasks.nodes import NodeClassification
from spikegraph.training.loop import Fit

FOLDS = 5


def cross_fit(model: Model, task: NodeClassification, epochs: int, seed: int, engine: str, progress: bool) -> Tensor:
    """Train for `epochs` on all but each fold of `task.pool()`, and last on all of it, with which the model ends.

    Returns the pool's logits, each from the model that left it out.
    """
    pool = task.pool()
    ids = pool.rows if task.graph.ids is None else task.graph.ids[pool.rows]
    order = ids.argsort()[torch.randperm(len(ids), generator=torch.Generator().manual_seed(seed))]
    folds = torch.empty_like(order)
    folds[order[pool.targets[order].argsort(stable=True)]] = torch.arange(len(order)) % FOLDS  # stratified
    left_out = torch.zeros(len(order), model.out_channels)
    with terminal.progress("Cross-fitting", progress and ranks.rank() == 0) as update:
        for fold in range(FOLDS + 1):
            update(fold / (FOLDS + 1), f"model {fold + 1} of {FOLDS + 1}")
            Fit(model, task.learning_from(pool.at(folds != fold)), seed, engine).run_unwatched(epochs)
            if (held := folds == fold).any():
                left_out[held] = task.logits(model, seed, engine)[pool.rows[held]]
    return left_out
