"""Run Lava in a subprocess that cannot hang its caller or leave anything behind."""

import os
import selectors
import signal
import subprocess
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import spikegraph_hardware
from spikegraph_hardware.errors import LavaError
from spikegraph_hardware.lava import recording, worker
from spikegraph_hardware.network import Network, Spikes
from spikegraph_hardware.storage import network_bytes

STALL_SECONDS = 600  # with no step finished for this long, Lava is taken to have hung
_POLL_SECONDS = 0.1
_GRACE_SECONDS = 10


@dataclass(frozen=True)
class LavaRun:
    lava_version: str
    steps: Iterator[list[Spikes]]  # for each step, each layer's spikes


@contextmanager
def run_in_lava(
    network: Network,
    target: str,
    python: Path,
    *,
    timeout: float | None = None,
    on_progress: Callable[[float], None] = lambda fraction: None,
) -> Iterator[LavaRun]:
    """Run the network to its end, then lend its recorded spikes, which are read from disk a step at a time."""
    with TemporaryDirectory(prefix="spikegraph-lava-") as name:
        folder = Path(name)
        (folder / worker.NETWORK_FILE).write_bytes(network_bytes(network))
        # A link to this package alone: its parent may be site-packages, whose NumPy is not Lava's.
        (folder / "spikegraph_hardware").symlink_to(Path(spikegraph_hardware.__file__).resolve().parent)
        output = _supervise([str(python), "-m", worker.__name__, target], folder, timeout, on_progress)
        if not (folder / worker.VERSION_FILE).exists():
            error = folder / worker.ERROR_FILE
            cause = error.read_text(encoding="utf-8") if error.exists() else f"{python} ended early.\n{output}"
            raise LavaError(f"The Lava run failed. {cause.strip()}")
        yield LavaRun((folder / worker.VERSION_FILE).read_text(encoding="utf-8"), recording.read(folder, network))


def _supervise(command: list[str], folder: Path, timeout: float | None, on_progress: Callable[[float], None]) -> str:
    """Wait for the worker, end its whole process group, and return the last lines that it printed."""
    # Every Lava Process is an OS process, so BLAS threads in each would only contend.
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    if command[0] != sys.executable:
        environment.pop("PYTHONPATH", None)
    environment.pop("PYTHONSAFEPATH", None)  # the worker is imported from its working folder
    pipes: Any = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    process = subprocess.Popen(command, cwd=folder, env=environment, start_new_session=True, **pipes)
    printed: deque[str] = deque(maxlen=40)
    started = last_progress = time.monotonic()
    try:
        for line in _lines(process):
            now = time.monotonic()
            if line.startswith(recording.PROGRESS):
                last_progress = now
                on_progress(float(line.split()[1]))
            elif line:
                printed.append(line)
            if timeout is not None and now - started > timeout:
                raise LavaError(f"Lava did not finish within the time-out of {timeout:g} s, and was stopped.")
            if timeout is None and now - last_progress > STALL_SECONDS:
                raise LavaError(
                    f"Lava finished no step in {STALL_SECONDS} s, and was stopped. Set a time-out to wait longer."
                )
    finally:
        last_words = _end_group(process)
    return "\n".join([*printed, last_words[-4000:]])


def _lines(process: "subprocess.Popen[bytes]") -> Iterator[str]:
    """The worker's output until it exits, with an empty line at each quiet moment."""
    assert process.stdout is not None
    unfinished = b""
    with selectors.DefaultSelector() as selector:
        selector.register(process.stdout, selectors.EVENT_READ)
        while process.poll() is None:
            if selector.select(_POLL_SECONDS):
                *lines, unfinished = (unfinished + os.read(process.stdout.fileno(), 2**16)).split(b"\n")
                yield from (line.decode(errors="replace") for line in lines)
            yield ""


def _end_group(process: "subprocess.Popen[bytes]") -> str:
    """SIGTERM lets Python's resource tracker free the shared memory; SIGKILL would leak it.

    Every descendant holds the output pipe, so its end shows that the last of them has gone.
    """
    for ending in (signal.SIGTERM, signal.SIGKILL):
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, ending)
        with suppress(subprocess.TimeoutExpired):
            return process.communicate(timeout=_GRACE_SECONDS)[0].decode(errors="replace")
    return ""
