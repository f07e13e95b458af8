"""Sixteen float32 lanes as one value in compiled code. LLVM lowers them to what the CPU has.

Lanes take `+`, `-` and `*` with each other and with numbers. Arrays must be contiguous, and are
addressed by a flat index that nothing checks. Code that keeps many values at hand is quicker if
it takes one `register` of them at a time.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin

from .compiler import inlined
from .memory import Typing, primitive
from .vectors import (
    FLOATS,
    INT,
    WORDS,
    LanesType,
    address_of,
    all_lanes,
    call_llvm,
    lanewise,
    narrowest,
    one_register,
    picked,
    splat,
    vector,
)
from .vectors import LANES as LANES
from .vectors import REGISTER as REGISTER


def whole_vectors(count: int) -> int:
    return count + -count % LANES


def _define(symbol: Any, instruction: str) -> None:
    class Template(AbstractTemplate):  # type: ignore[misc]
        def generic(self, args: Any, kws: Any) -> Any:
            has_lanes = all_lanes in args or one_register in args
            return narrowest(*args)(*map(types.unliteral, args)) if has_lanes else None

    infer_global(symbol)(Template)
    # "contract" lets a product and a sum become one instruction.
    emit = lanewise(lambda builder, *both: getattr(builder, instruction)(*both, flags=["contract"]))
    for pair in ((LanesType, LanesType), (LanesType, types.Number), (types.Number, LanesType)):
        lower_builtin(symbol, *pair)(emit)


for _name in ("add", "sub", "mul"):
    _define(getattr(operator, _name), f"f{_name}")
    _define(getattr(operator, f"i{_name}"), f"f{_name}")


@primitive
def full(_: Any, value: Any) -> Typing:
    return all_lanes(types.float32), lanewise(lambda builder, lanes: lanes)


@primitive
def register(_: Any, value: Any) -> Typing:
    """The first REGISTER lanes, or a number in each. The others are then never computed."""
    return one_register(value), lanewise(lambda builder, lanes: lanes)


@primitive
def opaque(_: Any, value: Any) -> Typing:
    """As `full`, for a constant around which LLVM would choose slower instructions."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        # Assembly with no instruction, whose result is in its argument's register.
        bits = builder.bitcast(args[0], INT)
        bits = builder.asm(ir.FunctionType(INT, [INT]), "", "=r,0", [bits], side_effect=False)
        return splat(builder, builder.bitcast(bits, ir.FloatType()))

    return all_lanes(types.float32), emit


@primitive
def numbers(_: Any) -> Typing:
    """0, 1, ... 15."""
    return all_lanes(), lambda *_: FLOATS([float(lane) for lane in range(LANES)])


