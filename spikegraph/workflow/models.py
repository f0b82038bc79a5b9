"""Train, calibrate and evaluate a run."""

from dataclasses import replace
from time import perf_counter
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data

from spikegraph import calibration, engines, metrics
from spikegraph.calibration.base import Calibrator
from spikegraph.data.checks import labelled_nodes
from spikegraph.data.names import class_names
from spikegraph.devices import find_device
from spikegraph.errors import InputError
from spikegraph.nn.sight import Sight
from spikegraph.runs import Run
from spikegraph.training import fit


def logits_of(model: Sight, data: Data, seed: int, engine: str = "auto") -> Tensor:
    return model.infer(data.x, data.edge_index, data.edge_weight, seed=seed, engine=engine).cpu()


def _fit_calibrator(calibrator: Calibrator, logits: Tensor, data: Data) -> Calibrator:
    index, labels = labelled_nodes(data, "val_mask", logits.shape[1])
    return calibrator.fit(logits, data.edge_index, index, labels, train_index=data.train_mask)


def _scores(logits: Tensor, calibrator: Calibrator, data: Data) -> dict[str, dict[str, float] | None]:
    def on(split: str, probabilities: Tensor) -> dict[str, float] | None:
        index, labels = labelled_nodes(data, split, logits.shape[1])
        return metrics.summary(probabilities[index], labels) | {"nodes": len(index)} if len(index) else None

    calibrated = calibrator.predict_proba(logits, data.edge_index)
    return {
        "validation": on("val_mask", calibrated),
        "test": on("test_mask", calibrated),
        "uncalibrated": on("test_mask", logits.softmax(1)),
    }


def train(
    data: Data,
    *,
    preset: str = "default",
    calibrator: str = calibration.DEFAULT,
    seed: int = 0,
    device: str | torch.device = "cpu",
    engine: str = "auto",
    progress: bool = True,
    **settings: Any,
) -> Run:
    """Fit SIGHT on the training nodes, calibrate it on the validation nodes and score it on the test nodes.

    Further keywords override the preset's settings.
    """
    unfitted, device = calibration.create(calibrator), find_device(device)
    data = _on_cpu_with_test_mask(data)
    model = Sight(data.num_features, len(class_names(data)), preset, **settings).to(device)
    labelled_nodes(data, "test_mask", model.out_channels)  # a fault there should not wait for the training
    started = perf_counter()
    history = fit(model, data, seed=seed, engine=engine, progress=progress)
    training = {
        "preset": preset,
        "device": str(device),
        "engine": engines.resolve(engine, device),
        "epochs": history.epochs,
        "best_epoch": history.best_epoch,
        "seconds": perf_counter() - started,
    }
    logits = logits_of(model, data, seed, engine)
    fitted = _fit_calibrator(unfitted, logits, data)
    return Run(model.cpu(), data, fitted, seed, training, _scores(logits, fitted, data))


def _on_cpu_with_test_mask(data: Data) -> Data:
    if not isinstance(data, Data) or data.x is None or data.y is None:
        raise InputError("The graph must be a PyG Data with features `x` and labels `y`. sg.load makes one.")
    data = Data(**data.to_dict()).cpu()  # a shallow copy: the caller's graph stays as it is
    if "test_mask" not in data:
        data.test_mask = torch.zeros(data.num_nodes, dtype=torch.bool)
    return data


def calibrate(run: Run, method: str, **options: Any) -> Run:
    """The run with another calibrator, fitted on the validation nodes."""
    unfitted = calibration.create(method, **options)
    logits = logits_of(run.model, run.data, run.seed)
    fitted = _fit_calibrator(unfitted, logits, run.data)
    return replace(run, calibrator=fitted, scores=_scores(logits, fitted, run.data))


def evaluate(run: Run, *, engine: str = "auto") -> Run:
    """The run with its scores computed afresh."""
    return replace(run, scores=_scores(logits_of(run.model, run.data, run.seed, engine), run.calibrator, run.data))


def summary(run: Run) -> dict[str, Any]:
    return {
        "graph": run.data.get("name"),
        "nodes": run.data.num_nodes,
        "edges": run.data.num_edges,
        "features": run.data.num_features,
        "classes": class_names(run.data),
        "seed": run.seed,
        "training": run.training,
        "calibrator": {"method": run.calibrator.name, "settings": run.calibrator.settings},
        **run.scores,
    }
