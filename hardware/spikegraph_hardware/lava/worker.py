"""The subprocess in which Lava runs: `python -m spikegraph_hardware.lava.worker TARGET`.

It works in a folder that the supervisor prepared, and runs the input there for each line of standard input.
Lava forks, and a fork after threaded torch work hangs, so nothing here imports torch.
"""

import os
import sys
import traceback
from importlib import import_module, metadata
from pathlib import Path

from spikegraph_hardware import storage
from spikegraph_hardware.errors import LavaError
from spikegraph_hardware.lava.compat import import_lava
from spikegraph_hardware.lava.recording import ERROR_FILE, NETWORK_FILE, WAITING


def _run(target: str, folder: Path) -> None:
    import_lava()
    started = import_module(f"spikegraph_hardware.lava.{target}_target").started
    with started(storage.read(folder / NETWORK_FILE), folder) as run_input:
        while True:
            print(WAITING, metadata.version("lava-nc"), flush=True)
            if not sys.stdin.readline():
                return
            run_input()


def main() -> None:
    folder = Path.cwd()
    try:
        _run(sys.argv[1], folder)
    except Exception as error:
        message = str(error) if isinstance(error, LavaError) else traceback.format_exc()
        (folder / ERROR_FILE).write_text(message, encoding="utf-8")
        os._exit(1)  # an ordinary exit would wait for Lava's blocked children


if __name__ == "__main__":
    main()
