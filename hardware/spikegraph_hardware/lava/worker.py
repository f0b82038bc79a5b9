"""The subprocess in which Lava runs: `python -m spikegraph_hardware.lava.worker TARGET LIFELINE`.

It works in a folder that the supervisor prepared, and runs the input there for each line of standard input.
Lava forks, and a fork after threaded torch work hangs, so nothing here imports torch.
"""

import multiprocessing
import os
import shutil
import signal
import sys
import time
import traceback
from importlib import import_module, metadata
from pathlib import Path

from spikegraph_hardware import storage
from spikegraph_hardware.errors import LavaError
from spikegraph_hardware.lava.compat import import_lava
from spikegraph_hardware.lava.exchange import NETWORK_FILE, WAITING, fail

_OPEN_FILES = 10_240  # the most that macOS grants. Each of Lava's channels holds several.
_SECONDS_TO_END = 0.5


def _leave_a_watcher(lifeline: int, folder: Path) -> None:
    """A process that clears up if the supervisor is killed, and the pipe from it closes. It outlasts the worker."""
    if os.fork() == 0:
        os.read(lifeline, 1)
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        os.killpg(0, signal.SIGTERM)
        time.sleep(_SECONDS_TO_END)
        shutil.rmtree(folder, ignore_errors=True)
        os._exit(0)


def _allow_open_files() -> None:
    import resource  # which Windows lacks

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _OPEN_FILES)), hard))


def _run(target: str, folder: Path) -> None:
    import_lava()
    module = import_module(f"spikegraph_hardware.lava.{target}_target")
    with module.started(storage.read(folder / NETWORK_FILE, module.NETWORK), folder) as run_input:
        while True:
            print(WAITING, metadata.version("lava-nc"), flush=True)
            if not sys.stdin.readline():
                return
            run_input()


def main() -> None:
    folder = Path.cwd()
    _leave_a_watcher(int(sys.argv[2]), folder)
    # Or a kill leaves its sockets' folder in $TMPDIR. The path is relative, since a socket's must be short.
    multiprocessing.current_process()._config["tempdir"] = "."  # type: ignore[attr-defined]
    try:
        _allow_open_files()
        _run(sys.argv[1], folder)
    except Exception as error:
        fail(str(error) if isinstance(error, LavaError) else traceback.format_exc())


if __name__ == "__main__":
    main()
