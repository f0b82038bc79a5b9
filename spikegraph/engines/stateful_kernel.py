"""The `fused` engine's loop for a stateful layer: 32 neurons go through every step with their state in registers."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy import float32, uint64
from numpy.typing import NDArray

from spikegraph.engines.kernels import kernel

LANES = 32
_STEPS_AT_ONCE = 4  # in the transform, so that no sum waits for the one before
_WHOLE = ir.IntType(64)
_FLOATS, _BYTES = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(ir.IntType(8), LANES)


class _Vectors:
    """Emits loads and stores of 32 lanes. Offsets count elements, and are not checked."""

    def __init__(self, context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pairs = zip(signature.args, arguments, strict=True)
        self.builder = builder
        self.arrays = [
            context.make_array(kind)(context, builder, each) for kind, each in pairs if isinstance(kind, types.Array)
        ]

    def size(self, array: Any, axis: int) -> Any:
        return cgutils.unpack_tuple(self.builder, array.shape)[axis]

    def index(self, row: Any, length: Any, column: Any = None) -> Any:
        return self.builder.add(self.builder.mul(row, length), _WHOLE(0) if column is None else column)

    def _address(self, array: Any, offset: Any, vector: Any) -> Any:
        return self.builder.bitcast(self.builder.gep(array.data, [offset]), vector.as_pointer())

    def load(self, array: Any, offset: Any) -> Any:
        return self.builder.load(self._address(array, offset, _FLOATS), align=4, typ=_FLOATS)

    def store(self, array: Any, offset: Any, value: Any) -> None:
        self.builder.store(value, self._address(array, offset, value.type), align=1)

    def splat(self, array: Any, offset: Any) -> Any:
        builder, lane = self.builder, ir.IntType(32)
        one = builder.insert_element(_FLOATS(None), builder.load(builder.gep(array.data, [offset])), lane(0))
        return builder.shuffle_vector(one, _FLOATS(None), ir.VectorType(lane, LANES)(None))


@intrinsic
def _transform(_: Any, history: Any, weight: Any, currents: Any, tile: Any) -> Any:
    """[steps, rows] times a tile of [tiles, rows + 1, 32], whose last row is the bias, into [steps, 32]."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vectors = _Vectors(context, builder, signature, arguments)
        (traces, weights, results), index, lanes = vectors.arrays, vectors.index, _WHOLE(LANES)
        rows, kind = vectors.size(traces, 1), ir.FunctionType(_FLOATS, [_FLOATS] * 3)
        fused = cgutils.get_or_insert_function(builder.module, kind, f"llvm.fmuladd.v{LANES}f32")
        sums = [cgutils.alloca_once(builder, _FLOATS) for _ in range(_STEPS_AT_ONCE)]

        def weights_of(row: Any) -> Any:
            return vectors.load(weights, index(index(arguments[3], vectors.size(weights, 1), row), lanes))

        with cgutils.for_range(builder, builder.sdiv(vectors.size(traces, 0), _WHOLE(_STEPS_AT_ONCE))) as block:
            steps = [index(block.index, _WHOLE(_STEPS_AT_ONCE), _WHOLE(each)) for each in range(_STEPS_AT_ONCE)]
            for total in sums:
                builder.store(weights_of(rows), total)
            with cgutils.for_range(builder, rows) as row:
                shared = weights_of(row.index)
                for total, step in zip(sums, steps, strict=True):
                    trace = vectors.splat(traces, index(step, rows, row.index))
                    builder.store(builder.call(fused, [shared, trace, builder.load(total)]), total)
            for total, step in zip(sums, steps, strict=True):
                vectors.store(results, index(step, lanes), builder.load(total))

    return types.void(history, weight, currents, types.int64), emit


