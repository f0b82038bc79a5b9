"""What a command starts from: a run, a bundle or a user's module, and perhaps a new graph."""

import warnings
from pathlib import Path
from typing import Any, TypeAlias

import torch
from torch import nn
from torch_geometric.data import Data

from spikegraph.data.loading import GraphLike, load
from spikegraph.data.timeline import past
from spikegraph.errors import InputError
from spikegraph.export.bundling import Exported
from spikegraph.store.run import Run, load_run
from spikegraph.tasks.base import is_given
from spikegraph.tasks.nodes import graph_like
from spikegraph_hardware.bundle import Bundle
from spikegraph_hardware.errors import RegisterWarning
from spikegraph_hardware.sets import SetBundle
from spikegraph_hardware.storage import read_bundle

Source: TypeAlias = Run | Bundle | SetBundle | nn.Module | str | Path


def opened(source: Source) -> Any:
    if isinstance(source, str | Path):
        if not Path(source).exists():
            raise InputError(f"There is no run or bundle at {source}. `spikegraph train` makes a run.")
        return load_run(source) if Path(source).is_dir() else read_bundle(source)
    if not isinstance(source, Run | Bundle | SetBundle | nn.Module):
        raise InputError(f"Give a run, a bundle, the path of either, or a torch module, not {type(source).__name__}.")
    return source


def run_of(source: Source, step: str) -> Run:
    if not isinstance(source := opened(source), Run):
        raise InputError(
            f"{step} takes a run, which sg.train makes, not {type(source).__name__}. For a model of your own there are "
            "sg.calibration, sg.profile and sg.deploy."
        )
    return source


def of_set(source: Source) -> bool:
    return isinstance(source, SetBundle) or (isinstance(source, Run) and source.model.layout is not None)


def warn_of(overflows: list[str]) -> None:
    for overflow in overflows:
        warnings.warn(overflow, RegisterWarning, stacklevel=4)


def network_of(run: Run) -> Exported:
    """Not yet wired. Its scales suit the graph that it was trained on."""
    return Exported.of(run.model, past(run.data), run.calibrator, run.seed)


def stand_in(bundle: Bundle) -> Data:
    """A graph with no nodes, by which new ones are read as the bundle's own was."""
    x = torch.empty(0, bundle.require_blueprint().features)
    return Data(x, schema=bundle.schema, class_names=bundle.class_names)


def exported(source: Any, graph: GraphLike | None, reading: dict[str, Any]) -> Exported:
    """The source as a bundle that is wired for the new graph, or for its own."""
    source = opened(source)
    if of_set(source):
        raise InputError("This model classifies whole graphs. sg.deploy feeds any number of them to one Lava run.")
    if isinstance(source, Run):
        data = graph_like(source.data, graph, reading)
        return network_of(source).on(data)
    if isinstance(source, nn.Module):
        if not is_given(graph, reading):
            raise InputError(f"{type(source).__name__} is a module, so it needs a graph to run on. Give graph=.")
        data = graph if isinstance(graph, Data) and not reading else load(graph, **reading)
        return Exported.of(source, data).on(data)
    if not is_given(graph, reading):
        source.require_recording()
        return Exported(source)
    return Exported(source).on(graph_like(stand_in(source), graph, reading))
