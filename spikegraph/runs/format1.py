"""Run format 1: format 2 without the scorers, and with weights that record neither settings nor sturdiness."""

from pathlib import Path

from spikegraph.runs import format3
from spikegraph.tasks.nodes import familiar_features
from spikegraph_hardware.archive import Manifest


def read(manifest: Manifest, files: dict[str, Path]) -> format3.Contents:
    # Its calibrator was fitted on PC errors that did not pass through attention.
    settings = manifest["settings"] | {"fixed_attention_errors": True}
    contents = format3.read(manifest | {"settings": settings}, files)
    contents.model.encoder.measure_sturdiness(familiar_features(contents.data))
    return contents
