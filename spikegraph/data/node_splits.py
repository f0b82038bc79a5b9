"""Which of a user's nodes train, validate and test."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch_geometric.data import Data

from spikegraph.data.checks import SPLITS
from spikegraph.data.readers.source import Source
from spikegraph.data.records import Names
from spikegraph.data.splits import TRAIN_FRACTION, TRAIN_OF_KNOWN, VAL_FRACTION, stratified_by_id, with_validation
from spikegraph.data.timeline import Timeline

GIVEN = "as given"
_FEWEST_LATER = 0.1  # of the labelled nodes, for those that arrive after training to be the whole test


def split_nodes(
    source: Source, labels: Tensor, seed: int, timeline: Timeline | None, earlier: Data | None
) -> tuple[Tensor, str]:
    """Each node's place in SPLITS, or -1, and how it was chosen. `earlier` is the graph of a run that will go on."""
    stratified = partial(stratified_by_id, labels, source.ids, seed)
    labelled = labels >= 0
    later = labelled & (False if timeline is None else torch.from_numpy(timeline.arrivals > timeline.until))
    if source.parts is not None and (source.parts >= 0).any():
        parts, how = torch.tensor(source.parts).where(labelled, -1), GIVEN
        if not (source.parts == 0).any():
            parts, how = _with_the_rest(parts, labelled & (parts < 0), stratified, source.ids, earlier)
        if unseen := int((too_late := later & ((parts == 0) | (parts == 1))).sum()):
            source.notes.append(f"{unseen:,} training or validation node(s) arrive after `until=`, and are left out.")
            parts[too_late] = -1
        return with_validation(parts, labels, source.ids, seed, source.notes), how
    if timeline is not None and later.sum() >= _FEWEST_LATER * labelled.sum():
        shuffled = torch.tensor(sorted(np.flatnonzero(labelled & ~later), key=source.ids.__getitem__), dtype=torch.long)
        shuffled = shuffled[torch.randperm(len(shuffled), generator=torch.Generator().manual_seed(seed))]
        in_time = shuffled[np.argsort(timeline.arrivals[shuffled.numpy()], kind="stable")]
        parts, how = torch.where(labelled, 2, -1), "in the order in which the nodes arrive"
        parts[in_time], parts[in_time[: round(TRAIN_OF_KNOWN * len(in_time))]] = 1, 0
    else:
        parts = stratified(labelled & ~later, (TRAIN_FRACTION, VAL_FRACTION)).where(~later, 2)
        how = "stratified, by the seed" + (", since few nodes arrive later" if timeline else "")
    if earlier is None:
        return parts, how
    before = earlier_parts(earlier, source.ids)
    # What was learnt from never tests. As time goes on, what tested may be learnt from.
    kept = before if timeline is None else before.minimum(parts)
    return kept.where(labelled & (before >= 0) & ~later, parts), f"{how}, and in keeping with the earlier run's"


def _with_the_rest(
    given: Tensor, rest: Tensor, stratified: Callable[..., Tensor], ids: list[str], earlier: Data | None
) -> tuple[Tensor, str]:
    """For a split that names no training nodes. The rest train, and fill the other part that it lacks, if any."""
    lacking = [part for part in (1, 2) if not (given == part).any()]
    drawn = torch.tensor([0, *lacking, 0])[stratified(rest, (TRAIN_OF_KNOWN,))]
    if earlier is not None:  # what was learnt from never tests
        drawn = drawn.where(earlier_parts(earlier, ids) != 0, 0)
    named = " and ".join(name for part, name in ((1, "validation"), (2, "test")) if part not in lacking) or "unlabelled"
    return drawn.where(rest, given), f"the {named} nodes that were marked, and the rest by the seed"


def earlier_parts(earlier: Data, ids: list[str]) -> Tensor:
    """The part that each of these nodes had in another graph, or -1. Those held out for prediction sets validate."""
    parts = torch.full((earlier.num_nodes + 1,), -1)
    for name, part in (("conformal_mask", 1), *zip(SPLITS, range(3), strict=True)):
        if name in earlier:
            parts[:-1][earlier[name]] = 0 if name == "val_mask" and "fold_logits" in earlier else part
    known = pd.Series(range(earlier.num_nodes), Names.of(earlier).nodes)
    return parts[torch.tensor(known[~known.index.duplicated()].reindex(ids, fill_value=-1).to_numpy())]
