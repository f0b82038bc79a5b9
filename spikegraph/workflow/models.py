"""Train, calibrate and evaluate a run."""

from dataclasses import dataclass, replace
from pathlib import Path
from time import perf_counter
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data

from spikegraph import calibration, engines, metrics
from spikegraph.calibration.base import Calibrator
from spikegraph.data.checks import check_graph, labelled_nodes
from spikegraph.data.names import class_names
from spikegraph.devices import find_device
from spikegraph.errors import InputError
from spikegraph.nn.graph import tensors_on
from spikegraph.nn.sight import Sight
from spikegraph.runs import Run
from spikegraph.training.self_training import THRESHOLD, self_train
from spikegraph.uncertainty import conformal
from spikegraph.uncertainty.pc_errors import observe

MOST_NODES_WITH_SIGNALS = 2**17  # they take a whole pass, and a larger graph is run in chunks


@dataclass(frozen=True)
class Output:
    """What the model tells a calibrator of one graph."""

    data: Data
    logits: Tensor
    signals: Tensor | None

    def fit(self, calibrator: Calibrator) -> Calibrator:
        index, labels = labelled_nodes(self.data, "val_mask", self.logits.shape[1])
        return calibrator.fit(
            self.logits, self.data.edge_index, index, labels, self.data.train_mask, signals=self.signals
        )

    def probabilities(self, calibrator: Calibrator) -> Tensor:
        return calibrator.predict_proba(self.logits, self.data.edge_index, signals=self.signals)

    def score(self, split: str, probabilities: Tensor) -> dict[str, float] | None:
        index, labels = labelled_nodes(self.data, split, self.logits.shape[1])
        return metrics.summary(probabilities[index], labels) | {"nodes": len(index)} if len(index) else None

    def scores(self, calibrator: Calibrator) -> dict[str, dict[str, float] | None]:
        calibrated = self.probabilities(calibrator)
        return {
            "validation": self.score("val_mask", calibrated),
            "test": self.score("test_mask", calibrated),
            "uncalibrated": self.score("test_mask", self.logits.softmax(1)),
            "ood": self.score("ood_test_mask", calibrated) if "ood_test_mask" in self.data else None,
        }


def logits_of(model: Sight, data: Data, seed: int, engine: str = "auto") -> Tensor:
    return model.infer(data.x, data.edge_index, data.edge_weight, seed=seed, engine=engine).cpu()


def output_of(model: Sight, data: Data, seed: int, engine: str = "auto") -> Output:
    logits, device = logits_of(model, data, seed, engine), model.readout.weight.device
    if data.num_nodes > MOST_NODES_WITH_SIGNALS:
        return Output(data, logits, None)
    graph = model._encode(*tensors_on(device, data))
    return Output(data, logits, observe(model, graph, seed).signals())


def train(
    data: Data,
    *,
    preset: str = "default",
    calibrator: str = calibration.DEFAULT,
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
        self_training: How many times to take the predictions whose calibrated confidence passes `pseudo_label_above`
            as labels, and train again.
        checkpoint: As for `fit`.
        **settings: Values that override the preset's.
    """
    unfitted, device = calibration.create(calibrator), find_device(device)
    data = _prepared(data, seed)
    model = Sight(data.num_features, len(class_names(data)), preset, **settings).to(device)
    started = perf_counter()
    history, rounds = self_train(
        model,
        data,
        lambda: logits_of(model, data, seed, engine),
        self_training,
        calibrator,
        pseudo_label_above,
        checkpoint=None if checkpoint is None else Path(checkpoint),
        seed=seed,
        engine=engine,
        progress=progress,
    )
    training = {
        "preset": preset,
        "device": str(device),
        "engine": engines.resolve(engine, device),
        "epochs": history.epochs,
        "best_epoch": history.best_epoch,
        "seconds": perf_counter() - started,
        "self_training": rounds,
    }
    output = output_of(model, data, seed, engine)
    return Run(model.cpu(), data, output.fit(unfitted), int(seed), training, output.scores(unfitted))


def _prepared(data: Data, seed: int) -> Data:
    if not isinstance(data, Data) or data.x is None or data.y is None:
        raise InputError("The graph must be a PyG Data with features `x` and labels `y`. sg.load makes one.")
    data = Data(**data.to_dict()).cpu()  # a shallow copy: the caller's graph stays as it is
    check_graph(data, data.num_features)
    if "test_mask" not in data:
        data.test_mask = torch.zeros(data.num_nodes, dtype=torch.bool)
    for split in ("train_mask", "val_mask", "test_mask"):  # a fault there should not wait for the training
        labelled_nodes(data, split, len(class_names(data)))
    conformal.hold_out(data, seed)
    return data


def calibrate(run: Run, method: str = calibration.DEFAULT, **options: Any) -> Run:
    """The run with another calibrator, fitted on the validation nodes."""
    unfitted = calibration.create(method, **options)
    output = output_of(run.model, run.data, run.seed)
    return replace(run, calibrator=output.fit(unfitted), scores=output.scores(unfitted))


def compare_calibrators(output: Output) -> list[dict[str, Any]]:
    """Every method's scores on the test nodes. They are for reading: to choose by them would be to fit to the test."""
    if not output.data.test_mask.any():
        raise InputError("The run's graph has no test nodes on which to compare calibrators.")
    rows: list[dict[str, Any]] = [
        {
            "method": "uncalibrated",
            "can_change_class": False,
            "seconds": 0.0,
            "test": output.score("test_mask", output.logits.softmax(1)),
        }
    ]
    for name in calibration.names():
        calibrator, started = calibration.create(name), perf_counter()
        output.fit(calibrator)
        seconds = perf_counter() - started
        test = output.score("test_mask", output.probabilities(calibrator))
        rows.append({"method": name, "can_change_class": calibrator.can_change_class, "seconds": seconds, "test": test})
    return rows


def evaluate(run: Run, *, engine: str = "auto") -> Run:
    """The run with its scores computed afresh."""
    return replace(run, scores=output_of(run.model, run.data, run.seed, engine).scores(run.calibrator))


def summary(run: Run) -> dict[str, Any]:
    return {
        "graph": run.data.get("name"),
        "nodes": run.data.num_nodes,
        "edges": run.data.num_edges,
        "features": run.data.num_features,
        "classes": class_names(run.data),
        "seed": run.seed,
        "training": run.training,
        "calibrator": {
            "method": run.calibrator.name,
            "can_change_class": run.calibrator.can_change_class,
            "settings": run.calibrator.settings,
        },
        **run.scores,
    }
