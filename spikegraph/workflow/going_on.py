"""What `train` takes over from an earlier run, to go on learning on a later graph."""

from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch_geometric.data import Data

from spikegraph import terminal
from spikegraph.data.node_splits import earlier_parts
from spikegraph.data.records import Names, class_names
from spikegraph.errors import InputError
from spikegraph.nn.sight import Sight
from spikegraph.runs import Run
from spikegraph.runs.run import SetRun
from spikegraph.settings import Settings
from spikegraph.workflow import sources

_READ_IT_SO = "Read the later graph with sg.load(..., like=run.data, split=True)."


def earlier_run(source: Run | str | Path, preset: str | None) -> Run:
    run = sources.opened(source)
    if not isinstance(run, Run) or isinstance(run, SetRun):
        raise InputError("Training goes on from a run on one graph: not from a bundle, or from a run on a set.")
    if preset not in (None, run.training["preset"]):
        raise InputError(f"The earlier run has the {run.training['preset']} preset, which training on cannot change.")
    return run


def model_of(run: Run, overrides: dict[str, Any], classes: int) -> Sight:
    """A copy, which may learn in another way but is the same network. Its classifier grows to so many classes."""
    model, before = deepcopy(run.model), run.model.settings
    model.settings = Settings.of(before.flat() | overrides)
    fixed = vars(before.inputs) | vars(before.layers) | vars(before.neurons)
    if changed := [name for name, value in fixed.items() if model.settings.flat()[name] != value]:
        raise InputError(f"The earlier run's weights were learnt with its {', '.join(changed)}, which must stay.")
    if new := classes - model.out_channels:  # each starts as the average class
        for name, known in model.readout.state_dict().items():
            setattr(model.readout, name, nn.Parameter(torch.cat([known, known.mean(0).expand(new, *known.shape[1:])])))
        model.out_channels = model.readout.out_features = classes
    return model


def later_graph(run: Run, data: Any) -> Data:
    if not isinstance(data, Data):
        raise InputError(f"Training goes on with one graph. {_READ_IT_SO}")
    data, classes = sources.graph_like(run.data, data, {}), class_names(run.data)
    if "class_names" not in data:
        data.class_names = classes + class_names(data)[len(classes) :]
    if class_names(data)[: len(classes)] != classes:
        raise InputError(f"This graph's classes do not start with the run's, in the run's order. {_READ_IT_SO}")
    if (tested := data.get("test_mask")) is not None and tested.shape == (data.num_nodes,):
        before = earlier_parts(run.data, Names.of(data).nodes)
        if seen := int((before[tested.bool().cpu()] == 0).sum()):
            terminal.notice(f"Warning: the earlier run was trained on {seen:,} of the test nodes, which flatters it.")
    return data
