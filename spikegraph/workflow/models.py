"""Train, calibrate and evaluate a run."""

from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from time import perf_counter
from typing import Any

import torch
from torch_geometric.data import Data

from spikegraph import calibration, engines, ranks, terminal
from spikegraph.data.admission import admitted
from spikegraph.data.both_ways import both_ways
from spikegraph.data.checks import CROSS_FIT, stored_values
from spikegraph.data.loading import load
from spikegraph.data.readers.source import some
from spikegraph.data.records import class_names
from spikegraph.data.review import hearing_nobody
from spikegraph.data.sets.graphs import Graphs
from spikegraph.data.sets.loading import is_set
from spikegraph.data.timeline import Timeline
from spikegraph.devices import find_device
from spikegraph.errors import InputError
from spikegraph.nn.set_sight import model_for
from spikegraph.nn.sight import Sight
from spikegraph.runs.run import Run, SetRun, Training
from spikegraph.settings import BEST, candidates
from spikegraph.tasks import task_for
from spikegraph.tasks.graphs import require_no_neighbours
from spikegraph.tasks.plain import baselines
from spikegraph.training import cross_fit as cross_fitting
from spikegraph.training.footprint import require_room_to_calibrate
from spikegraph.training.self_training import THRESHOLD, self_train
from spikegraph.uncertainty.output import Output
from spikegraph.uncertainty.set_output import SetOutput
from spikegraph.workflow import going_on, sources
from spikegraph.workflow.choosing import choose

_FEW_TO_CALIBRATE, _CHEAP_ENTRIES = 300, 5_000_000  # validation nodes; edges and features that are not zero


def _node_model(data: Any, preset: str, settings: dict[str, Any]) -> Sight:
    require_room_to_calibrate(data.num_nodes, classes := len(class_names(data)))
    return Sight(data.num_features, classes, preset, **settings)


def train(
    data: Any,
    *,
    preset: str | None = None,
    calibrator: str | None = None,
    start_from: Run | str | Path | None = None,
    cross_fit: bool | None = None,
    seed: int = 0,
    device: str | torch.device = "cpu",
    engine: str = "auto",
    self_training: int = 0,
    pseudo_label_above: float = THRESHOLD,
    checkpoint: str | Path | None = None,
    progress: bool = True,
    **settings: Any,
) -> Run:
    """Fit SIGHT on the training nodes, calibrate it on the validation nodes and score it on the test nodes.

    Some validation nodes are kept back for prediction sets, unless the graph has a `conformal_mask`.

    Args:
        data: A PyG graph with `x`, `y`, `train_mask` and `val_mask`, as `load` makes it. Or many graphs or
            recordings with a label each, in a form of docs/recordings.md, whose rows then stand for the nodes here.
        preset, calibrator: Names from docs/model.md and docs/calibration.md. Left out, they are "best" and
            "auto", or those of `start_from`. The preset "best" tries a few networks and keeps one.
        start_from: A run whose weights, classes and columns are taken over, to go on learning on a later graph. Read
            that one with `load(..., like=run.data, split=True)`.
        cross_fit: Learn from the validation nodes too, and calibrate on logits from five models that each left a fifth
            of the labels out. Left out, it is done where `load` made the split, labels are few and the graph is small.
        device: Where to train. The run comes back on the CPU.
        self_training: How many times to take the predictions whose calibrated confidence passes `pseudo_label_above`
            as labels, and train again.
        seed, engine, checkpoint, progress: As for `fit`.
        **settings: Values that override the preset's.
    """
    earlier = None if start_from is None else going_on.earlier_run(start_from, preset)
    preset = preset or (earlier.training["preset"] if earlier else BEST)
    calibrator = calibrator or (earlier.calibrator.name if earlier else calibration.DEFAULT)
    unfitted, device, choice = calibration.create(calibrator), find_device(device), None
    if isinstance(data, Data) and not isinstance(data.y, torch.Tensor | None):  # labels as text
        data = load(data, seed=seed, quiet=not progress)
    if of_set := is_set(data):
        require_no_neighbours(calibrator)
        data = load(data, seed=seed, quiet=not progress or isinstance(data, Graphs))
    elif isinstance(data, Data) and getattr(data.x, "ndim", 0) == 3:
        raise InputError("x has steps, so this is one recording. Train on a list of them, with one label each.")
    else:
        data = admitted(data, seed, progress).cpu()
        data = Data(**{key: each for key, each in data.to_dict().items() if key not in CROSS_FIT})
    if earlier:
        data = going_on.later_graph(earlier, data)
        model = going_on.model_of(earlier, settings, len(class_names(data)))
    elif of_set:
        model = model_for(data, preset := "default" if preset == BEST else preset, settings)
    else:
        first = next(iter(candidates(settings).values())) if preset == BEST else settings
        model = _node_model(data, "default" if preset == BEST else preset, first)
    crosses = _cross_fits(data, cross_fit, plain=not (of_set or earlier or self_training or Timeline.of(data)))
    if crosses:
        require_room_to_calibrate(data.num_nodes, model.out_channels, cross_fitting.FOLDS)
    task: Any = task_for(data, model)
    data, started = task.hold_out(seed), perf_counter()
    if preset == BEST and not earlier:
        choice = choose(data, settings, seed, device, engine, progress)
        model = _node_model(data, "default", choice["settings"])
        if choice["both_ways"]:
            task = task_for(data := both_ways(data), model)
    job = seed, pseudo_label_above, engine, progress, checkpoint, deepcopy(model) if earlier else None
    history, rounds = self_train(model.to(device), task.past(), self_training, calibrator, *job)
    if crosses:
        data.pool_folds, data.fold_logits = cross_fitting.cross_fit(
            model, task, history.best_epoch, seed, engine, progress
        )
    training = Training(
        preset=preset,
        device=str(device),
        engine=engines.resolve(engine, device),
        epochs=history.epochs,
        best_epoch=history.best_epoch,
        seconds=perf_counter() - started,
        self_training=rounds,
        choice=choice,
        cross_fitted=crosses,
    )
    kinds: Any = (SetOutput, SetRun) if of_set else (Output, Run)
    output = kinds[0](model, task, seed, engine)
    fitted, scores = output.fit(unfitted), output.scores(unfitted)
    run = kinds[1](model.cpu(), data, fitted, int(seed), training, scores)
    for warning in warnings_of(run) if progress and ranks.rank() == 0 else ():
        terminal.notice(f"Warning: {warning}")
    return run


