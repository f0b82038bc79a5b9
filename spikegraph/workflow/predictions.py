"""Predict with a run or a bundle, on its own graph or a new one, and explain a prediction."""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from spikegraph import terminal
from spikegraph.calibration.fitting import State
from spikegraph.data.loading import GraphLike
from spikegraph.data.records import Names, class_names
from spikegraph.errors import DriftWarning, InputError
from spikegraph.export.bundling import calibrated, calibration_notices
from spikegraph.runs import Run
from spikegraph.runs.run import SetRun
from spikegraph.settings import require_count
from spikegraph.uncertainty import novelty
from spikegraph.uncertainty.explanation import explain_node
from spikegraph.uncertainty.mistakes import probably_wrong
from spikegraph.uncertainty.scorers import conformal_threshold
from spikegraph.uncertainty.scores import Evidence
from spikegraph.uncertainty.table import prediction_table
from spikegraph.workflow import sets, sources
from spikegraph_hardware import rules
from spikegraph_hardware.bundle import Bundle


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


def _from_bundle(bundle: Bundle, coverage: float | None, scores: bool) -> pd.DataFrame:
    recording = bundle.require_recording()
    threshold = None
    if coverage is not None:
        if not bundle.held_out:
            raise InputError("This bundle holds no held-out nodes, which prediction sets need. Export its run again.")
        threshold = conformal_threshold(torch.tensor(bundle.held_out, dtype=torch.float64), coverage)
    activity = rules.check(recording.network)
    probabilities = calibrated(bundle, recording.readout.logits(activity.counts))
    left_out = "A bundle has no float model, so the uncertainty scores and the check for drift are left out."
    for notice in (*calibration_notices(bundle), *[left_out] * scores):
        terminal.notice(notice)
    sources.warn_of(activity.overflows())
    return prediction_table(recording.node_ids, bundle.class_names, probabilities, threshold)


def predict(
    run: Run | Bundle | str | Path,
    graph: GraphLike | None = None,
    *,
    coverage: float | None = None,
    scores: bool = True,
    stop_at: float | None = None,
    **reading: Any,
) -> pd.DataFrame:
    """A row for each node, or each graph of a set: its id, class, calibrated confidence, probabilities and scores.

    Args:
        run: A run, a bundle, or the path of either. A bundle runs its integer network, and gives no scores.
        graph: Anything that `load` takes, with `load`'s keywords. Left out, the run's own graph.
        coverage: Adds `prediction_set`, a list of classes that holds the true one for this fraction of nodes.
        scores: Adds the columns of docs/uncertainty.md, and warns if a new graph has drifted.
        stop_at: Ends each recording once its confidence passes this, and adds `steps`: how many it needed. Where there
            are labels, `attrs["stopped"]` scores those decisions.
    """
    source = sources.opened(run)
    if isinstance(source, sets.SetSource):
        return sets.predict(source, graph, coverage, scores, stop_at, reading)
    if stop_at is not None:
        raise InputError("Only a recording can be stopped early, and this model classifies the nodes of one graph.")
    if isinstance(source, Bundle):
        source.require_calibrator()
        return _from_bundle(sources.exported(source, graph, reading).bundle, coverage, scores)
    if not isinstance(source, Run):
        raise InputError(f"predict takes a run or a bundle, not {type(source).__name__}. sg.train makes a run.")
    data = sources.graph_like(source.data, graph, reading)
    output, new_graph = source.output(data), data is not source.data
    probabilities = output.probabilities(source.calibrator)
    if scores or coverage is not None:
        fitted = source.scorers.fit(source.output if new_graph else lambda: output, source.calibrator, scores)
    threshold = None if coverage is None else conformal_threshold(fitted["held_out"], coverage)
    table = prediction_table(Names.of(data).nodes, class_names(source.data), probabilities, threshold)
    measured = _scores(fitted, output.evidence, probabilities, new_graph) if scores else {}
    return table.assign(**{name: column.float().numpy() for name, column in measured.items()})


def explain(run: Run, node: str | int, graph: GraphLike | None = None, *, top: int = 5, **reading: Any) -> Any:
    """Which features, neighbours and edges support this node's class, and which add to its doubt.

    Args:
        node: Its id. For a run on a set, the id of a graph or recording, whose nodes and times are listed instead.
        graph: As for `predict`.
        top: How many of each to list.
    """
    require_count("top", top)
    if isinstance(run, SetRun):
        return sets.explain(run, node, graph, top, reading)
    data = sources.graph_like(run.data, graph, reading)
    names = replace(Names.of(data), classes=class_names(run.data))
    return explain_node(run.output(data), run.calibrator, names, names.row_of(node), top)
