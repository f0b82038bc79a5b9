"""`bench accuracy`: SIGHT beside plain networks and label propagation, on named graphs or the user's own."""

from collections.abc import Sequence
from functools import partial
from itertools import product
from time import perf_counter
from typing import Any

from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.nn import LabelPropagation

from spikegraph.benchmarks.methods import calibrated, logits_of, scores_on, trained, untrained
from spikegraph.data.loading import load
from spikegraph.store.ledger import Ledger, Row, summarise, words
from spikegraph.support.errors import InputError
from spikegraph.tasks import task_for
from spikegraph.training.checkpoint import digest


def _propagated(data: Data) -> Tensor:
    """As logits, with the depth and strength that do best on validation."""
    known = data.y.where(data.train_mask, data.y.max())  # only the training labels are read
    tries = [
        LabelPropagation(*setting)(known, data.edge_index, data.train_mask, data.edge_weight)
        for setting in product((3, 10, 50), (0.5, 0.9, 0.99))
    ]
    best = max(tries, key=lambda scores: int((scores[data.val_mask].argmax(1) == data.y[data.val_mask]).sum()))
    return best.clamp_min(1e-12).log()


def _one_run(data: Data, method: str, settings: dict[str, Any], seed: int) -> Row:
    started = perf_counter()
    plain = method == "label-propagation"
    logits = _propagated(data) if plain else logits_of(trained(method, data, seed, **settings), data, seed)
    seconds = perf_counter() - started
    return scores_on(data.test_mask, calibrated(logits, data), data) | {"seconds": seconds}


def run(
    graphs: Sequence[dict[str, Any]], methods: Sequence[str], settings: dict[str, Any], seeds: int, ledger: Ledger
) -> list[Row]:
    """`graphs` holds the keywords of `load` for each. `settings` are SIGHT's."""
    records = []
    for reading, seed in product(graphs, range(seeds)):
        data = load(**reading, seed=seed, quiet=True)
        if not isinstance(data, Data):
            raise InputError("This benchmark classifies the nodes of one graph. See `bench graphs` for sets.")
        key = data.name
        if "schema" in data:  # a user's graph: split as `train` splits it, and known by its content
            data = task_for(data, untrained("gcn", data)).hold_out(seed).data
            key = digest(value for _, value in sorted(data.items()) if isinstance(value, Tensor))[:16]
        for method in methods:
            own = settings if method.startswith("sight") else {}
            name = " ".join([method, *words(own)])
            result = ledger.result(("accuracy", key, name, seed), partial(_one_run, data, method, own, seed))
            records.append({"dataset": data.name, "method": name} | result)
    return summarise(records, by=("dataset", "method"))
