"""A set from tables: one row for each graph, and its nodes and edges, its events or its readings."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from spikegraph.data.assembly import merged_edges
from spikegraph.data.columns import column_from_json, encode_columns, learn_columns
from spikegraph.data.readers import roles
from spikegraph.data.readers.delimited import read_table
from spikegraph.data.readers.numbers import numbers
from spikegraph.data.readers.source import Choices, Source, Table, natural_order, plain_name, some
from spikegraph.data.readers.tables import header_unless_of_nodes
from spikegraph.data.records import Graph
from spikegraph.data.sets.draft import Draft
from spikegraph.data.sets.graphs import Graphs
from spikegraph.data.sets.sensor import Sensor, nearest_neighbours
from spikegraph.data.sets.timing import Rows, in_steps
from spikegraph.errors import InputError

_GRAPHS = ("graph", "recording", "graph_id", "recording_id")
_TIMES = ("time", "t", "timestamp", "seconds", "time_s", "time_ms", "time_us", "t_us", "step")
_CHANNELS = ("channel", "polarity", "p", "feature")
_VALUES = ("value", "count")


@dataclass(frozen=True)
class Files:
    graphs: Path | None = None
    nodes: Path | None = None
    edges: Path | None = None
    events: Path | None = None
    readings: Path | None = None
    positions: Path | None = None


def _read(path: Path) -> Table:
    """Columns are found by name here, so the first row is always a header."""
    table = read_table(path, lambda row, below: True)
    if not len(table.places):
        raise InputError(f"{path} has no rows.")
    return table


def _column(table: Table, *names: str) -> str:
    if (found := table.find(*names)) is None:
        raise InputError(f"{table.origin} needs a header with a column called {names[0]!r}. {table.listing()}")
    return found


def _places(table: Table, column: str, known: list[str], what: str, where: str) -> NDArray:
    codes, distinct = pd.factorize(table.texts(column))
    places = pd.Index(known, dtype=object).get_indexer(pd.Index(distinct, dtype=object))[codes]
    for row in np.flatnonzero(places < 0)[:1]:
        unknown = distinct[codes[row]][:80]
        raise InputError(f"{table.place(row)}: unknown {what} {unknown!r}. It is not in {where}: {some(known)}.")
    return places


def _finite(table: Table, column: str) -> NDArray:
    values = numbers(table, column, required=True)
    assert values is not None
    for row in np.flatnonzero(np.isnan(values))[:1]:
        raise InputError(f"{table.place(row)}: {column!r} is missing.")
    return values


@dataclass(frozen=True)
class _Listing:
    """The table with a row for each graph. To predict, the ids in the other tables can stand in for it."""

    origin: str
    column: str
    ids: list[str]
    labels: list[str]
    parts: list[int]

    @classmethod
    def read(
        cls, path: Path | None, other: Table, choices: Choices, schema: dict[str, Any], notes: list[str]
    ) -> "_Listing":
        if path is None and choices.saved is None:
            raise InputError("Give --graphs, a table with a row and a label for each graph or recording.")
        if path is None:
            ids = other.texts(column := _column(other, schema.get("id", _GRAPHS[0]), *_GRAPHS)).unique().tolist()
            return cls(other.origin, column, ids, [""] * len(ids), [-1] * len(ids))
        table = _read(path)
        column, index = roles.node_ids(table, replace(choices, id=choices.id or table.find(*_GRAPHS), saved=None))
        wanted = table.require(choices.label, "--label") if choices.label else None
        ignored = [found for each in choices.ignore if (found := table.find(each))]
        split, parts = roles.given_parts(
            table, [each for each in table.columns if each not in (column, wanted, *ignored)]
        )
        label = roles.label_column(table, [column, *split, *ignored], choices)
        if unused := [each for each in table.columns if each not in (column, label, *split, *ignored)]:
            notes.append(f"Columns of {path.name} not used: {some(unused)}.")
        schema.setdefault("id", column)
        schema.setdefault("label", label)
        labels = [""] * len(index) if label is None else [each if each.strip() else "" for each in table.texts(label)]
        return cls(table.origin, column, list(index), labels, [-1] * len(index) if parts is None else parts.tolist())

    def column_of(self, table: Table) -> str:
        return _column(table, *_GRAPHS, *([] if plain_name(self.column) in roles.IDS else [self.column]))

    def rows_of(self, table: Table, what: str) -> NDArray:
        return _places(table, self.column_of(table), self.ids, what, self.origin)


def _label_copies(table: Table, owner: NDArray, schema: dict[str, Any]) -> list[str]:
    """A column with the label's name and one value a graph, as a join leaves it. It would give the class away."""
    column = schema.get("label") and table.find(schema["label"])
    return [column] if column and table.texts(column).groupby(owner).nunique().max() == 1 else []


