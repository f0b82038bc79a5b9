"""A saved state's older manifests, as today's. Nothing else knows of them.

The bundle inside a state has a format of its own, which `spikegraph_hardware.migrations` brings up to date.
"""

from dataclasses import asdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spikegraph.live.digest import model_digest
from spikegraph.live.pace import Pace
from spikegraph.live.refreshing import Refreshing
from spikegraph.live.sequences import Sequences
from spikegraph_hardware import archive, storage
from spikegraph_hardware.bundle import Bundle


def _from_format_1(manifest: dict[str, Any], arrays: dict[str, NDArray]) -> dict[str, Any]:
    following, time = manifest["following"], manifest["graph"].pop("time")
    inputs = {each["first"]: each["count"] for each in following.get("applied", [])}
    return manifest | {
        "pace": asdict(Pace.of(np.append(arrays["edge_times"], [] if time is None else time), None)),
        "refreshing": asdict(Refreshing(edges=arrays["edge_index"].shape[1])),  # any structural features may be stale
        "sequences": Sequences().as_json(),
        "unfinished": None,
        "following": {name: following.get(name) for name in ("model", "start", "out")} | {"format_1_inputs": inputs},
    }


def current(manifest: dict[str, Any], arrays: dict[str, NDArray], bundle: Bundle) -> dict[str, Any]:
    if manifest["state_format"] == 1:
        manifest = _from_format_1(manifest, arrays)
    following = dict(manifest["following"])
    if "format_1_inputs" in following:
        following["doubtful_inputs"] = following.pop("format_1_inputs")
    if following["model"] and archive.unpack(arrays["bundle"].tobytes())[0]["format_version"] < storage.FORMAT_VERSION:
        following["model"] = model_digest(bundle)  # the stored digest is of the bundle in its older format
    return manifest | {"following": following}
