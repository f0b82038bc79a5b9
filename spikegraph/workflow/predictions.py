"""Predict with a run, on its own graph or a new one, and explain a prediction."""

import json
import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor
from torch_geometric.data import Data

from spikegraph.calibration.fitting import State
from spikegraph.data.loading import GraphLike, load
from spikegraph.data.records import Names, class_names
from spikegraph.errors import DriftWarning, InputError
from spikegraph.runs import Run
from spikegraph.settings import require_count
from spikegraph.uncertainty import novelty
from spikegraph.uncertainty.explanation import Explanation, explain_node
from spikegraph.uncertainty.mistakes import probably_wrong
from spikegraph.uncertainty.scorers import conformal_threshold
from spikegraph.uncertainty.scores import Evidence


def _graph_for(run: Run, graph: GraphLike | None, reading: dict[str, Any]) -> Data:
    if graph is None and not any(value is not None and value != () for value in reading.values()):
        return run.data
    if isinstance(graph, Data) and graph.x is not None and not reading:
        data = Data(**graph.to_dict()).cpu()  # features already, as `load` with `like` makes them
        if data.get("schema") and run.data.get("schema") and _meanings(data) != _meanings(run.data):
            raise InputError("This graph's columns were not read as the run's were. Load it with like=run.data.")
    else:
        data = load(graph, like=run.data, **reading)
    if data.num_features != run.model.in_channels:
        raise InputError(
            f"The model was trained on {run.model.in_channels} features, and this graph has {data.num_features}."
        )
    return data


def _meanings(data: Data) -> dict[str, Any]:
    return {key: value for key, value in json.loads(data.schema).items() if key not in ("roles", "directed")}


def _sets(classes: list[str], probabilities: Tensor, threshold: float) -> list[list[str]]:
    names, order = np.array(classes, object), probabilities.argsort(dim=1, descending=True, stable=True).numpy()
    sizes = (probabilities >= threshold).sum(1).tolist()
    return [names[ranked[:size]].tolist() for ranked, size in zip(order, sizes, strict=True)]


def _scores(fitted: State, evidence: Evidence, probabilities: Tensor, new_graph: bool) -> dict[str, Tensor]:
    unfamiliar = novelty.unfamiliar(fitted, evidence)
    if new_graph and (unusual := novelty.drift(fitted, unfamiliar)) is not None:
        warnings.warn(
            f"This graph has drifted from the training graph: {unusual:.0%} of its nodes are unusual, against 5% "
            "there. Confidences and prediction sets may not hold on it. The column `unfamiliar` shows which nodes.",
            DriftWarning,
            stacklevel=3,
        )
    combined = {"probably_wrong": probably_wrong(fitted, evidence, probabilities), "unfamiliar": unfamiliar}
    return combined | evidence.columns(probabilities)


def predict(
    run: Run, graph: GraphLike | None = None, *, coverage: float | None = None, scores: bool = True, **reading: Any
) -> pd.DataFrame:
    """A row for each node: its id, class, calibrated confidence, each class's probability, and its scores.

    Args:
        graph: Anything that `load` takes, with `load`'s keywords. Left out, the run's own graph.
        coverage: Adds `prediction_set`, a list of classes that holds the true one for this fraction of nodes.
        scores: Adds the columns of docs/uncertainty.md, and warns if a new graph has drifted.
    """
    data, classes = _graph_for(run, graph, reading), class_names(run.data)
    output, new_graph = run.output(data), data is not run.data
    probabilities = output.probabilities(run.calibrator)
    if scores or coverage is not None:
        fitted = run.scorers.fit(run.output if new_graph else lambda: output, run.calibrator, scores)
    confidence, predicted = probabilities.max(1)
    columns = {
        "node": Names.of(data).nodes,
        "prediction": np.array(classes, object)[predicted.numpy()],
        "confidence": confidence.numpy(),
    }
    columns |= {f"probability_{name}": column.numpy() for name, column in zip(classes, probabilities.t(), strict=True)}
    if coverage is not None:
        sets = _sets(classes, probabilities, conformal_threshold(fitted["held_out"], coverage))
        columns["prediction_set"] = pd.Series(sets, dtype=object)
    if scores:
        measured = _scores(fitted, output.evidence, probabilities, new_graph)
        columns |= {name: column.float().numpy() for name, column in measured.items()}
    return pd.DataFrame(columns)


def explain(run: Run, node: str | int, graph: GraphLike | None = None, *, top: int = 5, **reading: Any) -> Explanation:
    """Which features, neighbours and edges support this node's class, and which add to its doubt.

    Args:
        node: Its id.
        graph: As for `predict`.
        top: How many of each to list.
    """
    require_count("top", top)
    data = _graph_for(run, graph, reading)
    names = replace(Names.of(data), classes=class_names(run.data))
    return explain_node(run.output(data), run.calibrator, names, names.row_of(node), top)
