"""A node table and an edge table, with perhaps a third file of features."""

from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.sparse import csr_matrix

from spikegraph.data.readers import files, formats, matrices, roles
from spikegraph.data.readers.delimited import IsHeader, read_table
from spikegraph.data.readers.links import END_NAMES, EdgeTable, end_columns, named_ends
from spikegraph.data.readers.numbers import MISSING, is_number, numbers
from spikegraph.data.readers.source import Choices, Listed, Source, Table, plain_name, some
from spikegraph.data.readers.workbooks import EDGE_SHEETS, NODE_SHEETS
from spikegraph.support.errors import InputError

_MOST_TRIED = 8  # columns, as the ids


def _names_in(row: list[str], *names: str | None) -> bool:
    """A flag that gives a position is no sign of a header."""
    return bool({plain_name(name) for name in names if name and not is_number(name)} & set(map(plain_name, row)))


def _heads_numbers(row: list[str], below: list[list[str]]) -> bool:
    """Whether a word stands above a column of numbers."""
    columns = zip(row, *(each for each in below if len(each) == len(row)), strict=True)
    return any(
        plain_name(top) not in MISSING
        and not is_number(top)
        and any(cells)
        and all(is_number(cell) for cell in cells if cell)
        for top, *cells in columns
    )


def header_unless_of_nodes(ids: pd.Index, ends: int, *names: str | None) -> IsHeader:
    """For a table whose rows start with node ids."""

    def is_header(row: list[str], below: list[list[str]]) -> bool:
        if all(cell in ids for cell in row[:ends]):
            return False
        starts_with_words = not any(cell in ids or is_number(cell) for cell in row[:ends])
        return _names_in(row, *names) or (starts_with_words and sum(cell in ids for cell in row) < 2)

    return is_header


def read_tables(nodes_path: Path, edges_path: Path, choices: Choices) -> Source:
    saved = (choices.saved or {}).values()

    def heads_nodes(row: list[str], below: list[list[str]]) -> bool:
        return (
            _names_in(row, choices.id, choices.label, *choices.ignore, *saved, *roles.IDS, *roles.LABELS[:2])
            or (_heads_numbers(row, below) if below else _names_in(row, *roles.LABELS))
            or _is_stranger(row, below, edges_path)
        )

    nodes = read_table(nodes_path, heads_nodes, NODE_SHEETS)
    if nodes_path == edges_path and read_table(edges_path, heads_nodes, EDGE_SHEETS).origin == nodes.origin:
        raise InputError(f"To give both the nodes and the edges, {nodes_path} needs sheets called nodes and edges.")
    if (choices.column(nodes, "id") or nodes.find(*roles.IDS)) is None and "Unnamed: 0" in nodes.columns:
        choices = replace(choices, id=_named_by_edges(nodes, edges_path, choices))
    links = read_links(edges_path, roles.node_ids(nodes, choices)[1], choices)
    return roles.from_tables(nodes_path.name, nodes, links, choices)


def _lists_edges(path: Path) -> bool:
    return files.kind_of(path) not in (*formats.READERS, *matrices.KINDS)


def read_links(path: Path, ids: pd.Index, choices: Choices) -> EdgeTable:
    """From a list of edges, an adjacency matrix, or a graph file whose nodes' attributes are not wanted."""
    if (kind := files.kind_of(path)) in matrices.KINDS:
        return matrices.from_file(path, ids)
    if kind in formats.READERS:
        named = (network := formats.read_network(path)).named()
        return (named if all(node.key in ids for node in named.nodes) else network).links()
    names = choices.source, choices.target, choices.weight, choices.time, *END_NAMES
    names += tuple(name for role, name in (choices.saved or {}).items() if role in choices.positions)
    table = read_table(path, header_unless_of_nodes(ids, 2, *names), EDGE_SHEETS)
    if not (choices.source or choices.target):
        if matrix := matrices.from_table(table, ids):
            return matrix
        if named_ends(table) is None:
            matrices.refuse_if_nearly_one(table, ids)
    return EdgeTable(table, end_columns(table, choices))


def _named_by_edges(nodes: Table, edges_path: Path, choices: Choices) -> str | None:
    """pandas saves its index with no name. That may hold the ids, or be row numbers before them."""
    columns = {name: pd.Index(nodes.texts(name), dtype=object) for name in list(nodes.columns)[:_MOST_TRIED]}
    columns = {name: ids for name, ids in columns.items() if ids.is_unique and "" not in ids}
    if len(columns) < 2 or "Unnamed: 0" not in columns or not all(map(str.isdecimal, columns["Unnamed: 0"])):
        return None
    if not _lists_edges(edges_path):
        return None
    table, ends, _ = read_links(edges_path, pd.Index({*chain(*columns.values())}, dtype=object), choices)
    named = {*chain(*map(table.texts, ends))}
    fitting = {tuple(ids): name for name, ids in reversed(columns.items()) if named <= set(ids)}
    if named and len(fitting) > 1:
        raise InputError(f"{nodes.origin}: the edges could name {some([*fitting.values()])}. Say which with `id=`.")
    return next(reversed(fitting.values()), None)


def _is_stranger(row: list[str], below: list[list[str]], edges_path: Path) -> bool:
    """Whether no cell of the row comes again, below it or as an end of an edge. A node's class or id would."""
    if not below or any(map(is_number, row)) or any(set(row) & set(each) for each in below):
        return False
    if not _lists_edges(edges_path):
        return True
    edges = read_table(edges_path, lambda top, _: _names_in(top, *END_NAMES), EDGE_SHEETS)
    return not any(edges.texts(column).eq(row[0]).any() for column in edges.columns)


def with_listed_features(source: Source, path: Path) -> Source:
    """Rows of (node, feature, value). With no third column each value is 1."""
    ids = pd.Index(source.ids, dtype=object)
    table = read_table(path, header_unless_of_nodes(ids, 1, *roles.IDS), ["features"])
    node, feature, value = table.find(*roles.IDS), table.find("feature", "feature_id"), table.find("value")
    if len(table.columns) not in (2, 3) and None in (node, feature, value):
        raise InputError(
            f"{path} must have the columns node, feature and value. Put a wide table's columns in the node table. "
            f"{table.listing()}"
        )
    if not len(table.places):
        raise InputError(f"{path} has no rows.")
    others = (column for column in table.columns if column not in (node, feature, value))
    node, feature, value = node or next(others), feature or next(others, None), value or next(others, None)
    if feature is None:
        raise InputError(f"{path} has no column that names the feature. {table.listing()}")
    rows = roles.rows_of_nodes(table, node, ids, source.attributes.origin)
    columns, names = pd.factorize(table.texts(feature), sort=True)
    values = np.ones(len(rows)) if value is None else numbers(table, value, required=True)
    assert values is not None
    if gaps := np.isnan(values).sum():
        source.notes.append(f"Warning: {gaps:,} value(s) in {path} are missing, and count as 0.")
    cells = pd.DataFrame({"row": rows, "column": columns, "value": np.nan_to_num(values)}).drop_duplicates()
    if (clash := cells.duplicated(["row", "column"])).any():
        row = int(clash.idxmax())
        raise InputError(
            f"{table.place(row)}: node {ids[rows[row]]!r} already has another value of {names[columns[row]]!r}."
        )
    matrix = csr_matrix((cells["value"], (cells["row"], cells["column"])), (len(ids), len(names)), np.float32)
    return replace(source, listed=Listed(list(names), matrix))
