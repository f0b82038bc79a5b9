"""`sg.Live`."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import date, timedelta
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from numpy.typing import NDArray
from torch_geometric.data import Data

from spikegraph.data.loading import GraphLike
from spikegraph.data.readers.numbers import as_number
from spikegraph.data.readers.times import DATE, NUMBER, Clock
from spikegraph.data.schema import Schema
from spikegraph.data.timeline import Timeline, past
from spikegraph.errors import InputError
from spikegraph.live import saved
from spikegraph.live.changes import Change, changes_after
from spikegraph.live.graph import LiveGraph, Moved
from spikegraph.live.history import History, Spread
from spikegraph.live.snapshot import Snapshot
from spikegraph.profiling.costs import COST_MODELS, HEADLINE
from spikegraph.runs import Run
from spikegraph.runs.run import SetRun
from spikegraph.uncertainty.table import prediction_table
from spikegraph.workflow import sources
from spikegraph_hardware.bundle import Bundle

Id = str | int


def network_and_graph(
    run: Run | Bundle | str | Path, graph: GraphLike | None, reading: dict[str, Any]
) -> tuple[Bundle, Data | None]:
    """With no graph, it is the one that the bundle recorded."""
    source = sources.opened(run)
    if isinstance(source, SetRun) or not isinstance(source, Run | Bundle):
        raise InputError("A graph that changes needs a run or a bundle that classifies the nodes of one graph.")
    given = {name: value for name, value in reading.items() if name != "directed"}
    reading = reading if given or not isinstance(graph, Data | None) else {}
    if isinstance(source, Run):
        return sources.network_of(source).bundle, sources.graph_like(source.data, graph, reading)
    source.require_calibrator()
    own = sources.stand_in(source)
    return source, sources.graph_like(own, graph, reading) if sources.is_given(graph, reading) else None


def start_of(bundle: Bundle, data: Data | None, rewind: bool, directed: bool | None) -> Snapshot:
    if rewind and (data is None or Timeline.of(data) is None):
        raise InputError("This graph has no times to replay. Train on it with --time COLUMN, or give it with that.")
    schema = Schema.of(sources.stand_in(bundle))
    if directed is None and schema.roles:  # an array's edges are taken as listed, which says nothing of new ones
        directed = schema.directed
    if data is None:
        return Snapshot.recorded(bundle, directed)
    return Snapshot.of(past(data) if rewind else data, bundle.require_blueprint().features, directed)


class Live:
    """The integer network on a graph that changes. docs/changes.md says more.

    An update corrects the drives that it touches, and passes a message on only where a level changed. The spikes stay
    those of a fresh pass over the graph as it then is.

    Args:
        run: A run, a bundle, or the path of either.
        graph: Anything that `load` takes, with `load`'s keywords. Left out, the run's own graph.
        window: An edge expires this long after it was last added. One that never had a time stays.
        rewind: Start from the graph as training saw it, so that `replay` can bring the rest. It needs edges with times.
        directed: Whether a new edge goes one way. Left out, it goes both ways if the graph is undirected.
    """

    def __init__(
        self,
        run: Run | Bundle | str | Path,
        graph: GraphLike | None = None,
        *,
        window: float | str | timedelta | None = None,
        rewind: bool = False,
        directed: bool | None = None,
        **reading: Any,
    ) -> None:
        length = None if window is None else Clock(DATE if math.isnan(as_number(window)) else NUMBER).span(window)
        bundle, data = network_and_graph(run, graph, reading | {"directed": directed})
        self._graph = LiveGraph(bundle, start_of(bundle, data, rewind, directed), length)
        self._future = data if rewind else None

    def _table(self, ids: list[str], probabilities: NDArray) -> pd.DataFrame:
        return prediction_table(ids, self._graph.bundle.class_names, torch.from_numpy(probabilities))

    def _rows(self, moved: Moved) -> pd.DataFrame:
        return self._table(moved.ids, moved.probabilities)

    def update(
        self,
        add_edges: Iterable[Sequence[Any]] = (),
        remove_edges: Iterable[Sequence[Id]] = (),
        nodes: Mapping[Any, Any] | None = None,
        remove_nodes: Iterable[Id] = (),
        *,
        time: float | str | date | None = None,
    ) -> pd.DataFrame:
        """Change the graph, and return the rows of `predict` that changed. If any part is bad, none is made.

        Removals come first, then `nodes`, then the new edges.

        Args:
            add_edges: (source, target), or (source, target, weight). A weight adds to that of an edge which is there.
            remove_edges: (source, target).
            nodes: For each new or changed node's id, its values by column, or a list of all its features. A column
                that is left out stays as it is, or for a new node is missing.
            remove_nodes: Ids. Their edges go too.
            time: When this happened: a number or a date. With a `window`, edges that are too old by then expire.
        """
        return self._rows(self._graph.apply(Change.checked(add_edges, remove_edges, nodes, remove_nodes, time)))

    def replay(self) -> Iterator[pd.DataFrame]:
        """After `rewind`, bring the later nodes and edges: one update for each time. Yields what each changed."""
        if self._future is None or self.time is None:
            raise InputError("There is nothing to replay. Start with sg.Live(run, rewind=True).")
        changes = changes_after(self._future, self.time, self._graph.reader.schema.landmarks is None)
        return (self._rows(self._graph.apply(change)) for change in changes)

    def refresh(self) -> pd.DataFrame:
        """Work out structural features again, which stay fixed until then. Returns the rows that changed."""
        return self._rows(self._graph.refresh())

    def predict(self) -> pd.DataFrame:
        """A row for each node, in the order in which they came: its id, class, confidence and probabilities."""
        return self._table(*self._graph.probabilities())

    def spikes(self) -> list[NDArray]:
        """For each layer, what it emits: [steps, nodes, width], with the nodes as in `predict`."""
        return self._graph.spikes()

    def graph(self) -> Data:
        """The graph as it is now, with no labels, as `predict` and `deploy` take it."""
        return self._graph.snapshot().as_data(self._graph.bundle)

    def ripple(self) -> Spread:
        """How far the last update spread, for `plots.ripple`."""
        return self._graph.spread()

    @property
    def history(self) -> History:
        """The operations as the updates came, for `plots.operations`."""
        return self._graph.history

    @property
    def time(self) -> float | None:
        """That of the latest change which had one. A date is seconds since 1970."""
        return self._graph.time

    @property
    def operations(self) -> int:
        """Synaptic operations since the start: transform, aggregation and readout. The first pass is left out."""
        return self._graph.work.operations

    @property
    def energy_joules(self) -> float:
        """Their estimated energy at 45 nm, with the encoder's and the neurons' updates."""
        return self._graph.work.joules(COST_MODELS[HEADLINE])

    def save(self, path: str | Path, *, force: bool = False) -> None:
        """Write the network and the graph to one file, all at once. Only `force` replaces what is no such file."""
        saved.require_replaceable(Path(path), force)
        saved.write(Path(path), self._graph, {})

    @classmethod
    def load(cls, path: str | Path) -> "Live":
        """Go on from a file that `save` or `spikegraph follow --state` wrote."""
        live = cls.__new__(cls)
        live._graph, live._future = saved.read(Path(path))[0], None
        return live
