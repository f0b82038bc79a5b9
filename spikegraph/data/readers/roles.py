"""Which columns of a node table and an edge table are ids, labels, ends and weights."""

from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from spikegraph.data.checks import SPLITS
from spikegraph.data.readers.numbers import numbers
from spikegraph.data.readers.source import Choices, Source, Table, plain_name, some
from spikegraph.data.readers.times import read_times
from spikegraph.errors import InputError

IDS = ("id", "node", "node_id", "nodeid", "node id", "node-id", "vertex")
LABELS = ("label", "class", "y", "target", "category")
ENDS = [("source", "target"), ("src", "dst"), ("from", "to")]
ENDS += [(f"{stem}1", f"{stem}2") for stem in ("id_", "node", "node_")]
END_NAMES = [name for pair in ENDS for name in pair]
WEIGHTS = ("weight", "weights", "edge_weight")
_TOTALS = ("total", "totals", "grand total", "sum")
PARTS = {"train": 0, "training": 0, "val": 1, "valid": 1, "validation": 1, "test": 2, "": -1}


def is_total(name: str) -> bool:
    return plain_name(name).rstrip(":") in _TOTALS


def _chosen(table: Table, role: str, choices: Choices) -> str | None:
    """The column that a flag names, or else the one that had this role in training."""
    if (given := getattr(choices, role)) is not None:
        return table.require(given, f"--{role}")
    saved = (choices.saved or {}).get(role)
    return None if saved is None else table.find(saved)


def node_ids(table: Table, choices: Choices) -> tuple[str, pd.Index]:
    column = _chosen(table, "id", choices) or table.find(*IDS) or next(iter(table.columns))
    ids = table.texts(column)
    if not len(ids):
        raise InputError(f"{table.origin} has no nodes.")
    if (empty := ids.eq("").to_numpy()).any():
        raise InputError(f"{table.place(int(empty.argmax()))}: the id, in column {column!r}, is empty.")
    if (repeated := ids.duplicated().to_numpy()).any():
        row = int(repeated.argmax())
        first = table.places[int(ids.eq(ids.iloc[row]).to_numpy().argmax())]
        raise InputError(
            f"{table.place(row)}: duplicate id {ids.iloc[row][:80]!r}, first seen at {table.unit} {first}. "
            "Give each node one "
            f"row, or name the id column with --id if it is not {column!r}."
        )
    return column, pd.Index(ids, dtype=object)


def rows_of_nodes(table: Table, column: str, ids: pd.Index, nodes_origin: str) -> NDArray:
    named = table.texts(column)
    rows = ids.get_indexer(pd.Index(named, dtype=object))
    if (rows < 0).any():
        row = int((rows < 0).argmax())
        unknown = named.iloc[row]
        near = [node for node in ids if plain_name(node).removesuffix(".0") == plain_name(unknown).removesuffix(".0")]
        hint = f"Ids must match exactly, and it has {near[0]!r}." if near else "Add the node there, or delete this row."
        raise InputError(
            f"{table.place(row)}: unknown node {unknown[:80]!r} in column {column!r}. It is not in {nodes_origin}. "
            f"{hint}"
        )
    return rows


def label_column(table: Table, taken: list[str], choices: Choices) -> str | None:
    if (chosen := _chosen(table, "label", choices)) or choices.saved is not None:
        return chosen
    free = [column for column in table.columns if column not in taken]
    usual = [column for name in LABELS if (column := table.find(name)) in free]
    if not usual and free and (len(free) == 1 or not table.has_header):
        return free[-1]
    # Gephi's "Label" is a node's name.
    for column in usual:
        labels = table.texts(column)
        if labels[labels != ""].duplicated().mean() >= 0.5 or labels.nunique() <= 3:
            return column
    raise InputError(f"{table.origin}: name the column that holds the classes, with --label. {table.listing()}")


def given_parts(table: Table, free: list[str]) -> tuple[list[str], NDArray | None]:
    """The columns that give a split, and that split."""
    masks = [table.find(name) for name in SPLITS]
    if masks[0] in free:
        found = {part: column for part, column in enumerate(masks) if column is not None}
        parts = np.full(len(table.places), -1)
        for part, column in reversed(found.items()):
            parts[table.texts(column).map(plain_name).isin(("true", "1", "1.0")).to_numpy()] = part
        return list(found.values()), parts
    if (split := table.find("split")) not in free or split is None:
        return [], None
    words = table.texts(split).map(plain_name)
    if not (known := words.isin(PARTS).to_numpy()).all():
        row = int(known.argmin())
        raise InputError(
            f"{table.place(row)}: {split!r} is {words.iloc[row][:40]!r}. "
            "Write train, val, test or nothing, or use --ignore."
        )
    return [split], words.map(PARTS).to_numpy()


