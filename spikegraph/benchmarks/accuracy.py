"""`bench accuracy`: SIGHT's presets beside a plain GCN."""

from collections.abc import Sequence
from functools import partial
from itertools import product
from time import perf_counter

from spikegraph.benchmarks.ledger import Ledger, Row, summarise
from spikegraph.benchmarks.methods import calibrated, logits_of, scores_on, trained
from spikegraph.data.loading import load


def _one_run(dataset: str, method: str, seed: int) -> Row:
    data, started = load(dataset, seed=seed), perf_counter()
    model = trained(method, data, seed)
    seconds = perf_counter() - started
    return scores_on(data.test_mask, calibrated(logits_of(model, data, seed), data), data) | {"seconds": seconds}


def run(datasets: Sequence[str], methods: Sequence[str], seeds: int, ledger: Ledger) -> list[Row]:
    records = (
        {"dataset": dataset, "method": method}
        | ledger.result(("accuracy", dataset, method, seed), partial(_one_run, dataset, method, seed))
        for dataset, method, seed in product(datasets, methods, range(seeds))
    )
    return summarise(records, by=("dataset", "method"))
