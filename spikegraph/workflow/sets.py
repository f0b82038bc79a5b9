"""The steps of the main job that differ for a set of graphs or recordings."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from spikegraph import terminal
from spikegraph.calibration.base import from_json
from spikegraph.data.loading import load
from spikegraph.data.readers.source import some
from spikegraph.data.records import Graph
from spikegraph.data.sets.graphs import PARTS, Graphs, as_arrays
from spikegraph.errors import InputError
from spikegraph.export.sets import ExportedSet, bundle_of
from spikegraph.profiling.set_profile import SetProfile, set_profile
from spikegraph.runs.run import SetRun
from spikegraph.uncertainty.set_explanation import SetExplanation, explain_graph
from spikegraph.uncertainty.stopping import Beliefs
from spikegraph.uncertainty.table import prediction_table
from spikegraph.uncertainty.thresholds import HeldOut, Sets
from spikegraph.workflow.actions import with_known
from spikegraph.workflow.sources import is_given, warn_of
from spikegraph_hardware.sets import Examples, Packed, SetBundle

SetSource = SetRun | SetBundle


def _own(source: SetSource) -> Graphs:
    """A bundle's examples are test graphs. It may have none."""
    if isinstance(source, SetRun):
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
    own = _own(source)
    if not is_given(graph, reading):
        if not len(own):
            raise InputError("This bundle was exported without its graphs. Give it some.")
        return own
    new = load(graph, like=own, **reading)
    known, layout = (
        own.schema.get("sensor", {}).get("nodes", []),
        source.model.layout if isinstance(source, SetRun) else source.readout.layout,
    )
    for nodes in (new.node_names or []) if layout.nodes else ():
        if nodes != known and set(nodes) == set(known):
            raise InputError(f"The readout knows each node by its row, so list them in the run's order: {some(known)}.")
    if new.schema is not own.schema:  # it had been loaded already, by itself
        for key in ("columns", "channels"):
            if key in new.schema and new.schema[key] != own.schema.get(key, new.schema[key]):
                raise InputError(f"This set's {key} were not read as the run's were. Load it with like=run.data.")
        places = pd.Index(own.class_names, dtype=object).get_indexer(pd.Index(new.class_names, dtype=object))
        new = replace(
            new, labels=torch.tensor([*places, -1])[new.labels], class_names=own.class_names, parts=new.parts * 0 - 1
        )
    return new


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


def to_store(run: SetRun, model: ExportedSet, with_graphs: bool) -> SetBundle:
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
    if isinstance(source, SetRun):
        return source.output(graphs).beliefs(source.calibrator, source.temperatures)
    logits, overflows = ExportedSet(source, graphs).simulated
    warn_of(overflows)
    calibration = torch.tensor(source.temperatures), from_json(source.calibrator)
    return Beliefs.of(torch.from_numpy(logits), graphs.lengths(), source.readout.layout.timing, *calibration)


def _held_out(source: SetSource, stop_at: float | None) -> HeldOut:
    """The held-out graphs are stopped by the same rule, so the sets keep their guarantee."""
    if isinstance(source, SetBundle):
        if stop_at is not None:
            raise InputError("A bundle's prediction sets are for whole recordings. To stop early too, use its run.")
        return HeldOut.listed(source.held_out, source.held_out_labels)
    if not len(held := source.data.part("conformal")):
        return HeldOut(torch.zeros(0), None)
    probabilities = _beliefs(source, held).stopped(stop_at).probabilities
    return HeldOut(probabilities[torch.arange(len(held)), held.labels], held.labels)


def predict(
    source: SetSource, graph: Any, wanted: Sets | None, scores: bool, stop_at: float | None, reading: dict[str, Any]
) -> pd.DataFrame:
    graphs = graphs_for(source, graph, reading)
    if stop_at is not None and graphs.kind != "recordings":
        raise InputError("Only a recording can be stopped early, and these graphs have no time.")
    bars = None if wanted is None else wanted.bars(_held_out(source, stop_at), graphs.class_names, "graphs")
    decisions = (beliefs := _beliefs(source, graphs)).stopped(stop_at)
    table = prediction_table(graphs.ids, graphs.class_names, decisions.probabilities, bars, "graph")
    table = table.assign(**graphs.remarks())
    splits = np.array([*PARTS, ""])[graphs.parts.numpy()].tolist() if (graphs.parts >= 0).any() else None
    known = partial(with_known, classes=graphs.class_names, labels=graphs.labels, splits=splits)
    if stop_at is not None:  # the scores would read what came after the stop
        scored = (graphs.parts == 2 if (graphs.parts >= 0).any() else graphs.labels >= 0) & (graphs.labels >= 0)
        table.attrs["stopped"] = beliefs.at(scored).score(stop_at, graphs.labels[scored]) if scored.any() else None
        return known(table.assign(steps=decisions.steps.numpy()))
    if scores and isinstance(source, SetBundle):
        terminal.notice("A bundle has no float model, so the uncertainty scores are left out.")
    if not (scores and isinstance(source, SetRun)):
        return known(table)
    columns = source.output(graphs).columns(decisions.probabilities)
    return known(table.assign(**{name: column.float().numpy() for name, column in columns.items()}))


def explain(run: SetRun, name: str | int, graph: Any, top: int, reading: dict[str, Any]) -> SetExplanation:
    graphs = graphs_for(run, graph, reading)
    return explain_graph(run.output(graphs.at([graphs.row_of(name)])), run.calibrator, run.temperatures, top)


def profile(run: SetRun, model: ExportedSet, costs: Sequence[str | Path] = ()) -> SetProfile:
    beliefs = _beliefs(run, model.graphs) if model.graphs.kind == "recordings" else None
    return set_profile(model.bundle, model.prepared, costs, beliefs, model.graphs.labels)
