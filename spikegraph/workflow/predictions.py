"""Predict with a run or a bundle, on its own graph or a new one, and explain a prediction."""

import warnings
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch import Tensor
from torch_geometric.data import Data

from spikegraph import terminal
from spikegraph.calibration.fitting import State
from spikegraph.data.loading import GraphLike
from spikegraph.data.records import Names, class_names
from spikegraph.data.schema import Schema
from spikegraph.errors import DriftWarning, InputError
from spikegraph.export.bundling import calibration_notices, known_labels
from spikegraph.runs import Run
from spikegraph.runs.run import SetRun
from spikegraph.settings import require_count
from spikegraph.uncertainty import novelty
from spikegraph.uncertainty.explanation import Known, explain_node
from spikegraph.uncertainty.mistakes import probably_wrong
from spikegraph.uncertainty.scores import Evidence
from spikegraph.uncertainty.table import prediction_table
from spikegraph.uncertainty.thresholds import HeldOut, Sets
from spikegraph.workflow import sets, sources
from spikegraph.workflow.actions import Wanted, with_known
from spikegraph_hardware import rules
from spikegraph_hardware.bundle import Bundle


def _scores(fitted: State, evidence: Evidence, probabilities: Tensor, new_graph: bool) -> dict[str, Tensor]:
    unfamiliar = novelty.unfamiliar(fitted, evidence)
    if new_graph and (unusual := novelty.drift(fitted, unfamiliar)) is not None:
        warnings.warn(
            f"This graph has drifted from the training graph: {unusual:.0%} of its nodes are unusual, against 5% "
            "there. Confidences and prediction sets may not hold on it. The column `unfamiliar` shows which nodes.",
            DriftWarning,
            stacklevel=4,
        )
    combined = {"probably_wrong": probably_wrong(fitted, evidence, probabilities), "unfamiliar": unfamiliar}
    return combined | evidence.columns(probabilities)


def _from_bundle(bundle: Bundle, wanted: Sets | None, scores: bool) -> pd.DataFrame:
    recording = bundle.require_recording()
    if wanted and not bundle.held_out:
        raise InputError("This bundle holds no held-out nodes, which prediction sets need. Export its run again.")
    bars = (
        None
        if wanted is None
        else wanted.bars(HeldOut.listed(bundle.held_out, bundle.held_out_labels), bundle.class_names)
    )
    activity = rules.check(recording.network)
    probabilities = torch.from_numpy(bundle.probabilities(activity.counts))
    left_out = "A bundle has no float model, so the uncertainty scores and the check for drift are left out."
    for notice in (*calibration_notices(bundle), *[left_out] * scores):
        terminal.notice(notice)
    sources.warn_of(activity.overflows())
    table = prediction_table(recording.node_ids, bundle.class_names, probabilities, bars)
    return with_known(table, bundle.class_names, torch.tensor(recording.labels), None)


def _from_run(run: Run, data: Data, wanted: Sets | None, scores: bool) -> pd.DataFrame:
    output, new_graph, classes = run.output(data), data is not run.data, class_names(run.data)
    if scores:
        output.evidence  # noqa: B018  (its pass then gives the logits too)
    probabilities, bars = output.probabilities(run.calibrator), None
    if scores or wanted:
        own, known = (run.output, None) if new_graph else (lambda: output, probabilities)
        fitted = run.scorers.fit(own, run.calibrator, scores, known)
    if wanted:
        bars = wanted.bars(HeldOut(fitted["held_out"], run.output().task.split("conformal").targets), classes)
    table = prediction_table(Names.of(data).nodes, classes, probabilities, bars)
    measured = _scores(fitted, output.evidence, probabilities, new_graph) if scores else {}
    table = table.assign(**{name: column.float().numpy() for name, column in measured.items()})
    splits = None if new_graph else output.task.split_names(len(table))
    return with_known(table, classes, torch.from_numpy(known_labels(data, classes)), splits)


