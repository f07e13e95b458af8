"""Sixteen float32 lanes as one value in compiled code. LLVM lowers them to what the CPU has."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, register_model

from .memory import Typing, primitive

LANES = 16

_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_HALVES = ir.VectorType(ir.IntType(16), LANES)
_WORDS = ir.VectorType(ir.IntType(32), LANES)


class _LanesType(types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__(name="Lanes")


_lanes = _LanesType()
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOATS))


def _llvm(builder: Any, name: str, result: Any, args: list[Any], **flags: Any) -> Any:
    kind = ir.FunctionType(result, [value.type for value in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args, **flags)


def _widened(context: Any, builder: Any, bits: Any) -> Any:
    """Finite float16 values, from their bits."""
    triple, _, features = context.codegen().magic_tuple()
    if "+f16c" in features or not triple.startswith("x86"):
        return builder.fpext(builder.bitcast(bits, ir.VectorType(ir.HalfType(), LANES)), _FLOATS)
    # Here LLVM would call a routine that numba does not link. Move the fields, then fix the bias.
    moved = builder.shl(builder.sext(bits, _WORDS), _WORDS([13] * LANES))
    unbiased = builder.bitcast(builder.and_(moved, _WORDS([0x8FFFFFFF] * LANES)), _FLOATS)
    return builder.fmul(unbiased, _FLOATS([2.0**112] * LANES))


@primitive
def zeros(_: Any) -> Typing:
    return _lanes(), lambda *_: ir.Constant(_FLOATS, None)


@primitive
def load(_: Any, array: Any, index: Any) -> Typing | None:
    """The lanes from a flat index of a contiguous array, unchecked. uint16 holds float16 bits."""
    stored = {types.float32: _FLOATS, types.uint16: _HALVES}.get(array.dtype)
    if stored is None or array.layout != "C":
        return None

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        start = builder.gep(context.make_array(array)(context, builder, args[0]).data, [args[1]])
        value = builder.load(builder.bitcast(start, stored.as_pointer()), align=2)
        return value if stored is _FLOATS else _widened(context, builder, value)

    return _lanes(array, types.int64), emit


@primitive
def multiply_add(_: Any, first: Any, second: Any, addend: Any) -> Typing:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _llvm(builder, f"llvm.fmuladd.v{LANES}f32", _FLOATS, list(args))

    return _lanes(_lanes, _lanes, _lanes), emit


@primitive
def total(_: Any, value: Any) -> Typing:
    """The sum of the lanes."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        name = f"llvm.vector.reduce.fadd.v{LANES}f32"
        start = ir.FloatType()(-0.0)
        return _llvm(builder, name, ir.FloatType(), [start, args[0]], fastmath=("reassoc",))

    return types.float32(_lanes), emit


@primitive
def prefetch(_: Any, array: Any, index: Any) -> Typing:
    """Start bringing an element into the cache. An index past the end is harmless."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        element = builder.gep(context.make_array(array)(context, builder, args[0]).data, [args[1]])
        to_read, keep_close, as_data = map(ir.IntType(32), (0, 3, 1))
        address = builder.bitcast(element, cgutils.voidptr_t)
        _llvm(builder, "llvm.prefetch.p0", ir.VoidType(), [address, to_read, keep_close, as_data])

    return types.void(array, types.int64), emit
