"""Training across processes. Outside a process group there is one rank, and these do nothing."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta

import torch
from torch import Tensor, distributed

from spikegraph.support.devices import find_device

_PATIENCE = timedelta(minutes=30)  # for a rank that has gone quiet without closing its connection
_LOST = re.compile("closed|reset by|broken pipe|timed? ?out|remote process exited|connection refused", re.IGNORECASE)


class LostRankError(ConnectionError):
    """Another process of the job has stopped."""


def count() -> int:
    return distributed.get_world_size() if distributed.is_available() and distributed.is_initialized() else 1


def rank() -> int:
    return distributed.get_rank() if count() > 1 else 0


@contextmanager
def _exchange() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if _LOST.search(str(error)):
            raise LostRankError("Lost contact with another rank. Start the job again from its checkpoint.") from error
        raise OSError(f"The ranks could not exchange their data: {error}") from error


@contextmanager
def joined(name: str) -> Iterator[torch.device]:
    """Under torchrun, join its process group. Yields this rank's own device."""
    if int(os.environ.get("WORLD_SIZE", 1)) < 2 or "MASTER_ADDR" not in os.environ:
        yield find_device(name)
        return
    device = find_device(
        f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if name == "cuda" else name
    )  # it never touches GPU 0
    if device.type == "cuda":
        torch.cuda.set_device(device)
    with _exchange():
        distributed.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=_PATIENCE)
    try:
        yield device
    finally:
        distributed.destroy_process_group()


def add_up(values: Tensor) -> Tensor:
    """Sum over the ranks, in place."""
    if count() > 1:
        with _exchange():
            distributed.all_reduce(values)
    return values


def average_updates(parameters: Sequence[Tensor], labels: int) -> None:
    """Give every rank the mean of the ranks' updates, each weighted by how many labels it came from."""
    if count() == 1:
        return
    parts = [
        each.grad.flatten() if labels and each.grad is not None else each.new_zeros(each.numel()) for each in parameters
    ]
    total = add_up(torch.cat([*parts, parts[0].new_ones(1)]).mul_(labels))
    for parameter, part in zip(parameters, (total[:-1] / total[-1]).split([len(each) for each in parts]), strict=True):
        parameter.grad = part.view_as(parameter)


def copy_from_first(tensors: Sequence[Tensor]) -> None:
    for tensor in tensors if count() > 1 else ():
        with _exchange():
            distributed.broadcast(tensor, src=0)


def bytes_from_first(content: bytes, device: torch.device) -> bytes:
    """So that machines need no shared disk."""
    if count() == 1:
        return content
    copy_from_first([size := torch.tensor(len(content), device=device)])
    buffer = torch.frombuffer(bytearray(content if rank() == 0 else int(size)) + b"\0", dtype=torch.uint8).to(device)
    copy_from_first([buffer])
    return buffer.cpu().numpy().tobytes()[:-1]
