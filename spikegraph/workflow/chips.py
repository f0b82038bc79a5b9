"""Take a model towards a chip: export it, deploy it, and estimate its cost."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from spikegraph import atomic, terminal
from spikegraph.data.loading import GraphLike
from spikegraph.errors import InputError
from spikegraph.export.assessment import chip_fit, quantisation
from spikegraph.export.bundling import calibration_notices
from spikegraph.export.deployment import check_options, deploy_once
from spikegraph.export.outcome import Deployment
from spikegraph.export.session import Session
from spikegraph.export.set_deployment import deploy_set
from spikegraph.profiling.profile import Profile, profile_of
from spikegraph.settings import DEPLOY_KEYWORDS
from spikegraph.store.run import Run
from spikegraph.workflow import sets
from spikegraph.workflow.sources import Source, exported, of_set, opened
from spikegraph_hardware import rules, storage
from spikegraph_hardware.circuit import Circuit
from spikegraph_hardware.placement import Placement


def _for_load(reading: dict[str, Any]) -> dict[str, Any]:
    usual = {renamed: name for name, renamed in DEPLOY_KEYWORDS.items()}
    return {usual.get(name, name): value for name, value in reading.items()}


def _for_one_graph(reading: dict[str, Any]) -> dict[str, Any]:
    reading = _for_load(reading)
    if (reading.get("nodes") is None) != (reading.get("edges") is None):
        raise InputError("Tables come as a pair: give both --node-table and --edge-table.")
    return reading


def _new_file(path: Path, force: bool, example: str) -> None:
    if path.is_dir():
        raise InputError(f"{path} is a folder, and an export is one file. Try {path / example}.")
    if path.exists() and not force:
        raise InputError(f"{path} already exists. Choose another name, or replace it with --force.")


def export_bundle(
    run: Run | nn.Module,
    path: str | Path,
    graph: GraphLike | None = None,
    *,
    with_graph: bool = True,
    force: bool = False,
) -> dict[str, Any]:
    """Round a model to integers, check the chip's registers, place it on cores, and write one file.

    Args:
        run: A run, or a module whose spiking part is a chain of `SightConv`. Its head stays out of the bundle.
        graph: The graph to wire it for. Left out, the run's own. A module needs one, which also sets its scales.
        with_graph: Whether the bundle also holds that graph and its input spikes. It takes new graphs either way.
        force: Replace an existing `path`.

    Returns:
        What `spikegraph export --json` prints: the path as `bundle`, what the network needs as `chip`, what rounding
        lost as `quantisation`, and `notices`.
    """
    path = Path(path)
    if path.suffix.lower() == ".nir":
        raise InputError(
            f"A bundle is an npz file, and no NIR graph. Try {path.with_suffix('.npz')}, or sg.export_nir."
        )
    _new_file(path, force, "bundle.npz")
    if of_set(source := opened(run)):
        model = sets.exported(source, graph, {})
        found = {"chip": model.chip_fit(), "quantisation": model.quantisation(), "notices": _told(model.simulated[1])}
        atomic.write_bytes(path, storage.to_bytes(sets.to_store(source, model, with_graph)))
        return {"bundle": str(path)} | found
    bundle = (export := exported(source, graph, {})).bundle
    recording = bundle.require_recording()
    activity = rules.check(recording.network)
    if isinstance(source, Run) and graph is None and bundle.calibrator:
        probabilities = torch.from_numpy(bundle.probabilities(activity.counts))
        held = source.task.split("conformal")
        bundle = replace(bundle, held_out=probabilities[held].tolist(), held_out_labels=held.targets.tolist())
    chip = chip_fit(bundle, Placement(Circuit(recording.network)), activity)
    atomic.write_bytes(
        path, storage.to_bytes(replace(bundle, recording=export.whole_recording() if with_graph else None))
    )
    notices = _told([*calibration_notices(bundle), *activity.overflows()])
    return {
        "bundle": str(path),
        "chip": chip,
        "quantisation": quantisation(bundle, activity.counts),
        "notices": notices,
    }


def export_nir(run: Run | str | Path, path: str | Path, *, force: bool = False) -> dict[str, Any]:
    """Write a run on recordings in NIR, the field's exchange format. docs/recordings.md says what the file holds.

    Returns:
        What `spikegraph export --json` prints: the path as `nir`, and how many `inputs` and `outputs` it has.
    """
    _new_file(path := Path(path), force, "network.nir")
    source = opened(run)
    if not isinstance(source, Run):
        raise InputError("NIR holds a float network, so it is written from a run.")
    if not source.model.stateful:
        raise InputError(
            "NIR cannot hold this network: its populations start each step from rest and iterate within it, and NIR "
            "has no inner loop or periodic reset. It holds those trained on recordings. Export a bundle, as FILE.npz."
        )
    if not source.data.share_a_graph:
        raise InputError("NIR fixes the edges in its weights, and this run's recordings each have their own graph.")
    from spikegraph.export.nir_graph import nir_bytes  # it loads HDF5, which no other command needs

    model, graph = source.model, source.data.members[0]
    atomic.write_bytes(path, nir_bytes(source.model, graph, source.data.class_names, source.temperatures.tolist()))
    sizes = {"inputs": graph.nodes * model.in_channels, "outputs": graph.nodes * model.layers[-1].out_channels}
    return {"nir": str(path)} | sizes


def _told(notices: list[str]) -> list[str]:
    for notice in notices:
        terminal.notice(notice)
    return notices


def deploy(
    source: Source,
    graph: GraphLike | None = None,
    *,
    target: str = "graph",
    nodes: Sequence[str | int] | None = None,
    timeout: float | None = None,
    progress: bool = True,
    **reading: Any,
) -> Deployment:
    """Run the network in Lava's simulator, and compare every layer's spikes with the integer reference.

    Args:
        source: A run or a bundle, the path of either, or a module whose spiking part is a chain of `SightConv`.
        graph: A new graph, which needs no labels: anything that `load` takes. Left out, the source's own,
            or of a set its test graphs.
        target: "graph", a custom Process for each layer, or "stock", Lava's own Processes alone.
        nodes: Ids of the nodes, or of a set's graphs, to classify. Left out, all of them.
        timeout: Seconds after which Lava is stopped. Left out, it is stopped after ten minutes with no progress.
        progress: Whether to show a progress bar.
        **reading: `load`'s keywords, with `node_table`, `edge_table`, `source_column` and `target_column` in place
            of its `nodes`, `edges`, `source` and `target`.
    """
    check_options(target, timeout)
    if of_set(source := opened(source)):
        deployment = deploy_set(sets.exported(source, graph, _for_load(reading), nodes), target, timeout, progress)
    else:
        deployment = deploy_once(exported(source, graph, _for_one_graph(reading)), target, nodes, timeout, progress)
    _told(deployment.notices)
    return deployment


def lava_session(
    source: Source,
    graph: GraphLike | None = None,
    *,
    target: str = "graph",
    timeout: float | None = None,
    **reading: Any,
) -> AbstractContextManager[Session]:
    """Keep the network running in Lava on one graph: `with sg.lava_session(run) as lava: lava.run(x)`.

    The arguments are `deploy`'s. The time-out is for the start, and for each input.
    """
    check_options(target, timeout)
    return Session(exported(source, graph, _for_one_graph(reading)), target, timeout).running()


def profile(run: Run | nn.Module, graph: GraphLike | None = None, *, costs: Sequence[str | Path] = ()) -> Profile:
    """Count a model's spikes and operations on a graph, and estimate their energy.

    Args:
        run: A run, or a module whose spiking part is a chain of `SightConv`. Its head is not counted,
            nor is the classifier of the GCNs beside it.
        graph: Left out, the run's own.
        costs: Names of built-in cost models, or paths of JSON files. Left out, every built-in one.
    """
    costs = [costs] if isinstance(costs, str | Path) else costs
    if of_set(source := opened(run)):
        return sets.profile(source, sets.exported(source, graph, {}), costs)
    model = exported(source, graph, {})
    if model.graph is None:
        raise InputError("A bundle has no features to count the plain networks on. Profile its run.")
    return profile_of(model.bundle, model.graph, costs, model.label_classes)