@intrinsic
def _step_cells(_: Any, currents: Any, neurons: Any, state: Any, spikes: Any, first: Any) -> Any:
    """A delayed `Cell.step` at each step, rounded as snnTorch rounds, for 32 neurons of `state`, [4, neurons].

    It fills `spikes`, [2, steps, 32], and leaves in `currents` each neuron's prediction spikes so far.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vectors = _Vectors(context, builder, signature, arguments)
        (by_step, constants, held, trains), index, lanes = vectors.arrays, vectors.index, _WHOLE(LANES)
        alpha, error_threshold, gamma, beta, threshold = (vectors.splat(constants, _WHOLE(each)) for each in range(5))
        offsets = [index(_WHOLE(each), vectors.size(held, 1), arguments[4]) for each in range(4)]
        steps, ones, zeros = vectors.size(trains, 1), _FLOATS([1.0] * LANES), _FLOATS(None)
        slots = [
            cgutils.alloca_once_value(builder, each) for each in (*(vectors.load(held, at) for at in offsets), zeros)
        ]
        with cgutils.for_range(builder, steps) as step:
            current = vectors.load(by_step, index(step.index, lanes))
            owed, voltage, erred, fired, count = map(builder.load, slots)
            owed = builder.fadd(builder.fmul(alpha, owed), builder.fsub(current, fired))
            kept = builder.select(builder.fcmp_ordered(">", fired, zeros), zeros, builder.fmul(beta, voltage))
            voltage = builder.fadd(kept, builder.fadd(current, builder.fmul(gamma, erred)))
            over = builder.fcmp_ordered(">", owed, error_threshold), builder.fcmp_ordered(">", voltage, threshold)
            erred, fired = (builder.select(each, ones, zeros) for each in over)
            count = builder.fadd(count, fired)
            for value, slot in zip((owed, voltage, erred, fired, count), slots, strict=True):
                builder.store(value, slot)
            vectors.store(by_step, index(step.index, lanes), count)
            for population, each in enumerate(over):
                vectors.store(
                    trains, index(index(_WHOLE(population), steps, step.index), lanes), builder.zext(each, _BYTES)
                )
        for slot, offset in zip(slots, offsets, strict=False):
            vectors.store(held, offset, builder.load(slot))

    return types.void(currents, neurons, state, spikes, types.int64), emit


@intrinsic
def _add_difference(_: Any, counts: Any, so_far: Any, offset: Any, last: Any, before: Any) -> Any:
    """Add one row of `so_far`, less another, to 32 counts."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vectors = _Vectors(context, builder, signature, arguments)
        ends = (vectors.load(vectors.arrays[1], vectors.index(row, _WHOLE(LANES))) for row in arguments[3:])
        total = builder.fadd(vectors.load(vectors.arrays[0], arguments[2]), builder.fsub(*ends))
        vectors.store(vectors.arrays[0], arguments[2], total)

    return types.void(counts, so_far, types.int64, types.int64, types.int64), emit


@kernel
def advance(
    gathered: NDArray,
    decays: NDArray,
    weight: NDArray,
    neurons: NDArray,
    traces: NDArray,
    state: NDArray,
    trains: NDArray,
    counts: NDArray,
    windows: NDArray,
    lengths: NDArray,
    start: int,
    stop: int,
) -> None:
    """`gathered` is [nodes, groups, steps, features]. The spikes go to `trains`, or if that is empty, to `counts`."""
    _, groups, steps, features = gathered.shape
    rows, width = uint64(len(decays) * groups * features), counts.shape[2]
    history, spikes = (
        np.zeros((steps + -steps % _STEPS_AT_ONCE, np.int64(rows)), float32),
        np.empty((2, steps, LANES), np.uint8),
    )
    inputs, latest, kept = (
        gathered.reshape(len(gathered), -1),
        traces.reshape(len(traces), -1),
        decays.repeat(groups * features),
    )
    sources = np.array(
        [(row // features % groups) * steps * features + row % features for row in range(np.int64(rows))], uint64
    )
    taken, currents = float32(1) - kept, np.zeros((len(history) + 1, LANES), float32)  # its last row stays 0
    for node in range(uint64(start), uint64(stop)):
        for step in range(uint64(steps)):
            for row in range(rows):
                heard = inputs[node, sources[row] + step * uint64(features)]
                history[step, row] = latest[node, row] = kept[row] * latest[node, row] + taken[row] * heard
        for tile in range(len(weight)):
            first = (np.int64(node) * len(weight) + tile) * LANES
            _transform(history, weight, currents, tile)
            _step_cells(currents, neurons, state, spikes, first)
            if len(trains):
                for population in range(2):
                    for step in range(uint64(steps)):
                        for lane in range(uint64(LANES)):
                            trains[population, step, uint64(first) + lane] = spikes[population, step, lane]
                continue
            last, before, lanes = min(steps, lengths[node]) - 1, len(history), min(LANES, width - tile * LANES)
            for at in range(last + 1):
                if at == last or windows[at + 1] != windows[at]:
                    offset = (windows[at] * len(gathered) + np.int64(node)) * width + tile * LANES
                    if lanes == LANES:
                        _add_difference(counts, currents, offset, at, before)
                    else:
                        for lane in range(lanes):
                            counts[windows[at], node, tile * LANES + lane] += (
                                currents[at, lane] - currents[before, lane]
                            )
                    before = at
