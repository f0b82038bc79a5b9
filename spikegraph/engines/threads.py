"""Share independent jobs among as many threads as `torch.set_num_threads` allows.

Plain threads around kernels that release the GIL, rather than Numba's own threading layers: those
change torch's thread count when they start, and abort after a fork or when two threads call at once.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

import torch

Job = TypeVar("Job")


@cache
def _pool(process: int, workers: int) -> ThreadPoolExecutor:
    """Keyed by process, because a forked child inherits a pool but none of its threads."""
    return ThreadPoolExecutor(workers, thread_name_prefix="spikegraph")


def share(work: Callable[[Iterator[Job]], None], jobs: Iterable[Job]) -> None:
    """Call `work` once in each thread, with an iterator from which all of them take jobs."""
    listed = list(jobs)
    queue = iter(listed)
    helpers = min(torch.get_num_threads(), len(listed)) - 1
    running = [_pool(os.getpid(), torch.get_num_threads()).submit(work, queue) for _ in range(helpers)]
    work(queue)
    for future in running:
        future.result()
