"""Recordings from a table of events or of readings, on a graph from edges or positions."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from spikegraph.data.readers import roles
from spikegraph.data.readers.numbers import numbers
from spikegraph.data.readers.source import Choices, Table, natural_order, some
from spikegraph.data.readers.tables import read_links
from spikegraph.data.sets.draft import Draft
from spikegraph.data.sets.listing import (
    GRAPH_COLUMNS,
    Files,
    Listing,
    label_copies,
    merged_links,
    named_column,
    places_in,
    read_with_header,
)
from spikegraph.data.sets.sensor import Sensor, nearest_neighbours
from spikegraph.data.sets.timing import Rows, in_steps
from spikegraph.errors import InputError

_TIMES = ("time", "t", "timestamp", "seconds", "time_s", "time_ms", "time_us", "t_us", "step")
_CHANNELS = ("channel", "polarity", "p", "feature")
_VALUES = ("value", "count")


def _finite(table: Table, column: str) -> NDArray:
    values = numbers(table, column, required=True)
    assert values is not None
    for row in np.flatnonzero(np.isnan(values))[:1]:
        raise InputError(f"{table.place(row)}: {column!r} is missing.")
    return values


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
        table = read_with_header(listed)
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
    listed_links = read_links(files.edges, pd.Index(names or natural_order(heard), dtype=object), choices)
    edges, ends, _ = listed_links
    if edges.find(*GRAPH_COLUMNS):
        raise InputError(
            f"{files.edges} has edges for each recording. In tables all share one graph; a list of Data need not."
        )
    if not (names or len(edges.places)):
        raise InputError(f"{files.edges} has no rows. To do without edges, list the nodes with --nodes.")
    names = names or natural_order({node for end in ends for node in edges.texts(end)} - {""})
    rows = np.stack([places_in(edges, end, names, "node", "the sensor's nodes") for end in ends])
    links = merged_links(listed_links, rows, len(names), choices, notes)
    return Sensor.of(names, links["edge_index"], links.get("edge_weight"), positions)


def _timed_rows(
    table: Table,
    sampled: bool,
    listing: Listing,
    nodes: list[str],
    choices: Choices,
    schema: dict[str, Any],
    notes: list[str],
) -> Rows:
    own, time, node = listing.column_of(table), named_column(table, *_TIMES), named_column(table, "node", *roles.IDS)
    places = (
        listing.rows_of(table, "recording"),
        _finite(table, time),
        places_in(table, node, nodes, "node", "the sensor's nodes"),
    )
    ignored = [table.find(each) for each in choices.ignore]
    others = [
        each for each in table.columns if each not in (own, time, node, *ignored) and not each.startswith("Unnamed: ")
    ]
    channel, value = (found if (found := table.find(*names)) in others else None for names in (_CHANNELS, _VALUES))
    if sampled and not (channel and value):  # a column for each channel
        texts = [each for each in others if numbers(table, each) is None]
        left_out = texts + label_copies(table, places[0], schema)
        if "channels" not in schema and left_out:
            notes.append(f"Left out as text, or as a copy of the label: {some(left_out)}.")
        channels = schema.setdefault("channels", [each for each in others if each not in left_out])
        if not channels:
            raise InputError(f"{table.origin} has no column of readings. {table.listing()}")
        read: Any = [numbers(table, named_column(table, each), required=True) for each in channels]
        row, column = np.nonzero(~np.isnan(values := np.stack(read, axis=1)))
        if gaps := values.size - len(row):
            notes.append(f"Warning: {gaps:,} reading(s) are missing, and hold the one before.")
        recording, times, rows = (each[row] for each in places)
        return Rows(recording, times, rows, column, values[row, column], True, listing.ids, nodes, channels)
    if unused := [each for each in others if each not in (channel, value)]:
        notes.append(f"Warning: columns of {table.origin} not used: {some(unused)}. Sampled values go with --readings.")
    channels = schema.setdefault("channels", natural_order(table.texts(channel).unique()) if channel else ["0"])
    if channel is None and len(channels) > 1:
        named_column(table, *_CHANNELS)
    column = places_in(table, channel, channels, "channel", "the run's") if channel else np.zeros_like(places[0])
    return Rows(*places, column, _finite(table, value) if value else None, sampled, listing.ids, nodes, channels)


def read_recordings(
    files: Files, choices: Choices, step: float | None, nearest: int | None, schema: dict[str, Any]
) -> Draft:
    path, notes = files.events or files.readings, list[str]()
    assert path is not None
    table = read_with_header(path)
    heard = table.texts(named_column(table, "node", *roles.IDS)).unique().tolist()
    sensor = _sensor(files, choices, nearest, Sensor.saved(schema), heard, notes)
    listing = Listing.read(files.graphs, table, choices, schema, notes)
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
