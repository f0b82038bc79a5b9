"""A training's state in one file, so that it can go on after a stop and reach the same result."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from time import monotonic

import safetensors.torch
import torch
from torch import Tensor

from spikegraph import atomic, terminal
from spikegraph.errors import InputError
from spikegraph.training import ranks
from spikegraph.training.state import History, State

FORMAT_VERSION = 1
_SECONDS_BETWEEN = 1.0
_SHARE_OF_TIME = 0.05  # the most that saving may take, on a slow disk


def digest(tensors: Iterable[Tensor]) -> str:
    total = hashlib.sha256()
    for tensor in tensors:
        if tensor.layout != torch.strided:
            entries = tensor.to_sparse_coo().coalesce()
            total.update(digest([entries.indices(), entries.values()]).encode())
        else:
            total.update(tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    return total.hexdigest()


def _as_tensor(content: bytes) -> Tensor:
    return torch.frombuffer(bytearray(content), dtype=torch.uint8)


class Checkpoint:
    """`job` and `graph` are what the result depends on. A checkpoint serves only the job that wrote it."""

    def __init__(self, path: Path, job: dict[str, object], graph: Iterable[Tensor]) -> None:
        self.path, self._due = path, 0.0
        self._job = json.loads(json.dumps({"format": FORMAT_VERSION, **job, "graph": digest(graph)}))

    def save_if_due(self, state: State) -> None:
        if ranks.rank() or (started := monotonic()) < self._due:
            return
        notes = json.dumps({"job": self._job, "history": asdict(state.history)})
        tensors = {name: value.cpu().clone() for name, value in state.tensors().items()} | {
            "notes": _as_tensor(notes.encode())
        }
        tensors["checksum"] = _as_tensor(digest(tensors[name] for name in sorted(tensors)).encode())
        atomic.write_bytes(self.path, safetensors.torch.save(tensors))
        self._due = monotonic() + max(_SECONDS_BETWEEN, (monotonic() - started) / _SHARE_OF_TIME)

    def restore(self, state: State, announce: bool) -> None:
        found = self.path.read_bytes() if ranks.rank() == 0 and self.path.exists() else b""
        if not (content := ranks.bytes_from_first(found, next(state.model.parameters()).device)):
            return
        damaged = InputError(f"The checkpoint {self.path} is damaged. Delete it to train from the start.")
        try:
            tensors = safetensors.torch.load(content)
            checksum = tensors.pop("checksum").numpy().tobytes()
        except Exception as error:  # safetensors raises several kinds
            raise damaged from error
        if checksum != digest(tensors[name] for name in sorted(tensors)).encode():
            raise damaged
        notes = json.loads(tensors.pop("notes").numpy().tobytes())
        if changed := [name for name, value in self._job.items() if notes["job"].get(name) != value]:
            raise InputError(
                f"The checkpoint {self.path} is of a training with another {', '.join(changed)}. "
                "Resume with the same graph and settings, or delete it to train from the start."
            )
        state.restore(tensors, History(**notes["history"]))
        if announce:
            terminal.notice(f"Resuming after epoch {state.history.epochs}.")
