"""What `train` takes over from an earlier run, to go on learning on a later graph."""

from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from torch import nn

from spikegraph.nn.sight import Sight
from spikegraph.store.run import Run
from spikegraph.support.errors import InputError
from spikegraph.workflow import sources


def earlier_run(source: Run | str | Path, preset: str | None) -> Run:
    run = sources.run_of(source, "A warm start")
    if preset not in (None, run.training["preset"]):
        raise InputError(f"The earlier run has the {run.training['preset']} preset, which training on cannot change.")
    return run


def model_of(run: Run, overrides: dict[str, Any], classes: int) -> Sight:
    """A copy, which may learn in another way but is the same network. Its classifier grows to so many classes."""
    model, before = deepcopy(run.model), run.model.settings
    model.settings = before.changed(overrides)
    fixed = vars(before.inputs) | vars(before.layers) | vars(before.neurons)
    if changed := [name for name, value in fixed.items() if model.settings.recorded().get(name, value) != value]:
        raise InputError(f"The earlier run's weights were learnt with its {', '.join(changed)}, which must stay.")
    if new := classes - model.out_channels:  # each starts as the average class
        for name, known in model.readout.state_dict().items():
            setattr(model.readout, name, nn.Parameter(torch.cat([known, known.mean(0).expand(new, *known.shape[1:])])))
        model.out_channels = model.readout.out_features = classes
    return model