def predict(
    run: Run | Bundle | str | Path,
    graph: GraphLike | None = None,
    *,
    coverage: float | None = None,
    per_class: bool = False,
    rank_by: str | int | None = None,
    recall: float | None = None,
    precision: float | None = None,
    positive: str | int | None = None,
    scores: bool = True,
    stop_at: float | None = None,
    **reading: Any,
) -> pd.DataFrame:
    """A row for each node, or each graph of a set: its id, class, calibrated confidence, probabilities and scores.

    Where any label is known, `label` has it, and on the run's own graph `split` has the part that the row is in.

    Args:
        run: A run, a bundle, or the path of either. A bundle runs its integer network, and gives no scores.
        graph: Anything that `load` takes, with `load`'s keywords. Left out, the run's own graph.
        coverage: Adds `prediction_set`, a list of classes that holds the true one for this fraction of nodes.
        per_class: Makes that hold within each class, however rare.
        rank_by: A class. Only the rows with no label are returned, the likeliest to be of that class first.
        recall, precision: Either adds `flagged`, by a threshold that reaches it on the validation rows.
            `attrs["threshold"]` has that, and how it does on the test rows.
        positive: The class to flag. Left out, it is `rank_by`, or else the rarest.
        scores: Adds the columns of docs/uncertainty.md, and warns if a new graph has drifted.
        stop_at: Ends each recording once its confidence passes this, and adds `steps`: how many it needed. Where there
            are labels, `attrs["stopped"]` scores those decisions.
    """
    source, wanted = sources.opened(run), Wanted(rank_by, positive, recall, precision)
    if per_class and coverage is None:
        raise InputError("--per-class is for prediction sets. Give --coverage too.")
    if wanted.flags and (stop_at is not None or not isinstance(source, Run)):
        raise InputError("A threshold is set on a run's validation rows: not from a bundle, or with --stop-at.")
    covering = None if coverage is None else Sets(coverage, per_class)
    if isinstance(source, sets.SetSource):
        table = sets.predict(source, graph, covering, scores, stop_at, reading)
    elif stop_at is not None:
        raise InputError("Only a recording can be stopped early, and this model classifies the nodes of one graph.")
    elif isinstance(source, Bundle):
        source.require_calibrator()
        table = _from_bundle(sources.exported(source, graph, reading).bundle, covering, scores)
    elif isinstance(source, Run):
        table = _from_run(source, sources.graph_like(source.data, graph, reading), covering, scores)
    else:
        raise InputError(f"predict takes a run or a bundle, not {type(source).__name__}. sg.train makes a run.")
    if not isinstance(source, Run):
        return wanted.ranked(table, source.class_names)
    classes = source.data.class_names if isinstance(source, SetRun) else class_names(source.data)
    return wanted.ranked(wanted.flagged(table, source) if wanted.flags else table, classes)


def explain(
    run: Run, node: str | int, graph: GraphLike | None = None, *, top: int = 5, exact: bool = False, **reading: Any
) -> Any:
    """Which features, neighbours and edges support this node's class, and which add to its doubt.

    Args:
        node: Its id. For a run on a set, the id of a graph or recording, whose nodes and times are listed instead.
        graph: As for `predict`.
        top: How many of each to list.
        exact: Really remove each item even from a large neighbourhood, where it is otherwise estimated.
    """
    require_count("top", top)
    if (run := sources.run_of(run, "explain")).model.device.type != "cpu":  # its passes are many and small
        run = replace(run, model=deepcopy(run.model).cpu())
    if isinstance(run, SetRun):
        return sets.explain(run, node, graph, top, reading)
    data = sources.graph_like(run.data, graph, reading)
    names = replace(Names.of(data), classes=class_names(run.data))
    output = run.output(data)
    splits = output.task.split_names(len(names.nodes)) if data is run.data else [""] * len(names.nodes)
    known = Known(known_labels(data, names.classes), splits, Schema.of(run.data))
    return explain_node(output, run.calibrator, names, known, names.row_of(node), top, exact)
