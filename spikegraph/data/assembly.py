"""From a source to the PyG graph that everything else works on."""

from collections import Counter
from dataclasses import replace

import pandas as pd
import torch
from torch import Tensor
from torch_geometric.data import Data

from spikegraph.data import review
from spikegraph.data.checks import SPLITS, check_features
from spikegraph.data.edges import merged
from spikegraph.data.node_splits import GIVEN, split_nodes
from spikegraph.data.readers.limits import MAX_CLASSES
from spikegraph.data.readers.numbers import MISSING
from spikegraph.data.readers.source import Source, natural_order, plain_name, some
from spikegraph.data.records import class_names
from spikegraph.data.schema import Schema
from spikegraph.data.timeline import Timeline
from spikegraph.errors import InputError


def merged_edges(source: Source) -> dict[str, Tensor]:
    weighted = source.weights is not None and bool((source.weights != 1).any())
    tensors, repeats = merged(source.edges, source.weights if weighted else None, len(source.ids), source.directed)
    if repeats:
        source.notes.append(
            f"{repeats:,} repeated edge(s) were merged{', and their weights added' if weighted else ''}."
        )
    return tensors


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


def _past(source: Source, timeline: Timeline | None) -> Source:
    """What a schema may be learnt from."""
    if timeline is None:
        return source
    rows = timeline.past_nodes
    ids = [source.ids[row] for row in rows]
    return replace(source, ids=ids, edges=timeline.past().edges, attributes=source.attributes.at(rows))


def assemble(
    source: Source, seed: int, like: Data | None = None, split: bool = True, until: float | None = None
) -> Data:
    """`like` is a run's graph, whose schema and classes this one then takes."""
    classes = _classes(source) if like is None else class_names(like)
    texts = pd.Series([""] * len(source.ids)) if source.labels is None else source.labels
    labels = torch.tensor(pd.Index(classes, dtype=object).get_indexer(pd.Index(texts, dtype=object))).long()
    earlier = None if like is None else Timeline.of(like)
    timeline = None if source.times is None else Timeline.from_source(source, until, earlier)
    schema = Schema.learn(_past(source, timeline)) if like is None else Schema.of(like)
    x = torch.from_numpy(schema.features(source))
    try:
        check_features(x)
    except InputError as error:
        raise InputError(f"{source.name}: {error}") from None
    edges = merged_edges(source) if timeline is None else timeline.merged_edges() | timeline.tensors()
    data = Data(x, y=labels, **edges, name=source.name, node_ids=source.ids, class_names=classes)
    data.feature_names, data.schema = schema.feature_names(), schema.to_json()
    if split:
        if unknown := sorted({text for text in texts[labels.numpy() < 0] if text.strip()}):
            source.notes.append(f"Warning: the run has no class {some(unknown)}, so those nodes count as unlabelled.")
        parts, how = split_nodes(source, labels, seed, timeline, like)
        for part, name in enumerate(SPLITS):
            data[name] = parts == part
        if how != GIVEN:  # `train` may use a split of ours otherwise, if it is still the same
            data.dealt_train_mask = data.train_mask.clone()
        understood = [*review.describe(source, schema, data, how), *([timeline.describe()] if timeline else [])]
        source.notes = [*understood, *source.notes, *review.giveaways(schema, data)]
    data.notes = source.notes
    return data
