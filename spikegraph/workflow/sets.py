"""The steps of the main job that differ for a set of graphs or recordings."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from spikegraph import terminal
from spikegraph.calibration.base import from_json
from spikegraph.data.records import Graph
from spikegraph.data.sets.graphs import Graphs, as_arrays
from spikegraph.errors import InputError
from spikegraph.export.sets import ExportedSet, bundle_of
from spikegraph.profiling.set_profile import SetProfile, set_profile
from spikegraph.store.run import Run
from spikegraph.tasks import task_for
from spikegraph.tasks.base import is_given
from spikegraph.uncertainty.stopping import Beliefs
from spikegraph.uncertainty.thresholds import HeldOut, Sets
from spikegraph.workflow.actions import with_known
from spikegraph.workflow.sources import warn_of
from spikegraph_hardware.sets import Examples, Packed, SetBundle

SetSource = Run | SetBundle


def _own(source: SetSource) -> Graphs:
    """A bundle's examples are test graphs. It may have none."""
    if isinstance(source, Run):
        return source.data
    held, none = source.examples, torch.zeros(0, dtype=torch.long)
    own = Graphs([], [], none, none, source.class_names, source.feature_names, schema=source.schema)
    if held is None:
        return own
    members = [Graph(*map(torch.tensor, (each.x, each.edge_index, each.edge_weight))) for each in held.packed.graphs()]
    return replace(
        own, members=members, ids=held.ids, labels=torch.tensor(held.labels), parts=torch.full((len(members),), 2)
    )


def graphs_for(source: SetSource, graph: Any, reading: dict[str, Any]) -> Graphs:
    """The new graphs, read as the source's own were. With none given, its own."""
    own = source.task if isinstance(source, Run) else task_for(_own(source))
    if not (own.ids or is_given(graph, reading)):
        raise InputError("This bundle was exported without its graphs. Give it some.")
    return own.like(graph, reading).data


def _to_score(graphs: Graphs) -> Graphs:
    """Of a run's own set, the test graphs, or else the validation ones. Of a new set, all."""
    rows = next((rows for part in ("test", "validation") if len(rows := graphs.rows(part))), None)
    return graphs if rows is None else graphs.at(rows.tolist())


def exported(
    source: SetSource, graph: Any, reading: dict[str, Any], ids: Sequence[str | int] | None = None
) -> ExportedSet:
    graphs = graphs_for(source, graph, reading)
    if ids is not None and (isinstance(ids, str) or not len(ids)):
        raise InputError("nodes must be a list of at least one graph's id.")
    graphs = _to_score(graphs) if ids is None else graphs.at([graphs.row_of(each) for each in ids])
    if isinstance(source, SetBundle):
        return ExportedSet(source, graphs)
    bundle = bundle_of(source.model, source.data, source.calibrator, source.temperatures, source.seed)
    return ExportedSet(bundle, graphs, source.model, source.seed)


def to_store(run: Run, model: ExportedSet, with_graphs: bool) -> SetBundle:
    """The bundle, with what prediction sets need, and perhaps its graphs."""
    bundle, graphs, held = model.bundle, model.graphs, run.data.part("conformal")
    if len(held):
        probabilities = torch.from_numpy(model.probabilities(ExportedSet(bundle, held).simulated[0]))
        bundle = replace(
            bundle,
            held_out=probabilities[torch.arange(len(held)), held.labels].tolist(),
            held_out_labels=held.labels.tolist(),
        )
    examples = Examples(Packed.of([as_arrays(each) for each in graphs.members]), graphs.ids, graphs.labels.numpy())
    return replace(bundle, examples=examples if with_graphs else None)


def _beliefs(source: SetSource, graphs: Graphs) -> Beliefs:
    if isinstance(source, Run):
        return source.output(task_for(graphs)).beliefs(source.calibrator, source.temperatures)
    logits, overflows = ExportedSet(source, graphs).simulated
    warn_of(overflows)
    calibration = torch.tensor(source.temperatures), from_json(source.calibrator)
    return Beliefs.of(torch.from_numpy(logits), graphs.lengths(), source.readout.layout.timing, *calibration)


def predict(
    source: SetBundle, graph: Any, wanted: Sets | None, scores: bool, stop_at: float | None, reading: dict[str, Any]
) -> pd.DataFrame:
    task = task_for(graphs := graphs_for(source, graph, reading))
    if stop_at is not None and (graphs.kind != "recordings" or wanted):
        raise InputError("Only a recording can be stopped early, and for prediction sets that needs its run.")
    held_out = HeldOut.listed(source.held_out, source.held_out_labels)
    bars = None if wanted is None else wanted.bars(held_out, graphs.class_names, "graphs")
    decisions = (beliefs := _beliefs(source, graphs)).stopped(stop_at)
    table = task.target.table("graph", graphs.ids, decisions.probabilities, bars).assign(**graphs.remarks())
    if stop_at is not None:
        scored = graphs.labels >= 0
        table = table.assign(steps=decisions.steps.numpy())
        table.attrs["stopped"] = beliefs.at(scored).score(stop_at, graphs.labels[scored]) if scored.any() else None
    elif scores:
        terminal.notice("A bundle has no float model, so the uncertainty scores are left out.")
    return with_known(table, task.target, graphs.labels, task.split_names() if (graphs.parts >= 0).any() else None)


def profile(run: Run, model: ExportedSet, costs: Sequence[str | Path] = ()) -> SetProfile:
    beliefs = _beliefs(run, model.graphs) if model.graphs.kind == "recordings" else None
    return set_profile(model.bundle, model.prepared, costs, beliefs, model.graphs.labels)