def _cross_fits(data: Any, wanted: bool | None, plain: bool) -> bool:
    if wanted and not plain:
        raise InputError("Cross-fitting is for the nodes of one graph, without times, self-training or an earlier run.")
    if wanted is not None or not plain or "dealt_train_mask" not in data:
        return bool(wanted)
    few = data.dealt_train_mask.equal(data.train_mask) and data.val_mask.sum() < _FEW_TO_CALIBRATE
    return bool(few and data.num_edges + stored_values(data.x).count_nonzero() <= _CHEAP_ENTRIES)


def warnings_of(run: Run) -> list[str]:
    """From the validation rows, so that no test label suggests a change."""
    found, scores, training = [], run.scores["validation"] or {}, run.training
    if confusion := scores.get("confusion"):
        columns = zip(scores["recall"], confusion, zip(*confusion, strict=True), strict=True)
        if never := [name for name, rows, predicted in columns if any(rows) and not any(predicted)]:
            found.append(
                f"No validation row is predicted to be {some(never)}, so the accuracy says nothing of that class. "
                "Read the AUC, and find it with predict's --rank-by or --recall."
            )
    if training["best_epoch"] == training["epochs"]:
        found.append(f"The last epoch, {training['epochs']}, was the best, so more --epochs may do better.")
    return found


def calibrate(run: Run, method: str = calibration.DEFAULT, **options: Any) -> Run:
    """The run with another calibrator, fitted on the validation nodes. `method` and `options` are `create`'s."""
    run = sources.run_of(run, "calibrate")
    unfitted, output = calibration.create(method, **options), run.output()
    return replace(run, calibrator=output.fit(unfitted), scores=output.scores(unfitted))


def compare_calibrators(output: Output) -> list[dict[str, Any]]:
    """Every method's scores on the test nodes. They are for reading: to choose by them would be to fit to the test."""
    if not len(output.task.split("test").rows):
        raise InputError(f"The run's data has no test {output.task.unit} on which to compare calibrators.")
    uncalibrated = output.task.score("test", output.logits.softmax(1))
    rows = [{"method": "uncalibrated", "can_change_class": False, "seconds": 0.0, "test": uncalibrated}]
    for name in calibration.names():
        if isinstance(output, SetOutput) and name in calibration.NEED_NEIGHBOURS:
            continue
        calibrator, started = calibration.create(name), perf_counter()
        output.fit(calibrator)
        seconds = perf_counter() - started
        test = output.task.score("test", output.probabilities(calibrator))
        rows.append({"method": name, "can_change_class": calibrator.can_change_class, "seconds": seconds, "test": test})
    return rows


def evaluate(run: Run, *, engine: str = "auto") -> Run:
    """The run with its scores computed afresh, on this engine."""
    run = sources.run_of(run, "evaluate")
    return replace(run, scores=run.output(engine=engine).scores(run.calibrator))


def _size(run: Run) -> dict[str, Any]:
    if not isinstance(run, SetRun):
        size = {"nodes": run.data.num_nodes, "edges": run.data.num_edges, "features": run.data.num_features}
        size["hearing_nobody"] = hearing_nobody(run.data)
        return {"graph": run.data.get("name"), "task": "nodes", **size, "classes": class_names(run.data)}
    graphs, layout, traces = run.data, run.model.layout, run.model.layers[0].traces
    size = {"graphs": len(graphs), "nodes": sum(each.nodes for each in graphs.members)}
    size |= {"edges": sum(each.edge_index.shape[1] for each in graphs.members), "features": run.model.in_channels}
    time = vars(layout.timing) | {"time_constants": traces.time_constants if traces else []}
    readout = {
        "readout": "by-node" if layout.nodes else "pooled",
        "time": time if graphs.kind == "recordings" else None,
    }
    return {"graph": graphs.name, "task": graphs.kind, **size, "classes": graphs.class_names, **readout}


def summary(run: Run) -> dict[str, Any]:
    return {
        **_size(run),
        "seed": run.seed,
        "training": {"choice": None, "cross_fitted": False, **run.training},
        "calibrator": {
            "method": run.calibrator.name,
            "can_change_class": run.calibrator.can_change_class,
            "settings": run.calibrator.settings,
        },
        **run.scores,
        "baselines": baselines(run.output().task),
        "warnings": warnings_of(run),
    }
