"""Calibrators: from any model's logits to probabilities that mean what they say."""

from importlib import import_module
from inspect import signature
from typing import TYPE_CHECKING, Any

from spikegraph.errors import require_choice

if TYPE_CHECKING:
    from spikegraph.calibration.base import Calibrator

__all__ = ["create", "names"]

DEFAULT = "auto"
# Imported on use, so that `--help` can list the names without torch.
_CLASSES = {
    "auto": "auto.Auto",
    "temperature": "temperature.Temperature",
    "vector": "vector.Vector",
    "ets": "ets.Ets",
    "irm": "irm.Irm",
    "spline": "spline.Spline",
    "dirichlet": "dirichlet.Dirichlet",
    "order-invariant": "order_invariant.OrderInvariant",
    "cagcn": "cagcn.CaGcn",
    "gats": "gats.Gats",
    "simi-mailbox": "simi_mailbox.SimiMailbox",
    "confidence-groups": "confidence_groups.ConfidenceGroups",
    "node-wise": "node_wise.NodeWise",
}


def names() -> list[str]:
    return list(_CLASSES)


def create(name: str, **options: Any) -> "Calibrator":
    """An unfitted calibrator. docs/calibration.md lists each one's options."""
    require_choice("calibrator", name, _CLASSES)
    module, attribute = _CLASSES[name].split(".")
    kind = getattr(import_module(f"{__name__}.{module}"), attribute)
    for option in options:
        require_choice(f"option of {name}", option, signature(kind).parameters)
    return kind(**options)
