"""`bench speed`: our engines beside SpikingJelly and a sparse GCN, and how the time grows."""

from collections.abc import Callable, Sequence
from functools import partial
from importlib.util import find_spec
from itertools import product
from time import perf_counter

import torch

from spikegraph.benchmarks.contenders import Works, contender, plain_twin
from spikegraph.benchmarks.generated import generated_graph
from spikegraph.benchmarks.methods import trained, untrained
from spikegraph.benchmarks.stopwatch import in_fresh_process, side_by_side, threads, watched_memory
from spikegraph.data.loading import load
from spikegraph.data.records import Graph
from spikegraph.nn.sight import Sight
from spikegraph.settings import PRESETS
from spikegraph.store.ledger import Row, summarise
from spikegraph.support.terminal import notice
from spikegraph.training import fit

_MOST_NODES_FOR_LOOPS = 5000  # on a CPU; beyond, one pass takes minutes
_SLOW = ("snntorch", "spikingjelly")


def _on(count: int, work: Callable[[], object]) -> None:
    with threads(count):
        work()


@torch.no_grad()
def _memory(dataset: str, method: str, preset: str, settings: dict[str, int]) -> dict[str, int]:
    data = load(dataset)
    for work in contender(method, generated_graph(200, 400, 8), preset, warm=False, steps=1).values():
        work()  # the libraries' own start-up is not the method's
    with threads(1), watched_memory() as memory:
        works = contender(method, data, preset, warm=False, **settings)
        works.get("epoch", works["forward"])()
    return memory


@torch.no_grad()
def engines(datasets: Sequence[str], preset: str, repeats: int, device: torch.device) -> list[Row]:
    rows, on_cpu = [], device.type == "cpu"
    for dataset in datasets:
        data = load(dataset).to(device)
        methods = ["gcn", *(["fused"] if on_cpu else ["triton"] if find_spec("triton") else []), "tensor"]
        if not on_cpu or data.num_nodes <= _MOST_NODES_FOR_LOOPS:
            methods += _SLOW if find_spec("spikingjelly") else _SLOW[:1]
        notice(f"Timing {', '.join(methods)} on {dataset}.")
        works, counts = {method: contender(method, data, preset) for method in methods}, (1, 2) if on_cpu else (1,)
        if "triton" in works and PRESETS[preset]["steps"] == 1:  # such an epoch launches neither of its kernels
            works["triton"] = {kind: work for kind, work in works["triton"].items() if "epoch" not in kind}
        cases = [(method, count, kind) for method in methods for count in counts for kind in works[method]]
        times = side_by_side({case: partial(_on, case[1], works[case[0]][case[2]]) for case in cases}, repeats)
        for method in methods:
            memory = in_fresh_process(_memory, dataset, method, preset, {})["added_bytes"] if on_cpu else None
            for count in counts:
                row: Row = {"dataset": dataset, "device": str(device), "method": method, "threads": count}
                row["added_bytes"] = memory
                row |= {f"{kind}_seconds": times.get((method, count, kind)) for kind in works["tensor"]}
                loop, epoch = times.get(("snntorch", count, "forward")), row["epoch_seconds"]
                row["forward_speedup"] = loop and loop / row["forward_seconds"]
                row["epoch_against_gcn"] = epoch and epoch / times["gcn", count, "epoch"]
                row["forward_against_gcn"] = row["forward_seconds"] / times["gcn", count, "forward"]
                rows.append(row)
    return rows


def fits(datasets: Sequence[str], repeats: int) -> list[Row]:
    """A whole `fit` of the default preset, and of a GCN of its widths, on one thread.

    The GCN stops as in the accuracy tables. The hasty one stops by the preset's rule, which gives up sooner.
    """
    rows = []
    for dataset, seed in product(datasets, range(-1, repeats)):  # the first compiles the kernels
        data = load(dataset)
        row: Row = {"dataset": dataset}
        hasty = plain_twin(
            data, "default", **{name: PRESETS["default"][name] for name in ("patience", "least_progress")}
        )
        for name, model in (
            ("gcn", plain_twin(data, "default")),
            ("hasty_gcn", hasty),
            ("sight", untrained("sight", data)),
        ):
            with threads(1):
                started, history = perf_counter(), fit(model, data, seed=max(seed, 0), progress=False)
            row |= {f"{name}_seconds": perf_counter() - started, f"{name}_epochs": float(history.epochs)}
        rows += [row] * (seed >= 0)
    means = summarise(rows, by=("dataset",))
    return [row | {"fit_against_gcn": row["sight_seconds"] / row["gcn_seconds"]} for row in means]


@torch.no_grad()
def growth(preset: str, repeats: int) -> list[Row]:
    """On a generated graph of 5,000 nodes, one thread."""
    usual = generated_graph(5000, 20_000)
    forward: Callable[..., Works] = partial(contender, "fused", preset=preset, warm=False)
    works = {("edges", size): forward(generated_graph(5000, size))["forward"] for size in (20_000, 60_000, 200_000)}
    for varied in ("steps", "iterations"):
        works |= {(varied, value): forward(usual, **{varied: value})["forward"] for value in (5, 10, 20, 50)}
    with threads(1):
        times = side_by_side(works, repeats)
    return [{"varied": varied, "value": value, "forward_seconds": time} for (varied, value), time in times.items()]


def memory(datasets: Sequence[str], preset: str) -> list[Row]:
    return [
        {"dataset": dataset, "steps": steps} | in_fresh_process(_memory, dataset, "fused", preset, {"steps": steps})
        for dataset in datasets
        for steps in (25, 250)
    ]


@torch.no_grad()
def limits(datasets: Sequence[str], preset: str, repeats: int) -> list[Row]:
    """Every multiply-add of the fused engine loads four bytes of a weight or a message. One thread."""
    square, stream, rows = torch.rand(1024, 1024), torch.rand(2**26), []
    for dataset in datasets:
        data = load(dataset)
        model = trained(f"sight-{preset}", data, 0, epochs=20)
        assert isinstance(model, Sight)
        graph = model.encode(Graph.of(data))
        simulated = model.simulate(graph, 0)
        edges, operations = len(graph.adjacencies[0].values), 0
        for chunk in simulated.engine.chunks(simulated.stack):
            for spikes, width in zip((chunk.fired, *chunk.counts), model.settings.hidden, strict=False):
                operations += (int(spikes.count_nonzero()) + edges * len(spikes)) * width
        with threads(1):
            works: Works = {"pass": partial(model.embed, graph, 0), "product": lambda: square @ square}
            times = side_by_side(works | {"stream": stream.sum}, repeats)
        ours, peak = operations / times["pass"], len(square) ** 3 / times["product"]
        bandwidth = 4 * len(stream) / times["stream"]
        row = {"dataset": dataset, "multiply_adds_a_second": ours, "peak_multiply_adds_a_second": peak}
        row |= {"share_of_arithmetic": ours / peak, "memory_bytes_a_second": bandwidth}
        rows.append(row | {"loads_against_memory": 4 * ours / bandwidth})
    return rows
