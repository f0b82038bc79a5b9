"""From a source to the PyG graph that everything else works on."""

from collections import Counter

import numpy as np
import pandas as pd
import torch
from scipy.sparse import csr_matrix
from torch import Tensor
from torch_geometric.data import Data

from spikegraph.data import review
from spikegraph.data.checks import SPLITS, check_features
from spikegraph.data.readers.limits import MAX_CLASSES
from spikegraph.data.readers.numbers import MISSING
from spikegraph.data.readers.source import Source, natural_order, plain_name, some
from spikegraph.data.schema import Schema
from spikegraph.data.splits import stratified_parts
from spikegraph.errors import InputError

TRAIN_FRACTION, VAL_FRACTION = 0.6, 0.2


def merged_edges(source: Source) -> dict[str, Tensor]:
    """Weights of an edge that is listed again add up. Listed both ways in an undirected graph, it is one edge."""
    nodes, weighted = len(source.ids), source.weights is not None and bool((source.weights != 1).any())
    values = source.weights if weighted else np.ones(source.edges.shape[1])
    matrix = csr_matrix((values, tuple(source.edges)), (nodes, nodes), np.float64)
    if repeats := source.edges.shape[1] - matrix.nnz:
        source.notes.append(
            f"{repeats:,} repeated edge(s) were merged{', and their weights added' if weighted else ''}."
        )
    entries = (matrix if source.directed else matrix.maximum(matrix.T)).tocsr().sorted_indices().tocoo()
    edge_index = torch.from_numpy(np.stack([entries.row, entries.col])).long()
    return {"edge_index": edge_index} | ({"edge_weight": torch.from_numpy(entries.data).float()} if weighted else {})


def _classes(source: Source) -> list[str]:
    assert source.labels is not None
    counts = Counter(label for label in source.labels if label.strip())
    origin, labelled = source.attributes.origin, counts.total()
    place = f"{origin}: column {source.roles['label']!r}" if "label" in source.roles else origin
    if len(counts) < 2:
        raise InputError(f"{place} has {len(counts)} class(es), and at least 2 are needed. Check --label.")
    if len(counts) > MAX_CLASSES or len(counts) == labelled or len(counts) > max(20, labelled / 2):
        raise InputError(
            f"{place} has {len(counts):,} different labels for {labelled:,} nodes. "
            "Name a column of classes with --label; "
            f"the limit is {MAX_CLASSES:,}, with two nodes a class on average."
        )
    spellings = Counter(map(plain_name, counts))
    if alike := sorted(label for label in counts if spellings[plain_name(label)] > 1):
        source.notes.append(
            f"Warning: these classes differ only in letter case or spaces, and are kept apart: {some(alike)}."
        )
    if blanks := [label for label in counts if plain_name(label) in MISSING]:
        source.notes.append(
            f"Warning: {some(blanks)} is taken as a class. Only an empty label marks a node to predict."
        )
    return natural_order(counts)


def _split(source: Source, labels: Tensor, seed: int) -> Tensor:
    by_id = torch.tensor(sorted(range(len(labels)), key=source.ids.__getitem__))  # the rows' order is immaterial

    def stratified(chosen: Tensor, fractions: tuple[float, ...]) -> Tensor:
        return stratified_parts(labels.where(chosen, -1)[by_id], fractions, seed)[by_id.argsort()]

    if source.parts is None or not (source.parts == 0).any():
        return stratified(labels >= 0, (TRAIN_FRACTION, VAL_FRACTION))
    parts = torch.tensor(source.parts).where(labels >= 0, -1)
    if (parts == 1).any():
        return parts
    source.notes.append("The split has no validation nodes, so a quarter of its training nodes serve.")
    return stratified(parts == 0, (0.75,)).where(parts == 0, parts)


def assemble(source: Source, seed: int, schema: Schema | None = None, classes: list[str] | None = None) -> Data:
    """With a run's `schema` and `classes` the graph is one to predict on, and has no split."""
    learning = schema is None or classes is None
    classes = _classes(source) if classes is None else classes
    texts = pd.Series([""] * len(source.ids)) if source.labels is None else source.labels
    labels = torch.tensor(pd.Index(classes, dtype=object).get_indexer(pd.Index(texts, dtype=object))).long()
    schema = Schema.learn(source) if schema is None else schema
    x = torch.from_numpy(schema.features(source))
    try:
        check_features(x)
    except InputError as error:
        raise InputError(f"{source.name}: {error}") from None
    data = Data(x, y=labels, **merged_edges(source), name=source.name, node_ids=source.ids, class_names=classes)
    data.feature_names, data.schema = schema.feature_names(), schema.to_json()
    if learning:
        parts = _split(source, labels, seed)
        for part, name in enumerate(SPLITS):
            data[name] = parts == part
        source.notes = [*review.describe(source, schema, data), *source.notes, *review.giveaways(schema, data)]
    data.notes = source.notes
    return data
