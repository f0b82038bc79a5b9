"""A tile of 64 floats that Numba keeps in vector registers, and the few operations the kernels need on it.

Left to itself, LLVM stores a row's sum to memory after every spike and every edge. These operations are
written as portable LLVM vectors, which become eight AVX2 registers, four of AVX-512 or sixteen of NEON.
Offsets count elements from the start of a contiguous array and are not checked.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

LANES = 64
_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INTEGERS = ir.VectorType(ir.IntType(32), LANES)
_BYTES = ir.VectorType(ir.IntType(8), LANES)
_BITS = ir.IntType(LANES)


class _Tile(types.Type):
    def __init__(self) -> None:
        super().__init__(name="SpikegraphTile")


@register_model(_Tile)
class _TileModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _FLOATS)


TILE = _Tile()


def _address(context: Any, builder: Any, array_type: Any, arguments: Any, vector: Any) -> Any:
    array, offset = arguments[:2]
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [offset]), vector.as_pointer())


def _splat(builder: Any, scalar: Any) -> Any:
    vector = ir.Constant(ir.VectorType(scalar.type, LANES), None)
    first = builder.insert_element(vector, scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, vector, ir.Constant(_INTEGERS, None))


def _call(builder: Any, name: str, *tiles: Any) -> Any:
    signature = ir.FunctionType(_FLOATS, [_FLOATS] * len(tiles))
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, f"{name}.v64f32"), tiles)


@intrinsic
def zeros(_: Any) -> Any:
    return TILE(), lambda context, builder, signature, arguments: ir.Constant(_FLOATS, None)


@intrinsic
def load(_: Any, array: Any, offset: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, array, arguments, _FLOATS), align=4, typ=_FLOATS)

    return TILE(array, types.int64), emit


@intrinsic
def store(_: Any, array: Any, offset: Any, tile: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, array, arguments, _FLOATS), align=4)

    return types.void(array, types.int64, TILE), emit


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Ask for the four cache lines of a tile that will be loaded soon."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        start, word = _address(context, builder, array, arguments, ir.IntType(8)), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [start.type, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        for line in range(0, 4 * LANES, 64):
            builder.call(function, [builder.gep(start, [word(line)]), word(0), word(3), word(1)])

    return types.void(array, types.int64), emit


@intrinsic
def add_scaled(_: Any, total: Any, tile: Any, factor: Any) -> Any:
    """total + tile * factor, fused where the processor can."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _call(builder, "llvm.fmuladd", arguments[1], _splat(builder, arguments[2]), arguments[0])

    return TILE(TILE, TILE, types.float32), emit


@intrinsic
def scale_then_add(_: Any, tile: Any, factor: Any, addend: Any) -> Any:
    """tile * factor + addend, rounded twice as torch does it."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.fadd(builder.fmul(arguments[0], _splat(builder, arguments[1])), arguments[2])

    return TILE(TILE, types.float32, TILE), emit


@intrinsic
def store_rounded(_: Any, array: Any, offset: Any, tile: Any, reach: Any) -> Any:
    """Clip each lane to [-reach, reach), round it half to even, add `reach` and store it as int32. NaN gives 0."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        values, top = arguments[2], builder.sitofp(arguments[3], ir.FloatType())
        for comparison, bound in ((">", builder.fneg(top)), ("<", builder.fsub(top, ir.FloatType()(1)))):
            bounds = _splat(builder, bound)
            values = builder.select(builder.fcmp_ordered(comparison, values, bounds), values, bounds)
        rounded = builder.fptosi(_call(builder, "llvm.rint", values), _INTEGERS)
        address = _address(context, builder, array, arguments, _INTEGERS)
        builder.store(builder.add(rounded, _splat(builder, arguments[3])), address, align=4)

    return types.void(array, types.int64, TILE, types.int32), emit


@intrinsic
def nonzero_bytes(_: Any, array: Any, offset: Any) -> Any:
    """One bit for each of the 64 bytes at `offset`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values = builder.load(_address(context, builder, array, arguments, _BYTES), align=1, typ=_BYTES)
        return builder.bitcast(builder.icmp_unsigned("!=", values, ir.Constant(_BYTES, None)), _BITS)

    return types.uint64(array, types.int64), emit


@intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], ir.IntType(1)(1))

    return types.uint64(types.uint64), emit
