"""What a model must beat: always guessing the commonest class, and a quick model with no message passing to learn."""

import warnings
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import MaxAbsScaler, normalize
from threadpoolctl import threadpool_limits
from torch import Tensor

from spikegraph.calibration.fitting import sample_of
from spikegraph.data.records import Graph
from spikegraph.nn.encoder import mostly_present, nonzero_entries
from spikegraph.tasks.base import Split, Task

_MOST_ROWS = 20_000
_MOST_FOR_TREES = 400  # features times classes. Beyond it trees are slow, and on words they are also weak.


def with_neighbours_means(graph: Graph, rows: Tensor) -> Any:
    """These nodes' features, beside the mean of their neighbours'."""
    senders, receivers = graph.edge_index.cpu().numpy()
    weights = (
        np.ones(len(senders), np.float32) if graph.edge_weight is None else graph.edge_weight.float().cpu().numpy()
    )
    means = normalize(sparse.csr_matrix((weights, (receivers, senders)), (graph.nodes,) * 2)[rows.numpy()], "l1")
    if mostly_present(graph.x):
        x = graph.x.float().cpu().numpy()
        return np.hstack([x[rows.numpy()], means @ x])
    nodes, columns, values = (each.cpu().numpy() for each in nonzero_entries(graph.x))
    entries = sparse.csr_matrix((values, (nodes, columns)), graph.x.shape)
    return sparse.hstack([entries[rows.numpy()], means @ entries], "csr")


def _of_every_class(model: Any, x: Any, classes: int) -> NDArray:
    probabilities = np.zeros((x.shape[0], classes))
    probabilities[:, model.classes_] = model.predict_proba(x)
    return probabilities


def boosted_trees(x: Any, labels: NDArray, new: Any, classes: int, **settings: Any) -> NDArray:
    x, new = (each.toarray() if sparse.issparse(each) else each for each in (x, new))
    leaves = {"min_samples_leaf": int(np.clip(len(labels) // 20, 1, 20))}
    model = HistGradientBoostingClassifier(early_stopping=False, random_state=0, **leaves | settings)
    return _of_every_class(model.fit(x, labels), new, classes)


def _logistic(x: Any, labels: NDArray, new: Any, classes: int) -> NDArray:
    scaler = MaxAbsScaler().fit(x)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        model = LogisticRegression().fit(scaler.transform(x), labels)
    return _of_every_class(model, scaler.transform(new), classes)


def _sampled(split: Split) -> Split:
    return split.at(sample_of(len(split.rows), _MOST_ROWS))


def baselines(task: Task) -> list[dict[str, Any]]:
    """Each one's `method` and its scores on the test rows. They learn from the training rows."""
    (rows, labels), classes, seen = task.split("test"), len(task.target.names), task.past()
    if not len(rows):
        return []
    train = _sampled(seen.split("train"))
    shares = train.targets.bincount(minlength=classes).double() / len(train.rows)
    guesses = {"the commonest class": shares.expand(len(rows), -1)}
    if shares.max() < 1 and (x := seen.plain_features(train.rows)) is not None:
        trees = len(task.feature_names) * (classes if classes > 2 else 1) <= _MOST_FOR_TREES
        with threadpool_limits(torch.get_num_threads()):
            found = (boosted_trees if trees else _logistic)(
                x, train.targets.numpy(), task.plain_features(rows), classes
            )
        guesses["boosted trees" if trees else "logistic regression"] = torch.from_numpy(found)
    return [{"method": name} | task.target.class_scores(each, labels) for name, each in guesses.items()]
