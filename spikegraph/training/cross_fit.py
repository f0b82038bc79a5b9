"""Use every label twice: to learn from, and, by a model that did not learn from it, to calibrate."""

from typing import Any

import torch

from spikegraph.nn.model import Model
from spikegraph.support import ranks, terminal
from spikegraph.tasks import Task
from spikegraph.training.loop import Fit

FOLDS = 5


def cross_fit(model: Model, task: Any, epochs: int, seed: int, engine: str, progress: bool) -> Task:
    """Train for `epochs` on all but each fold of `task.pool()`, and last on all of it, with which the model ends.

    Returns the task with the fold of each row of the pool, and the [folds, nodes, classes] logits of the models
    that left one out. More labels make larger logits, so they are scaled to the last model's size, which is
    measured on the other nodes and takes no label.
    """
    pool = task.pool()
    ids = pool.rows if task.graph.ids is None else task.graph.ids[pool.rows]
    order = ids.argsort()[torch.randperm(len(ids), generator=torch.Generator().manual_seed(seed))]
    folds = torch.empty_like(order)
    folds[order[pool.targets[order].argsort(stable=True)]] = torch.arange(len(order)) % FOLDS  # stratified
    logits = torch.empty(FOLDS + 1, task.graph.nodes, model.out_channels)
    others = torch.ones(task.graph.nodes, dtype=torch.bool).index_fill(0, pool.rows, False)
    with terminal.progress("Cross-fitting", progress and ranks.rank() == 0) as update:
        for fold in range(FOLDS + 1):
            update(fold / (FOLDS + 1), f"model {fold + 1} of {FOLDS + 1}")
            Fit(model, task.learning_from(pool.at(folds != fold)), seed, engine).run_unwatched(epochs)
            logits[fold] = task.logits(model, seed, engine)
    sizes = logits.var(2, correction=0)[:, others if others.any() else slice(None)].mean(1).sqrt()
    return task.with_folds(folds, logits[:-1] * (sizes[-1] / sizes[:-1].clamp_min(1e-12))[:, None, None])
