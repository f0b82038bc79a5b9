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
from spikegraph_hardware.bundle import Bundle


def _from_format_1(manifest: dict[str, Any], arrays: dict[str, NDArray], bundle: Bundle) -> dict[str, Any]:
    """Its digest of the model is of that bundle in bundle format 2, and it has none of the graph."""
    following, time = manifest["following"], manifest["graph"].pop("time")
    inputs = {each["first"]: each["count"] for each in following.get("applied", [])}
    model = model_digest(bundle) if "model" in following else None
    return manifest | {
        "pace": asdict(Pace.of(np.append(arrays["edge_times"], [] if time is None else time), None)),
        "refreshing": asdict(Refreshing(edges=arrays["edge_index"].shape[1])),  # any structural features may be stale
        "sequences": Sequences().as_json(),
        "unfinished": None,
        "following": {"model": model, "start": None, "out": following.get("out"), "doubtful_inputs": inputs},
    }


def current(manifest: dict[str, Any], arrays: dict[str, NDArray], bundle: Bundle) -> dict[str, Any]:
    return _from_format_1(manifest, arrays, bundle) if manifest["state_format"] == 1 else manifest
