"""Train, calibrate and evaluate a run."""

from dataclasses import replace
from pathlib import Path
from time import perf_counter
from typing import Any

import torch
from torch_geometric.data import Data

from spikegraph import calibration, engines
from spikegraph.data.loading import load
from spikegraph.data.records import class_names
from spikegraph.data.sets.graphs import Graphs
from spikegraph.data.sets.loading import is_set
from spikegraph.devices import find_device
from spikegraph.errors import InputError
from spikegraph.nn.set_sight import model_for
from spikegraph.nn.sight import Sight
from spikegraph.runs.run import Run, SetRun, Training
from spikegraph.tasks import task_for
from spikegraph.tasks.graphs import require_no_neighbours
from spikegraph.training.self_training import THRESHOLD, self_train
from spikegraph.uncertainty.output import Output
from spikegraph.uncertainty.set_output import SetOutput
from spikegraph.workflow import going_on


def _node_model(data: Any, preset: str, settings: dict[str, Any]) -> Sight:
    if not isinstance(data, Data) or data.x is None or data.y is None:
        raise InputError("The graph must be a PyG Data with features `x` and labels `y`. sg.load makes one.")
    if data.x.dim() == 3:
        raise InputError("x has steps, so this is one recording. Train on a list of them, with one label each.")
    return Sight(data.num_features, len(class_names(data)), preset, **settings)


def train(
    data: Any,
    *,
    preset: str | None = None,
    calibrator: str | None = None,
    start_from: Run | str | Path | None = None,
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
        preset, calibrator: Names from docs/model.md and docs/calibration.md. Left out, they are "default" and
            "auto", or those of `start_from`.
        start_from: A run whose weights, classes and columns are taken over, to go on learning on a later graph. Read
            that one with `load(..., like=run.data, split=True)`.
        device: Where to train. The run comes back on the CPU.
        self_training: How many times to take the predictions whose calibrated confidence passes `pseudo_label_above`
            as labels, and train again.
        seed, engine, checkpoint, progress: As for `fit`.
        **settings: Values that override the preset's.
    """
    earlier = None if start_from is None else going_on.earlier_run(start_from, preset)
    preset = preset or (earlier.training["preset"] if earlier else "default")
    calibrator = calibrator or (earlier.calibrator.name if earlier else calibration.DEFAULT)
    unfitted, device = calibration.create(calibrator), find_device(device)
    if of_set := is_set(data):
        require_no_neighbours(calibrator)
        data = load(data, seed=seed, quiet=not progress or isinstance(data, Graphs))
    if earlier:
        model, data = going_on.model_of(earlier, settings), going_on.later_graph(earlier, data)
    else:
        model = model_for(data, preset, settings) if isinstance(data, Graphs) else _node_model(data, preset, settings)
    model.to(device)
    task = task_for(data if isinstance(data, Graphs) else Data(**data.to_dict()).cpu(), model)
    data, started = task.hold_out(seed), perf_counter()
    job = seed, pseudo_label_above, engine, progress, checkpoint, earlier.model if earlier else None
    history, rounds = self_train(model, task.past(), self_training, calibrator, *job)
    training = Training(
        preset=preset,
        device=str(device),
        engine=engines.resolve(engine, device),
        epochs=history.epochs,
        best_epoch=history.best_epoch,
        seconds=perf_counter() - started,
        self_training=rounds,
    )
    kinds: Any = (SetOutput, SetRun) if of_set else (Output, Run)
    output = kinds[0](model, task, seed, engine)
    fitted, scores = output.fit(unfitted), output.scores(unfitted)
    return kinds[1](model.cpu(), data, fitted, int(seed), training, scores)


def calibrate(run: Run, method: str = calibration.DEFAULT, **options: Any) -> Run:
    """The run with another calibrator, fitted on the validation nodes. `method` and `options` are `create`'s."""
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
    return replace(run, scores=run.output(engine=engine).scores(run.calibrator))


def _size(run: Run) -> dict[str, Any]:
    if not isinstance(run, SetRun):
        size = {"nodes": run.data.num_nodes, "edges": run.data.num_edges, "features": run.data.num_features}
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
        "training": run.training,
        "calibrator": {
            "method": run.calibrator.name,
            "can_change_class": run.calibrator.can_change_class,
            "settings": run.calibrator.settings,
        },
        **run.scores,
    }
