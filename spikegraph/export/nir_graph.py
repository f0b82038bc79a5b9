"""A stateful network in NIR, in the one form that we know to come back into snnTorch with the same spikes.

Importers delay one edge of each loop by a step, and snnTorch's takes no Delay, no LI, and no neuron that is looped
through a single Linear. So one CubaLIF holds both populations, its loop passes through two Linears, and traces are
Linear loops. A CubaLIF has one threshold, so each neuron's inputs are divided by its own.
"""

import io
import json
from itertools import pairwise
from typing import Any

import nir
import numpy as np
import torch
from numpy.typing import NDArray

from spikegraph.data.records import Graph
from spikegraph.export.arrays import array
from spikegraph.nn.conv import SightConv
from spikegraph.nn.sight import Sight
from spikegraph.support.errors import InputError
from spikegraph_hardware.encoder import TOP_GRADE

DT = 1e-4  # NIR has no step of its own, and snnTorch assumes this one
MOST_NEURONS = 2**13  # of a layer. Their loop is a dense matrix of 256 MB.


def _linear(weight: NDArray) -> nir.Linear:
    return nir.Linear(weight.astype(np.float32))


def _populations(conv: SightConv, size: int) -> nir.CubaLIF:
    """The error neurons, then the prediction neurons."""
    spec = conv.populations.spec
    if spec.integrator.alpha == 1 or spec.prediction.beta == 1:
        raise InputError("NIR gives a neuron time constants, and one with alpha=1 or beta=1 has none. Train with less.")
    tau_syn, tau_mem = (
        DT / (1 - np.repeat(kept, size)) for kept in ([spec.integrator.alpha, 0], [0, spec.prediction.beta])
    )
    zeros = np.zeros(2 * size)
    return nir.CubaLIF(tau_syn, tau_mem, tau_mem / DT, zeros, zeros + 1, v_reset=zeros, w_in=tau_syn / DT)


def _layer(conv: SightConv, gathering: NDArray, name: str) -> tuple[dict[str, Any], list[tuple[str, str]]]:
    """`gathering` is [nodes, groups, nodes]."""
    layer, spec, nodes = conv.bind_stateful(), conv.populations.spec, len(gathering)
    size, decays, channels = nodes * conv.out_channels, array(layer.decays), len(conv.weight)
    if 2 * size > MOST_NEURONS:
        raise InputError(
            f"NIR has no sparse weights, so a layer of {2 * size:,} neurons passes the limit of {MOST_NEURONS:,}."
        )
    taken = np.einsum("k,ngm,cd->nkgcmd", 1 - decays, gathering, np.eye(channels)).reshape(-1, nodes * channels)
    kept = np.diag(np.tile(decays.repeat(len(layer.weight) // len(decays)), nodes))
    over = 1 / np.array([[spec.error.threshold], [spec.prediction.threshold]], np.float32)
    weight = np.kron(over, np.kron(np.eye(nodes, dtype=np.float32), array(layer.weight).T))
    chain = {
        "gather": _linear(taken),
        "traces": _linear(np.eye(len(kept))),
        "drive": nir.Affine(weight, (over * np.tile(array(layer.bias), nodes)).ravel()),
        "populations": _populations(conv, size),
        "prediction": _linear(np.eye(size, 2 * size, size, np.float32)),
    }
    loops = {"decay": _linear(kept), "spikes": _linear(np.eye(2 * size, dtype=np.float32))}
    loops["loop"] = _linear(
        np.kron((over * [[0, -1], [spec.gamma, 0]]).astype(np.float32), np.eye(size, dtype=np.float32))
    )
    edges = [
        *pairwise(chain),
        *pairwise(("traces", "decay", "traces")),
        *pairwise(("populations", "spikes", "loop", "populations")),
    ]
    return {f"{name}_{key}": node for key, node in (chain | loops).items()}, [
        (f"{name}_{one}", f"{name}_{other}") for one, other in edges
    ]


@torch.no_grad()
def nir_bytes(model: Sight, graph: Graph, classes: list[str], temperatures: list[float]) -> bytes:
    """Its input is a step's rates, node by node, and its output the last layer's prediction spikes, likewise.

    A rate is the binning's graded spike times the metadata's `input_scale`.
    """
    first, last, head, binning = model.layers[0], model.layers[-1], model.readout, model.binning()
    gathering = array(first.aggregation.gather(model.adjacency(graph), torch.eye(graph.nodes)))
    nodes: dict[str, Any] = {"input": nir.Input(np.array([graph.nodes * model.in_channels]))}
    edges, below = [], "input"
    for depth, conv in enumerate(model.layers, start=1):
        own_nodes, own_edges = _layer(conv, gathering, f"layer{depth}")
        nodes |= own_nodes
        edges += [(below, f"layer{depth}_gather"), *own_edges]
        below = f"layer{depth}_prediction"
    nodes["output"] = nir.Output(np.array([graph.nodes * last.out_channels]))
    readout = {"weight": array(head.folded()), "centre": array(head.centre), "bias": array(head.bias)}
    readout["temperatures"] = np.array(temperatures)
    numbers = vars(binning) | vars(model.timing) | readout | {"dt": DT, "input_scale": 1 / TOP_GRADE}
    # nir compresses every array, which a scalar cannot be.
    metadata = {name: np.atleast_1d(each) for name, each in numbers.items()} | {"classes": json.dumps(classes)}
    nir.write(file := io.BytesIO(), nir.NIRGraph(nodes, [*edges, (below, "output")], metadata=metadata))
    return file.getvalue()
