"""The subprocess in which Lava runs: `python -m spikegraph_hardware.lava.worker TARGET`.

It works in a folder that the supervisor prepared. Lava forks, and a fork after threaded torch work hangs,
so nothing here imports torch.
"""

import os
import sys
import traceback
from importlib import import_module, metadata
from pathlib import Path

from spikegraph_hardware.errors import LavaError
from spikegraph_hardware.lava.compat import import_lava
from spikegraph_hardware.storage import read_network

NETWORK_FILE, VERSION_FILE, ERROR_FILE = "network.npz", "lava_version.txt", "error.txt"


def _run(target: str, folder: Path) -> None:
    import_lava()
    import_module(f"spikegraph_hardware.lava.{target}_target").run(read_network(folder / NETWORK_FILE), folder)
    (folder / VERSION_FILE).write_text(metadata.version("lava-nc"), encoding="utf-8")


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
