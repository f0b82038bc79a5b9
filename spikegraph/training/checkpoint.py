"""A training's state in one file, so that it can go on after a stop and reach the same result."""

import json
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from time import monotonic

import torch
from torch import Tensor

from spikegraph.support import atomic, ranks, terminal
from spikegraph.support.errors import InputError
from spikegraph.tasks.base import Part, Task
from spikegraph.training.state import FitHistory, TrainingState
from spikegraph_hardware import archive

_SECONDS_BETWEEN = 1.0
_FRACTION_OF_TIME = 0.05  # the most that saving may take, on a slow disk


def digest(tensors: Iterable[Tensor]) -> str:
    def parts(tensor: Tensor) -> list[Tensor]:
        entries = None if tensor.layout == torch.strided else tensor.to_sparse_coo().coalesce()
        return [tensor] if entries is None else [entries.indices(), entries.values()]

    flat = (part.detach().cpu().contiguous().flatten() for tensor in tensors for part in parts(tensor))
    return archive.checksum(each.view(torch.uint8).numpy().data for each in flat)


def fingerprint(task: Task, *parts: Part) -> str:
    """Of all that a model reads of the task, and of these parts' labels."""
    inputs = (each for member in task.members for each in vars(member).values() if each is not None)
    return digest((*inputs, *(each for part in parts for each in task.split(part))))


class Checkpoint:
    """`job` and `task` are what the result depends on. A checkpoint serves only the job that wrote it."""

    def __init__(self, path: Path, job: dict[str, object], task: Task) -> None:
        self.path, self._due = path, 0.0
        self._job = json.loads(json.dumps(job | {"graph": fingerprint(task, "train", "validation")}))

    def save_if_due(self, state: TrainingState) -> None:
        if ranks.rank() or (started := monotonic()) < self._due:
            return
        arrays = {name: value.cpu().numpy() for name, value in state.tensors().items()}
        atomic.write_bytes(self.path, archive.pack({"job": self._job, "history": asdict(state.history)}, arrays))
        self._due = monotonic() + max(_SECONDS_BETWEEN, (monotonic() - started) / _FRACTION_OF_TIME)

    def restore(self, state: TrainingState, announce: bool) -> None:
        found = self.path.read_bytes() if ranks.rank() == 0 and self.path.exists() else b""
        if not (content := ranks.bytes_from_first(found, state.model.device)):
            return
        try:
            notes, arrays, intact = archive.unpack(content)
        except ValueError:
            intact = False
        if not intact:
            raise InputError(f"The checkpoint {self.path} is damaged or outdated. Delete it to train from the start.")
        if changed := [name for name, value in self._job.items() if notes["job"].get(name) != value]:
            raise InputError(
                f"The checkpoint {self.path} is of a training with another {', '.join(changed)}. "
                "Resume with the same graph and settings, or delete it to train from the start."
            )
        state.restore({name: torch.tensor(arrays[name]) for name in notes["files"]}, FitHistory(**notes["history"]))
        if announce:
            terminal.notice(f"Resuming after epoch {state.history.epochs}.")