def _links(edges: Table, rows: NDArray, nodes: int, choices: Choices, notes: list[str]) -> dict[str, Any]:
    ignored = [found for each in choices.ignore if (found := edges.find(each))]
    weights = roles.edge_weights(edges, roles.end_columns(edges, choices), replace(choices, saved=None), ignored)[1]
    return merged_edges(Source("", [""] * nodes, None, rows, weights, bool(choices.directed), edges, notes=notes))


def _sensor(
    files: Files, choices: Choices, nearest: int | None, saved: Sensor | None, heard: list[str], notes: list[str]
) -> Sensor:
    """`heard` holds the nodes that the recordings name."""
    if files.edges is None and files.positions is None:
        if saved is None:
            raise InputError("Recordings need a graph: give --edges FILE, or --positions FILE for nearest neighbours.")
        return saved
    names, positions, listed = None if saved is None else saved.nodes, None, files.positions or files.nodes
    if listed is not None:
        table = _read(listed)
        column, index = roles.node_ids(table, Choices())
        if roles.is_total(index[-1]) and index[-1] not in heard:
            raise InputError(f"{table.place(-1)}: {index[-1]!r} looks like a row of totals. Delete that row.")
        if names and set(names) != set(index):
            raise InputError(f"{listed} and the run differ in the nodes {some(sorted(set(names) ^ set(index)))}.")
        names = names or natural_order(index)
        if files.positions:
            axes = [found for axis in "xyz" if (found := table.find(axis))]
            if not (axes := axes or [each for each in table.columns if each != column]):
                raise InputError(f"{listed} needs coordinates, such as x and y. {table.listing()}")
            positions = np.stack([_finite(table, axis) for axis in axes], axis=1)[index.get_indexer(pd.Index(names))]
    if files.edges is None:
        assert names and positions is not None
        return Sensor.of(names, nearest_neighbours(positions, nearest), None, positions)
    usual = choices.source, choices.target, *roles.END_NAMES
    edges = read_table(files.edges, header_unless_of_nodes(pd.Index(names or heard, dtype=object), 2, *usual))
    if edges.find(*_GRAPHS):
        raise InputError(
            f"{files.edges} has edges for each recording. In tables all share one graph; a list of Data need not."
        )
    if not (names or len(edges.places)):
        raise InputError(f"{files.edges} has no rows. To do without edges, list the nodes with --nodes.")
    ends = roles.end_columns(edges, choices)
    names = names or natural_order({node for end in ends for node in edges.texts(end)} - {""})
    rows = np.stack([_places(edges, end, names, "node", "the sensor's nodes") for end in ends])
    links = _links(edges, rows, len(names), choices, notes)
    return Sensor.of(names, links["edge_index"], links.get("edge_weight"), positions)


def _timed_rows(
    table: Table,
    sampled: bool,
    listing: _Listing,
    nodes: list[str],
    choices: Choices,
    schema: dict[str, Any],
    notes: list[str],
) -> Rows:
    own, time, node = listing.column_of(table), _column(table, *_TIMES), _column(table, "node", *roles.IDS)
    places = (
        listing.rows_of(table, "recording"),
        _finite(table, time),
        _places(table, node, nodes, "node", "the sensor's nodes"),
    )
    ignored = [table.find(each) for each in choices.ignore]
    others = [
        each for each in table.columns if each not in (own, time, node, *ignored) and not each.startswith("Unnamed: ")
    ]
    channel, value = (found if (found := table.find(*names)) in others else None for names in (_CHANNELS, _VALUES))
    if sampled and not (channel and value):  # a column for each channel
        texts = [each for each in others if numbers(table, each) is None]
        left_out = texts + _label_copies(table, places[0], schema)
        if "channels" not in schema and left_out:
            notes.append(f"Left out as text, or as a copy of the label: {some(left_out)}.")
        channels = schema.setdefault("channels", [each for each in others if each not in left_out])
        if not channels:
            raise InputError(f"{table.origin} has no column of readings. {table.listing()}")
        read: Any = [numbers(table, _column(table, each), required=True) for each in channels]
        row, column = np.nonzero(~np.isnan(values := np.stack(read, axis=1)))
        if gaps := values.size - len(row):
            notes.append(f"Warning: {gaps:,} reading(s) are missing, and hold the one before.")
        recording, times, rows = (each[row] for each in places)
        return Rows(recording, times, rows, column, values[row, column], True, listing.ids, nodes, channels)
    if unused := [each for each in others if each not in (channel, value)]:
        notes.append(f"Warning: columns of {table.origin} not used: {some(unused)}. Sampled values go with --readings.")
    channels = schema.setdefault("channels", natural_order(table.texts(channel).unique()) if channel else ["0"])
    if channel is None and len(channels) > 1:
        _column(table, *_CHANNELS)
    column = _places(table, channel, channels, "channel", "the run's") if channel else np.zeros_like(places[0])
    return Rows(*places, column, _finite(table, value) if value else None, sampled, listing.ids, nodes, channels)