def end_columns(table: Table, choices: Choices) -> tuple[str, str]:
    if len(table.columns) < 2:
        raise InputError(f"{table.origin} needs two columns, for the two ends of an edge. {table.listing()}")
    source, target = (
        _chosen(table, role, choices) or table.find(*names)
        for role, names in zip(("source", "target"), zip(*ENDS, strict=True), strict=True)
    )
    others = (
        column for column in table.columns if column not in (source, target) and not column.startswith("Unnamed: ")
    )
    source, target = source or next(others, None), target or next(others, None)
    if source is None or target is None or source == target:
        raise InputError(f"{table.origin}: name the two ends of an edge, with --source and --target. {table.listing()}")
    return source, target


def edge_weights(
    table: Table, taken: tuple[str | None, ...], choices: Choices, ignored: list[str]
) -> tuple[str | None, NDArray | None]:
    if choices.weight is None and choices.saved is not None and "weight" not in choices.saved:
        return None, None  # the run was trained without
    column = _chosen(table, "weight", choices) or table.find(*WEIGHTS)
    others = [each for each in table.columns if each not in taken]
    if column is None and not table.has_header and len(others) == 1 and numbers(table, others[0]) is not None:
        column = others[0]
    if column is None or column in ignored:
        return None, None
    weights = numbers(table, column, required=True)
    assert weights is not None
    if (np.isnan(weights).all() or (weights == 1).all()) and choices.weight is None:
        return None, None
    if (unusable := ~(weights >= 0)).any():
        row = int(unusable.argmax())
        found = table.texts(column).iloc[row] or "missing"
        raise InputError(
            f"{table.place(row)}: the weight is {found}. Weights must be numbers of at least 0. "
            "To do without, --ignore them."
        )
    return column, weights


def from_tables(name: str, nodes: Table, edges: Table, choices: Choices) -> Source:
    id_column, ids = node_ids(nodes, choices)
    ends = end_columns(edges, choices)
    # A name that only the edge table has is its column. Any other is the node table's.
    of_edges = [each for each in choices.ignore if nodes.find(each) is None and edges.find(each) is not None]
    ignored = [nodes.require(each, "--ignore") for each in choices.ignore if each not in of_edges]
    time_column = None if choices.time is None else edges.require(choices.time, "--time")
    times, dated = (None, False) if time_column is None else read_times(edges, time_column)
    weight_column, weights = edge_weights(
        edges, (*ends, time_column), choices, [edges.require(each, "--ignore") for each in of_edges]
    )
    wanted = nodes.require(choices.label, "--label") if choices.label is not None else None
    free = [each for each in nodes.columns if each not in (id_column, wanted, *ignored)]
    split_columns, parts = given_parts(nodes, free) if choices.split else ([], None)
    label = label_column(nodes, [id_column, *ignored, *split_columns], choices)
    if label == id_column:
        raise InputError(f"{nodes.origin}: {id_column!r} cannot be both the id and the label. Name the ids with --id.")

    kind = edges.find("type")  # Gephi's
    says_directed = kind is not None and set(edges.texts(kind).map(plain_name)) == {"directed"}
    taken = (id_column, label, *ignored, *split_columns)
    roles = {"id": id_column, "label": label, "source": ends[0], "target": ends[1], "weight": weight_column}
    roles["time"] = time_column
    unused = [each for each in edges.columns if each not in (*ends, weight_column, time_column, kind)]
    notes = [f"Edge columns not used: {some(unused)}."] if unused else []
    if weights is None and "weight" in (saved := choices.saved or {}):
        notes.append(f"Warning: the model was trained with edge weights, {saved['weight']!r}, and this graph has none.")
    rows = np.stack([rows_of_nodes(edges, end, ids, nodes.origin) for end in ends])
    if is_total(ids[-1]) and len(ids) - 1 not in rows:
        raise InputError(
            f"{nodes.place(-1)}: {ids[-1]!r} has no edge, and looks like a row of totals. Delete that row."
        )
    return Source(
        name=name,
        ids=list(ids),
        labels=None if label is None else nodes.texts(label),
        edges=rows,
        weights=weights,
        directed=says_directed if choices.directed is None else choices.directed,
        attributes=replace(nodes, columns={key: each for key, each in nodes.columns.items() if key not in taken}),
        parts=parts,
        times=times,
        dated=dated,
        roles={role: column for role, column in roles.items() if column is not None},
        notes=notes,
    )
