"""From a source to the PyG graph that everything else works on."""

from collections import Counter
from dataclasses import replace
from typing import Any

import pandas as pd
import torch
from torch_geometric.data import Data

from spikegraph.data import review
from spikegraph.data.checks import SPLITS, check_features
from spikegraph.data.classes import class_numbers, classes_of
from spikegraph.data.edges import merged_with_notice
from spikegraph.data.node_splits import GIVEN, split_nodes
from spikegraph.data.readers.limits import MAX_CLASSES
from spikegraph.data.readers.numbers import MISSING, as_number, is_number
from spikegraph.data.readers.source import Source, plain_name, some
from spikegraph.data.readers.times import Clock
from spikegraph.data.records import class_names
from spikegraph.data.schema import Schema
from spikegraph.data.timeline import Timeline
from spikegraph.errors import InputError


def _roughly(label: str) -> str | float:
    return as_number(label) if is_number(label) else plain_name(label)


def _classes(source: Source) -> list[str]:
    assert source.labels is not None
    classes, origin = classes_of(source.labels), source.attributes.origin
    labelled = sum(bool(label.strip()) for label in source.labels)
    place = f"{origin}: column {source.roles['label']!r}" if "label" in source.roles else origin
    if len(classes) < 2:
        raise InputError(f"{place} has {len(classes)} class(es), and at least 2 are needed. Check --label.")
    if len(classes) > MAX_CLASSES or len(classes) == labelled or len(classes) > max(20, labelled / 2):
        too_few = labelled < len(source.ids) and len(classes) <= MAX_CLASSES
        advice = "Label more nodes of each class" if too_few else "Name a column of classes with --label"
        raise InputError(
            f"{place} has {len(classes):,} different labels for {labelled:,} nodes. {advice}: training needs two "
            f"nodes a class on average, and takes up to {MAX_CLASSES:,} classes."
        )
    spellings = Counter(map(_roughly, classes))
    if alike := sorted(label for label in classes if spellings[_roughly(label)] > 1):
        source.notes.append(
            f"Warning: these classes differ only in letter case, spaces or zeros, and are kept apart: {some(alike)}."
        )
    if blanks := [label for label in classes if plain_name(label) in MISSING]:
        source.notes.append(
            f"Warning: {some(blanks)} is taken as a class. Only an empty label marks a node to predict."
        )
    return classes


def _past(source: Source, timeline: Timeline | None) -> Source:
    """What a schema may be learnt from."""
    if timeline is None:
        return source
    rows, past = timeline.past_nodes, timeline.past()
    ids = [source.ids[row] for row in rows]
    return replace(source, ids=ids, edges=past.edges[:, past.standing], attributes=source.attributes.at(rows))


def _timeline(source: Source, until: Any, window: Any, like: Data | None) -> Timeline | None:
    if source.time_format is None:
        return None
    clock, before = Clock(source.time_format), Schema() if like is None else Schema.of(like)
    if before.clock and before.clock.kind != clock.kind:
        raise InputError(f"The times of {source.name} are {clock.kind}, and the run's are {before.clock.kind}.")
    until = None if until is None else clock.time(until, "--until")
    window = before.window if window is None else clock.span(window, "--window")
    return Timeline.from_source(source, until, window, None if like is None else Timeline.of(like))


def assemble(source: Source, seed: int, like: Data | None, split: bool, until: Any, window: Any) -> Data:
    """`like` is a run's graph, whose schema and classes this one then takes."""
    classes = _classes(source) if like is None else class_names(like)
    texts = pd.Series([""] * len(source.ids)) if source.labels is None else source.labels
    labels = torch.from_numpy(class_numbers(texts, classes))
    timeline = _timeline(source, until, window, like)
    schema = Schema.learn(_past(source, timeline)) if like is None else Schema.of(like)
    if timeline is not None:
        schema = replace(schema, time_format=source.time_format, window=timeline.window)
        source = replace(source, edges=timeline.edges[:, timeline.standing])
    x = torch.from_numpy(schema.features(source))
    try:
        check_features(x)
    except InputError as error:
        raise InputError(f"{source.name}: {error}") from None
    if timeline is None:
        edges = merged_with_notice(source.edges, source.weights, len(source.ids), source.directed, source.notes)
    else:
        edges = timeline.merged_edges() | timeline.tensors()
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
        understood = review.describe(source, schema, data, how)
        understood += [timeline.describe(schema.clock)] if timeline and schema.clock else []
        source.notes = [*understood, *source.notes, *review.giveaways(schema, data)]
    data.notes = source.notes
    return data
