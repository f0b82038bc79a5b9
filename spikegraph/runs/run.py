"""A trained model with its graph, calibrator and scores."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypedDict

from torch import Tensor
from torch_geometric.data import Data

from spikegraph import folder
from spikegraph.calibration.base import Calibrator
from spikegraph.data.sets.graphs import Graphs
from spikegraph.nn.set_sight import SetSight
from spikegraph.nn.sight import Sight
from spikegraph.runs import format1, format3, sets
from spikegraph.tasks import task_for
from spikegraph.tasks.graphs import GraphClassification
from spikegraph.training.self_training import Round
from spikegraph.uncertainty.output import MOST_NODES_WITH_SIGNALS, Output, Scores
from spikegraph.uncertainty.scorers import Scorers
from spikegraph.uncertainty.set_output import SetOutput
from spikegraph_hardware.archive import Manifest


class Training(TypedDict):
    preset: str
    device: str
    engine: str
    epochs: int
    best_epoch: int
    seconds: float
    self_training: list[Round]
    # A run of format 1 has neither:
    choice: Any  # what `best` tried and chose, or None
    cross_fitted: bool


@dataclass(frozen=True)
class Run:
    """What `sg.train` returns and `sg.load_run` opens. Everything is on the CPU until you move it.

    Attributes:
        model: The trained network, in eval mode.
        data: The graph that it was trained on, with its splits.
        calibrator: Fitted on the validation nodes.
        seed: The seed of the training, and of the input spikes behind every score.
        training: How the training went.
        scores: Metrics on the `validation`, `test` and `ood` nodes, and on the test nodes `uncalibrated`.
    """

    model: Sight
    data: Data
    calibrator: Calibrator
    seed: int
    training: Training
    scores: Scores
    # Left out of `dataclasses.replace`, so that another model or calibrator starts with none.
    scorers: Scorers = field(default_factory=Scorers, init=False, repr=False, compare=False)

    @property
    def _engine(self) -> str:
        """Off the fused kernels if they were declined, as they may be broken on this machine."""
        return "tensor" if self.training["device"] == "cpu" and self.training["engine"] != "fused" else "auto"

    def output(self, data: Data | None = None, engine: str | None = None) -> Output:
        """What the model makes of its own graph, or of another."""
        return Output(
            self.model, task_for(self.data if data is None else data, self.model), self.seed, engine or self._engine
        )

    def save(self, path: str | Path, *, force: bool = False) -> None:
        """Write the run to the folder `path`, all at once. An existing run is replaced only with `force`."""
        write_run(self, Path(path), force)

    def _files(self) -> tuple[Manifest, dict[str, folder.Content]]:
        if self.data.num_nodes <= MOST_NODES_WITH_SIGNALS:  # beyond, the first `predict` has the evidence anyway
            self.scorers.fit(self.output, self.calibrator)
        return format3.write(format3.Contents(self.model, self.data, self.calibrator, self.scorers.state))


@dataclass(frozen=True)
class SetRun(Run):
    """A run on many graphs or recordings. Its `data` is a sequence of `Data`."""

    model: SetSight
    data: Graphs

    def output(self, data: Graphs | None = None, engine: str | None = None) -> SetOutput:
        task = GraphClassification(self.data if data is None else data, self.model)
        return SetOutput(self.model, task, self.seed, engine or self._engine)

    @property
    def temperatures(self) -> Tensor:
        """Of the logits at the end of each window, fitted on the validation graphs."""
        if "temperatures" not in self.scorers.state:
            validation = self.data.part("validation")
            self.scorers.state["temperatures"] = self.output(validation).temperatures()
        return self.scorers.state["temperatures"]

    def _files(self) -> tuple[Manifest, dict[str, folder.Content]]:
        return sets.write(format3.Contents(self.model, self.data, self.calibrator, {"temperatures": self.temperatures}))


def write_run(run: Run, path: Path, force: bool, over: bytes | None = None) -> None:
    manifest, files = run._files()
    notes = {"seed": run.seed, "training": run.training, "scores": run.scores}
    folder.write(path, manifest | notes, files, force, over)


def load_run(path: str | Path) -> Run:
    """Open the run saved in the folder `path`. It needs nothing else. Dense features stay on disk until read."""
    manifest, files = folder.read(Path(path), format3.VERSION)
    reader = sets if "task" in manifest else format1 if manifest["format_version"] == 1 else format3
    model, data, calibrator, scorers = reader.read(manifest, files)
    run = (SetRun if reader is sets else Run)(
        model, data, calibrator, manifest["seed"], manifest["training"], manifest["scores"]
    )
    run.scorers.state.update(scorers)
    return run
