"""Predict with a run, on its own graph or a new one, and explain a prediction."""

import json
import warnings
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch_geometric.data import Data

from spikegraph.data.checks import check_graph, labelled_nodes
from spikegraph.data.loading import Graph, load
from spikegraph.data.names import class_names, node_ids, node_position
from spikegraph.errors import DriftWarning, InputError
from spikegraph.runs import Run
from spikegraph.settings import require_count
from spikegraph.uncertainty import conformal
from spikegraph.uncertainty.explanation import Explanation, explain_node
from spikegraph.uncertainty.mistakes import MistakeScore
from spikegraph.uncertainty.novelty import NoveltyScore
from spikegraph.uncertainty.pc_errors import observe
from spikegraph.uncertainty.scores import gather_evidence
from spikegraph.workflow.models import output_of

_FEWEST_FAMILIAR = 50


def _probabilities(run: Run, data: Data) -> Tensor:
    return output_of(run.model, data, run.seed).probabilities(run.calibrator)


def _graph_for(run: Run, graph: Graph | None, reading: dict[str, Any]) -> Data:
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
    check_graph(data, run.model.in_channels)
    return data


def _meanings(data: Data) -> dict[str, Any]:
    return {key: value for key, value in json.loads(data.schema).items() if key not in ("roles", "directed")}


def _sets(run: Run, at_home: Tensor, probabilities: Tensor, coverage: float) -> list[list[str]]:
    none = torch.zeros(0, dtype=torch.long)
    index, labels = (
        labelled_nodes(run.data, "conformal_mask", run.model.out_channels)
        if "conformal_mask" in run.data
        else (none, none)
    )
    members = probabilities >= conformal.threshold(at_home[index], labels, coverage)
    names, order = (
        np.array(class_names(run.data), object),
        probabilities.argsort(dim=1, descending=True, stable=True).numpy(),
    )
    return [names[ranked[:size]].tolist() for ranked, size in zip(order, members.sum(1).tolist(), strict=True)]


def _scores(run: Run, data: Data, at_home: Tensor, probabilities: Tensor) -> dict[str, Tensor]:
    """The two combined scores are fitted here, on the run's own graph."""
    home = gather_evidence(run.model, run.data, run.seed)
    validation, labels = labelled_nodes(run.data, "val_mask", run.model.out_channels)
    trained_on = run.data.train_mask.nonzero().flatten()
    mistakes = MistakeScore(home, at_home, validation, labels)
    novelty = NoveltyScore(
        home, trained_on, validation if len(validation) >= _FEWEST_FAMILIAR else torch.cat([validation, trained_on])
    )
    evidence = home if data is run.data else gather_evidence(run.model, data, run.seed)
    unfamiliar = novelty(evidence)
    if data is not run.data and (share := novelty.drift(unfamiliar)) is not None:
        warnings.warn(
            f"This graph has drifted from the training graph: {share:.0%} of its nodes are unusual, against 5% there. "
            "Confidences and prediction sets may not hold on it. The column `unfamiliar` shows which nodes.",
            DriftWarning,
            stacklevel=3,
        )
    return {
        "probably_wrong": mistakes(evidence, probabilities),
        "unfamiliar": unfamiliar,
        **evidence.columns(probabilities),
    }


def predict(
    run: Run, graph: Graph | None = None, *, coverage: float | None = None, scores: bool = True, **reading: Any
) -> pd.DataFrame:
    """A row for each node: its id, class, calibrated confidence, each class's probability, and its scores.

    Args:
        graph: Anything that `load` takes, with `load`'s keywords. Left out, the run's own graph.
        coverage: Adds `prediction_set`, a list of classes that holds the true one for this share of nodes.
        scores: Adds the columns of docs/uncertainty.md, and warns if a new graph has drifted.
    """
    data, classes = _graph_for(run, graph, reading), class_names(run.data)
    probabilities = _probabilities(run, data)
    at_home = (
        _probabilities(run, run.data) if data is not run.data and (scores or coverage is not None) else probabilities
    )
    confidence, predicted = probabilities.max(1)
    columns = {
        "node": node_ids(data),
        "prediction": np.array(classes, object)[predicted.numpy()],
        "confidence": confidence.numpy(),
    }
    columns |= {f"probability_{name}": column.numpy() for name, column in zip(classes, probabilities.t(), strict=True)}
    if coverage is not None:
        columns["prediction_set"] = pd.Series(_sets(run, at_home, probabilities, coverage), dtype=object)
    if scores:
        columns |= {name: column.float().numpy() for name, column in _scores(run, data, at_home, probabilities).items()}
    return pd.DataFrame(columns)


def explain(run: Run, node: str | int, graph: Graph | None = None, *, top: int = 5, **reading: Any) -> Explanation:
    """Which features, neighbours and edges support this node's class, and which add to its doubt.

    Args:
        node: Its id.
        graph: As for `predict`.
        top: How many of each to list.
    """
    require_count("top", top)
    data = Data(**_graph_for(run, graph, reading).to_dict())
    data.class_names, position = class_names(run.data), node_position(data, node)
    observed = observe(run.model, run.model._encode(data.x, data.edge_index, data.edge_weight), run.seed)
    return explain_node(
        run.model, data, position, run.seed, observed, _probabilities(run, data), run.calibrator.temperature, top
    )
