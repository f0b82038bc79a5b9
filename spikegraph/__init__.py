"""Spiking graph neural networks that know how sure they are."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from spikegraph.errors import InputError, SilentLayerWarning

if TYPE_CHECKING:
    from spikegraph import calibration, metrics
    from spikegraph.data.loading import load
    from spikegraph.nn import Sight, SightConv
    from spikegraph.training import fit

__all__ = [
    "InputError",
    "Sight",
    "SightConv",
    "SilentLayerWarning",
    "calibration",
    "fit",
    "load",
    "metrics",
]

# Names resolve on first use, so that `spikegraph --help` does not wait for torch.
_SUBMODULES = {"calibration", "metrics"}
_HOMES = {"load": "data.loading", "Sight": "nn", "SightConv": "nn", "fit": "training"}


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return import_module(f"spikegraph.{name}")
    if name in _HOMES:
        return getattr(import_module(f"spikegraph.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'spikegraph' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
