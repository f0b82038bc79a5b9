"""Find a Python that has Lava, or build one. Lava's pins never reach the user's environment."""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from importlib import metadata
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from spikegraph_hardware.errors import LavaError
from spikegraph_hardware.lava import LAVA_VERSION

OVERRIDE = "SPIKEGRAPH_LAVA_PYTHON"
# Lava itself goes in without its pins, because NumPy 1 has no build for Python 3.13.
_DEPENDENCIES = ("numpy>=1.24,<3", "scipy>=1.10,<2", "networkx==2.8.7", "asteval>=0.9.31,<0.10")


def unsupported() -> str | None:
    """Why Lava cannot run on this system, if it cannot."""
    return "Lava forks, which Windows cannot. Use WSL for `deploy`." if sys.platform == "win32" else None


def lava_python(notify: Callable[[str], None]) -> Path:
    """$SPIKEGRAPH_LAVA_PYTHON if set, else this Python if it has Lava, else one in the user's cache."""
    if reason := unsupported():
        raise LavaError(reason)
    if chosen := os.environ.get(OVERRIDE):
        found = shutil.which(Path(chosen).expanduser())
        if found is None:
            raise LavaError(f"{OVERRIDE} is {chosen!r}, which is not a program. Set it to a Python that has lava-nc.")
        return Path(found).absolute()
    if any(metadata.distributions(name="lava-nc")):
        return Path(sys.executable)
    folder = user_cache_path("spikegraph") / f"lava-{LAVA_VERSION}-py{sys.version_info.major}.{sys.version_info.minor}"
    python, finished = folder / "bin" / "python", folder / "finished"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not (finished.exists() and python.exists()):
            notify(f"Installing Lava {LAVA_VERSION} into {folder}. This happens once.")
            shutil.rmtree(folder, ignore_errors=True)
            install = ("pip", "install", "--python", str(python), "--compile-bytecode")
            _uv(folder.parent, "venv", "--python", sys.executable, str(folder))
            _uv(folder.parent, *install, *_DEPENDENCIES)
            _uv(folder.parent, *install, "--no-deps", f"lava-nc=={LAVA_VERSION}")
            finished.touch()
    return python


def _uv(folder: Path, *arguments: str) -> None:
    from uv import find_uv_bin  # a machine that has Lava already needs no uv

    # Run in the cache, where no project's uv settings apply.
    result = subprocess.run([find_uv_bin(), *arguments], cwd=folder, capture_output=True, text=True, check=False)
    if result.returncode:
        raise LavaError(
            f"Could not install Lava. Check the network, or set {OVERRIDE} to a Python that has "
            f"lava-nc {LAVA_VERSION}.\n{result.stderr.strip()}"
        )