def _recordings(
    files: Files, choices: Choices, step: float | None, nearest: int | None, schema: dict[str, Any]
) -> Draft:
    path, notes = files.events or files.readings, list[str]()
    assert path is not None
    table = _read(path)
    heard = table.texts(_column(table, "node", *roles.IDS)).unique().tolist()
    sensor = _sensor(files, choices, nearest, Sensor.saved(schema), heard, notes)
    listing = _Listing.read(files.graphs, table, choices, schema, notes)
    rows = _timed_rows(table, files.events is None, listing, sensor.nodes, choices, schema, notes)
    members = sensor.members(in_steps(rows, step, schema, notes))
    features = rows.channels if rows.sampled else [f"channel {each}" for each in rows.channels]
    return Draft(
        path.name,
        members,
        listing.ids,
        listing.labels,
        listing.parts,
        features,
        schema,
        [sensor.nodes],
        sensor.positions,
        notes,
    )


def _static(files: Files, choices: Choices, schema: dict[str, Any]) -> Draft:
    if files.nodes is None or files.edges is None:
        raise InputError("With --graphs, give --nodes and --edges; or for recordings, --events or --readings.")
    nodes, edges, notes = _read(files.nodes), _read(files.edges), list[str]()
    listing = _Listing.read(files.graphs, nodes, choices, schema, notes)
    owner, own = listing.rows_of(nodes, "graph"), listing.column_of(nodes)
    for row in np.flatnonzero((sizes := np.bincount(owner, minlength=len(listing.ids))) == 0)[:1]:
        raise InputError(f"The graph {listing.ids[row]!r} is empty: {nodes.origin} has no node of it.")
    node = _column(nodes, "node", *roles.IDS)
    keys = pd.MultiIndex.from_arrays([owner, nodes.texts(node)])
    for row in np.flatnonzero(keys.duplicated())[:1]:
        raise InputError(
            f"{nodes.place(row)}: the graph {listing.ids[owner[row]]!r} already has a node {keys[row][1]!r}."
        )
    order, of_edge = np.argsort(owner, kind="stable"), listing.rows_of(edges, "graph")
    edges = replace(
        edges, columns={name: each for name, each in edges.columns.items() if name != listing.column_of(edges)}
    )
    ends = roles.end_columns(edges, choices)
    rows = np.stack([keys[order].get_indexer(pd.MultiIndex.from_arrays([of_edge, edges.texts(end)])) for end in ends])
    for row, end in np.argwhere(rows.T < 0)[:1]:
        unknown, graph = edges.texts(ends[end]).iloc[row][:80], listing.ids[of_edge[row]]
        raise InputError(
            f"{edges.place(row)}: unknown node {unknown!r}. {nodes.origin} has none in the graph {graph!r}."
        )
    links = _links(
        edges, rows, len(order), replace(choices, directed=schema.setdefault("directed", bool(choices.directed))), notes
    )
    taken = own, node, *(nodes.find(each) for each in choices.ignore)
    if "columns" not in schema and (copies := _label_copies(nodes, owner, schema)):
        notes.append(f"Left out as a copy of the label: {some(copies)}.")
        taken += tuple(copies)
    nodes = replace(nodes, columns={name: each for name, each in nodes.columns.items() if name not in taken})
    if "columns" not in schema:
        schema["columns"] = [vars(each) for each in learn_columns(nodes, keys.get_level_values(1).tolist(), notes)]
    columns = [column_from_json(each) for each in schema["columns"]]
    x, starts = torch.from_numpy(encode_columns(columns, nodes, notes)[order]), np.cumsum([0, *sizes])
    cuts, names = (
        torch.searchsorted(links["edge_index"][0].contiguous(), torch.from_numpy(starts)),
        keys.get_level_values(1)[order],
    )
    members, node_names = [], []
    for start, stop, first, last in zip(starts, starts[1:], cuts, cuts[1:], strict=False):
        weights = links["edge_weight"][first:last] if "edge_weight" in links else None
        members.append(Graph(x[start:stop], links["edge_index"][:, first:last] - start, weights))
        node_names.append(names[start:stop].tolist())
    features = [name for column in columns for name in column.feature_names()]
    return Draft(
        Path(listing.origin).name,
        members,
        listing.ids,
        listing.labels,
        listing.parts,
        features,
        schema,
        node_names,
        None,
        notes,
    )


def from_tables(files: Files, choices: Choices, step: float | None, nearest: int | None, like: Graphs | None) -> Draft:
    schema = {} if like is None else dict(like.schema)
    if files.events and files.readings:
        raise InputError("Give --events or --readings, not both.")
    if like is not None:
        choices = replace(choices, saved={"label": schema["label"]} if schema.get("label") else {})
        schema.setdefault("channels", list(map(str, range(len(like.feature_names)))))
    if files.events or files.readings:
        return _recordings(files, choices, step, nearest, schema)
    if like is not None and "columns" not in schema:
        raise InputError("The run was not trained on tables of nodes, so it cannot read these. Give a list of Data.")
    return _static(files, choices, schema)
