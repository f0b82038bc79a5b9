"""Import Lava on any supported Python."""

import dataclasses
import sys
from importlib import import_module, metadata
from typing import Any
from unittest import mock

from spikegraph_hardware.errors import LavaError
from spikegraph_hardware.lava import LAVA_VERSION


def import_lava() -> None:
    """Call before any `import lava...`.

    From Python 3.11 a dataclass refuses an unhashable default, and Lava uses its `ByteEncoder` as one.
    That class is made hashable while its module is imported. No installed file changes.
    """
    if not any(metadata.distributions(name="lava-nc")):
        raise LavaError(f"{sys.executable} has no Lava. Install lava-nc=={LAVA_VERSION} there.")
    if sys.version_info < (3, 11):
        import_module("lava.magma.compiler.var_model")
        return
    plain = dataclasses.dataclass

    def dataclass(cls: Any = None, /, **options: Any) -> Any:
        if getattr(cls, "__name__", None) == "ByteEncoder":
            options["unsafe_hash"] = True
        return plain(cls, **options)

    with mock.patch("dataclasses.dataclass", dataclass):
        import_module("lava.magma.compiler.var_model")
