"""Round a trained model to the chip's integers."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix
from torch import Tensor

from spikegraph.engines import base
from spikegraph.engines.matrices import Full, Pattern
from spikegraph.errors import InputError
from spikegraph.neurons.integers import to_integers
from spikegraph.neurons.pair import Pair
from spikegraph.nn.graph import EncodedGraph
from spikegraph.nn.sight import Sight
from spikegraph_hardware.bundle import Loss, Readout
from spikegraph_hardware.network import UNIT, Inputs, Layer, Network

_TOP_WEIGHT = 127  # eight bits with a sign
_TOP_EDGE = 255  # eight bits without
_TOP_READOUT = 2**15 - 1  # the readout runs on the host
_LARGEST_SUM_SHIFT = 8
_MESSAGE_BITS_KEPT = 2  # of a graded input's eight. The rest are shifted out of its sums, or a hub's would overflow.
_CLIP_FRACTIONS = (1.0, 0.9, 0.8, 0.7, 0.6, 0.5)


def _array(tensor: Tensor) -> NDArray:
    return tensor.detach().cpu().numpy()


def _csr(pattern: Pattern, values: NDArray) -> csr_matrix:
    return csr_matrix(
        (values, _array(pattern.columns), _array(pattern.offsets)), (pattern.height, pattern.width), copy=True
    )


def _channels(pattern: Pattern | Full) -> csr_matrix:
    if isinstance(pattern, Pattern):
        return _csr(pattern, np.ones(len(pattern.columns), np.uint8))
    columns = np.tile(np.arange(pattern.width, dtype=np.int32), pattern.height)
    offsets = np.arange(pattern.height + 1) * pattern.width
    return csr_matrix((np.ones(len(columns), np.uint8), columns, offsets), (pattern.height, pattern.width))


def _weight_step(weight: NDArray) -> float:
    """The step of least squared error. Clipping a few outliers can buy finer steps for all the rest."""
    largest = np.abs(weight).max() or 1.0

    def error(step: float) -> float:
        return np.square((weight / step).round().clip(-_TOP_WEIGHT, _TOP_WEIGHT) * step - weight).sum()

    return min((fraction * largest / _TOP_WEIGHT for fraction in _CLIP_FRACTIONS), key=error)


def _layer(bound: base.Layer, pair: Pair, input_step: int = 1, message_shift: int = 0) -> tuple[Layer, Loss]:
    """An integer input of 1 stands for `input_step` of the float layer's levels."""
    weight = _array(bound.weight).astype(np.float64) * bound.scale * input_step * 2**message_shift
    weight_step = _weight_step(weight)
    rounded = (weight / weight_step).round()

    edges = _csr(bound.paths.pattern, _array(bound.paths.values).astype(np.float64))
    edges.sum_duplicates()
    edges.eliminate_zeros()
    strongest = edges.max(axis=1).toarray().ravel()
    # An integer edge times its node's gain stands for edge * edge_scale. The shifts must undo that scale and
    # the weights' exactly, so take the largest edge_scale with which they come to a power of two.
    shift = math.floor(math.log2(_TOP_EDGE**2 / (strongest.max() or 1.0) / (weight_step * UNIT)))
    shift = min(shift, _LARGEST_SUM_SHIFT + 31)
    edge_scale = 2.0**shift * weight_step * UNIT
    gain = np.ceil(strongest * edge_scale / _TOP_EDGE).clip(1, _TOP_EDGE)
    edge_count = edges.nnz
    edges.data = (edges.data * edge_scale / np.repeat(gain, np.diff(edges.indptr))).round().clip(0, _TOP_EDGE)
    edges.eliminate_zeros()

    # What the sum's shift rounds away is multiplied by a gain of up to 2**8, so leave the product at least that.
    sum_shift = min(max(shift - 8, 0), _LARGEST_SUM_SHIFT)
    layer = Layer(
        weight=rounded.clip(-_TOP_WEIGHT, _TOP_WEIGHT).astype(np.int8),
        adjacency=edges.astype(np.uint8),
        gain=gain.astype(np.uint8),
        bias=(_array(bound.bias) * UNIT).round().astype(np.int64),
        group=bound.group,
        message_shift=message_shift,
        sum_shift=sum_shift,
        gain_shift=shift - sum_shift,
        neurons=to_integers(pair),
    )
    loss = Loss(
        weights=weight.size,
        weights_clipped=int((np.abs(rounded) > _TOP_WEIGHT).sum()),
        weights_zeroed=int(((rounded == 0) & (weight != 0)).sum()),
        edges=edge_count,
        edges_zeroed=edge_count - edges.nnz,
    )
    return layer, loss


def quantise(model: Sight, graph: EncodedGraph, seed: int) -> tuple[Network, tuple[Loss, ...]]:
    """The integer network, fed the very input spikes that the float model sees at this seed."""
    for name, parameter in model.named_parameters():
        if not parameter.isfinite().all():
            raise InputError(f"The model's {name} is not finite, so it cannot be exported.")
    simulated = model.simulate(graph, seed)
    stack, pairs = simulated.stack, [conv.populations.pair for conv in model.layers]
    fired = np.concatenate([np.packbits(_array(spikes), axis=1) for spikes in simulated.engine.input_chunks(stack)])
    channels, step = _channels(graph.rates.pattern), 1
    if isinstance(stack.source, Tensor):
        # In units of their common divisor, so that binary features stay binary spikes.
        step = int(np.gcd.reduce(sizes := _array(stack.source))) or 1
        channels.data = np.maximum(sizes // step, 1)
    shift = max(0, int(channels.data.max(initial=1)).bit_length() - _MESSAGE_BITS_KEPT)
    first = _layer(stack.layers[0], pairs[0], step, shift)
    layers, losses = zip(first, *map(_layer, stack.layers[1:], pairs[1:]), strict=True)
    return Network(Inputs(channels, fired), layers), losses


def quantise_readout(model: Sight, graph: EncodedGraph) -> Readout:
    count_of_full_rate = model.settings.inputs.steps * model.layers[-1].populations.pair.top_level
    weight = _array(model.readout.weight).astype(np.float64).T / count_of_full_rate
    bias = _array(model.readout.bias).astype(np.float64)
    scale = float(np.abs(weight).max() or 1.0) / _TOP_READOUT
    hops = tuple(_csr(each.pattern, _array(each.values)) for each in graph.adjacencies[len(model.layers) :])
    return Readout((weight / scale).round().astype(np.int16), (bias / scale).round().astype(np.int64), scale, hops)