def _chosen(builder: Any, first: Any, second: Any, if_less: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", first, second), if_less, otherwise)


@primitive
def at_least(_: Any, value: Any, floor: Any) -> Typing:
    """The larger of the two. A NaN in `value` stays."""
    larger = lanewise(lambda builder, a, b: _chosen(builder, a, b, b, a))
    return narrowest(value, floor)(value, floor), larger


@primitive
def at_most(_: Any, value: Any, ceiling: Any) -> Typing:
    smaller = lanewise(lambda builder, a, b: _chosen(builder, b, a, b, a))
    return narrowest(value, ceiling)(value, ceiling), smaller


def _below(builder: Any, count: Any, width: int = LANES) -> Any:
    lane_numbers = vector(INT, width)(list(range(width)))
    return builder.icmp_signed("<", lane_numbers, splat(builder, count, width))


@primitive
def first(_: Any, value: Any, count: Any, filler: Any) -> Typing:
    """The first `count` lanes, and `filler` in the rest."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        chosen = _below(builder, args[1], value.width)
        return builder.select(chosen, args[0], splat(builder, args[2], value.width))

    return value(value, types.int32, types.float32), emit


@primitive
def lane(_: Any, value: Any, index: Any) -> Typing:
    signature = types.float32(all_lanes, types.int64)
    return signature, lambda _, builder, __, args: builder.extract_element(*args)


def _reduction(name: str, kind: Any, start: list[Any], flag: str) -> Typing:
    name = f"llvm.vector.reduce.{name}.v{kind.width}f32"
    return types.float32(kind), lanewise(
        lambda builder, a: call_llvm(builder, name, ir.FloatType(), [*start, a], fastmath=(flag,))
    )


@primitive
def total(_: Any, value: Any) -> Typing:
    return _reduction("fadd", value, [ir.FloatType()(-0.0)], "reassoc")


@primitive
def largest(_: Any, value: Any) -> Typing:
    """Of lanes that hold no NaN."""
    return _reduction("fmax", value, [], "nnan")


def _converted(builder: Any, dtype: Any, value: Any) -> Any:
    if isinstance(dtype, types.Integer):
        return (builder.sitofp if dtype.signed else builder.uitofp)(value, FLOATS)
    return value if dtype == types.float32 else builder.fptrunc(value, FLOATS)


@primitive
def load(_: Any, array: Any, index: Any) -> Typing | None:
    """From an array of any real dtype."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value = builder.load(address_of(context, builder, array, *args), align=1)
        return _converted(builder, array.dtype, value)

    return (all_lanes(array, types.int64), emit) if array.layout == "C" else None


@primitive
def load_first(_: Any, array: Any, index: Any, count: Any) -> Typing | None:
    """As `load`, but reads only `count` elements, for the end of an array. The rest are 0."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = address_of(context, builder, array, *args[:2])
        kind, letter = address.type.pointee, "f" if isinstance(array.dtype, types.Float) else "i"
        name = f"llvm.masked.load.v{LANES}{letter}{array.dtype.bitwidth}.p0"
        value = call_llvm(
            builder, name, kind, [address, INT(1), _below(builder, args[2]), kind(None)]
        )
        return _converted(builder, array.dtype, value)

    return (all_lanes(array, types.int64, types.int32), emit) if array.layout == "C" else None


def _widened(context: Any, builder: Any, bits: Any) -> Any:
    """Finite float16 values, from their bits."""
    triple, _, features = context.codegen().magic_tuple()
    if "+f16c" in features or not triple.startswith("x86"):
        return builder.fpext(builder.bitcast(bits, vector(ir.HalfType())), FLOATS)
    # Here LLVM would call a routine that numba does not link. Move the fields, then fix the bias.
    moved = builder.shl(builder.sext(bits, WORDS), WORDS([13] * LANES))
    unbiased = builder.bitcast(builder.and_(moved, WORDS([0x8FFFFFFF] * LANES)), FLOATS)
    return builder.fmul(unbiased, FLOATS([2.0**112] * LANES))


@primitive
def load_weights(_: Any, array: Any, index: Any) -> Typing:
    """From float32, or from uint16 that holds the bits of float16, which numba lacks."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value = builder.load(address_of(context, builder, array, *args), align=1)
        return value if array.dtype == types.float32 else _widened(context, builder, value)

    return all_lanes(array, types.int64), emit


@primitive
def store(_: Any, array: Any, index: Any, value: Any) -> Typing | None:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = address_of(context, builder, array, args[0], args[1], value.width)
        builder.store(args[2], address, align=1)

    fits = array.layout == "C" and array.dtype == types.float32
    return (types.void(array, types.int64, value), emit) if fits else None


def _joined(builder: Any, pieces: list[Any]) -> Any:
    if len(pieces) == 1:
        return pieces[0]
    middle = len(pieces) // 2
    low, high = _joined(builder, pieces[:middle]), _joined(builder, pieces[middle:])
    return picked(builder, low, high, range(2 * low.type.count))


def _within_fours(builder: Any, first: Any, second: Any, order: tuple[int, ...]) -> Any:
    return picked(builder, first, second, (at + n for at in range(0, LANES, 4) for n in order))


@primitive
def four_columns(_: Any, source: Any, start: Any, stride: Any) -> Typing:
    """Of sixteen rows of float32 that lie a stride apart."""
    result = types.UniTuple(all_lanes, 4)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value, start, stride = args
        starts = (builder.add(start, builder.mul(stride, stride.type(row))) for row in range(LANES))
        places = (address_of(context, builder, source, value, at, 4) for at in starts)
        rows = [builder.load(place, align=1) for place in places]
        # Loading puts each row into its quarter of a vector, so that no shuffle has to leave one.
        a, b, c, d = (_joined(builder, rows[n::4]) for n in range(4))
        columns = []
        for n in (0, 2):
            zipped = (n, LANES + n, n + 1, LANES + n + 1)
            pair = _within_fours(builder, a, b, zipped), _within_fours(builder, c, d, zipped)
            columns += [
                _within_fours(builder, *pair, (m, m + 1, LANES + m, LANES + m + 1)) for m in (0, 2)
            ]
        return context.make_tuple(builder, result, columns)

    return result(source, types.int64, types.int64), emit


@inlined
def transpose(source: Any, start: int, stride: int, target: Any, to: int, to_stride: int) -> None:
    """Copy a 16x16 block of float32, whose rows lie a stride apart, with its axes exchanged."""
    for left in range(0, LANES, 4):
        for column, values in enumerate(four_columns(source, start + left, stride)):
            store(target, to + (left + column) * to_stride, values)


@primitive
def prefetch(_: Any, array: Any, index: Any) -> Typing:
    """Start bringing an element into the cache. An index past the end is harmless."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = builder.bitcast(address_of(context, builder, array, *args), cgutils.voidptr_t)
        to_read, keep_close, as_data = map(INT, (0, 3, 1))
        call_llvm(
            builder, "llvm.prefetch.p0", ir.VoidType(), [address, to_read, keep_close, as_data]
        )

    return types.void(array, types.int64), emit
