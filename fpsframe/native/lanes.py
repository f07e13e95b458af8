"""Sixteen float32 lanes as one value in compiled code. LLVM lowers them to what the CPU has.

Lanes take `+`, `-` and `*` with each other and with numbers. Arrays must be contiguous, and are
addressed by a flat index that nothing checks.
"""

import operator
from collections.abc import Callable, Iterable
from typing import Any

from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, models, register_model

from .compiler import inlined
from .memory import Typing, primitive

LANES = 16
_FEATURES = config.CPU_FEATURES
_FEATURES = binding.get_host_cpu_features().flatten() if _FEATURES is None else _FEATURES
# Lanes in one register. Code that keeps many values at hand is quicker a register at a time.
REGISTER = LANES if "+avx512f" in _FEATURES else LANES // 2


def whole_vectors(count: int) -> int:
    return count + -count % LANES


def _vector(element: Any) -> Any:
    return ir.VectorType(element, LANES)


_INT = ir.IntType(32)
_FLOATS, _WORDS = _vector(ir.FloatType()), _vector(_INT)
_LANE_NUMBERS = _WORDS(list(range(LANES)))


class _LanesType(types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__(name="Lanes")


_lanes = _LanesType()
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOATS))


def _llvm(builder: Any, name: str, result: Any, args: list[Any], **flags: Any) -> Any:
    kind = ir.FunctionType(result, [value.type for value in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args, **flags)


def _splat(builder: Any, value: Any) -> Any:
    first = builder.insert_element(_vector(value.type)(None), value, _INT(0))
    return builder.shuffle_vector(first, first, _WORDS(None))


def _as_lanes(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    if kind == _lanes:
        return value
    return _splat(builder, context.cast(builder, value, kind, types.float32))


def _lanewise(operation: Callable[..., Any]) -> Callable[..., Any]:
    """Code for `operation(builder, *lanes)`, where any argument may be a number."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pairs = zip(signature.args, args, strict=True)
        return operation(builder, *(_as_lanes(context, builder, *pair) for pair in pairs))

    return emit


def _define(symbol: Any, instruction: str) -> None:
    class Template(AbstractTemplate):  # type: ignore[misc]
        def generic(self, args: Any, kws: Any) -> Any:
            return _lanes(*map(types.unliteral, args)) if _lanes in args else None

    infer_global(symbol)(Template)
    # "contract" lets a product and a sum become one instruction.
    emit = _lanewise(
        lambda builder, *both: getattr(builder, instruction)(*both, flags=["contract"])
    )
    for pair in ((_LanesType, _LanesType), (_LanesType, types.Number), (types.Number, _LanesType)):
        lower_builtin(symbol, *pair)(emit)


for _name in ("add", "sub", "mul"):
    _define(getattr(operator, _name), f"f{_name}")
    _define(getattr(operator, f"i{_name}"), f"f{_name}")


@primitive
def full(_: Any, value: Any) -> Typing:
    return _lanes(types.float32), _lanewise(lambda builder, lanes: lanes)


@primitive
def opaque(_: Any, value: Any) -> Typing:
    """As `full`, for a constant around which LLVM would choose slower instructions."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = builder.asm(
            ir.FunctionType(_INT, [_INT]), "", "=r,0", [builder.bitcast(args[0], _INT)], False
        )
        return _splat(builder, builder.bitcast(bits, ir.FloatType()))

    return _lanes(types.float32), emit


@primitive
def numbers(_: Any) -> Typing:
    """0, 1, ... 15."""
    return _lanes(), lambda *_: _FLOATS([float(lane) for lane in range(LANES)])


def _chosen(builder: Any, first: Any, second: Any, if_less: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", first, second), if_less, otherwise)


@primitive
def at_least(_: Any, value: Any, floor: Any) -> Typing:
    """The larger of the two. A NaN in `value` stays."""
    return _lanes(value, floor), _lanewise(lambda builder, a, b: _chosen(builder, a, b, b, a))


@primitive
def at_most(_: Any, value: Any, ceiling: Any) -> Typing:
    return _lanes(value, ceiling), _lanewise(lambda builder, a, b: _chosen(builder, b, a, b, a))


def _below(builder: Any, count: Any) -> Any:
    return builder.icmp_signed("<", _LANE_NUMBERS, _splat(builder, count))


@primitive
def first(_: Any, value: Any, count: Any, filler: Any) -> Typing:
    """The first `count` lanes, and `filler` in the rest."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(_below(builder, args[1]), args[0], _splat(builder, args[2]))

    return _lanes(_lanes, types.int32, types.float32), emit


@primitive
def lane(_: Any, value: Any, index: Any) -> Typing:
    return types.float32(_lanes, types.int64), lambda _, builder, __, args: builder.extract_element(
        *args
    )


def _reduction(name: str, start: list[Any], flag: str) -> Callable[..., Any]:
    name = f"llvm.vector.reduce.{name}.v{LANES}f32"
    return _lanewise(
        lambda builder, a: _llvm(builder, name, ir.FloatType(), [*start, a], fastmath=(flag,))
    )


@primitive
def total(_: Any, value: Any) -> Typing:
    return types.float32(_lanes), _reduction("fadd", [ir.FloatType()(-0.0)], "reassoc")


@primitive
def largest(_: Any, value: Any) -> Typing:
    """Of lanes that hold no NaN."""
    return types.float32(_lanes), _reduction("fmax", [], "nnan")


def _address(context: Any, builder: Any, array: Any, value: Any, index: Any) -> Any:
    element = builder.gep(context.make_array(array)(context, builder, value).data, [index])
    return builder.bitcast(element, _vector(context.get_data_type(array.dtype)).as_pointer())


def _converted(builder: Any, dtype: Any, value: Any) -> Any:
    if isinstance(dtype, types.Integer):
        return (builder.sitofp if dtype.signed else builder.uitofp)(value, _FLOATS)
    return value if dtype == types.float32 else builder.fptrunc(value, _FLOATS)


@primitive
def load(_: Any, array: Any, index: Any) -> Typing | None:
    """From an array of any real dtype."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value = builder.load(_address(context, builder, array, *args), align=1)
        return _converted(builder, array.dtype, value)

    return (_lanes(array, types.int64), emit) if array.layout == "C" else None


@primitive
def load_first(_: Any, array: Any, index: Any, count: Any) -> Typing | None:
    """As `load`, but reads only `count` elements, for the end of an array. The rest are 0."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _address(context, builder, array, *args[:2])
        kind, letter = address.type.pointee, "f" if isinstance(array.dtype, types.Float) else "i"
        name = f"llvm.masked.load.v{LANES}{letter}{array.dtype.bitwidth}.p0"
        value = _llvm(builder, name, kind, [address, _INT(1), _below(builder, args[2]), kind(None)])
        return _converted(builder, array.dtype, value)

    return (_lanes(array, types.int64, types.int32), emit) if array.layout == "C" else None


def _widened(context: Any, builder: Any, bits: Any) -> Any:
    """Finite float16 values, from their bits."""
    triple, _, features = context.codegen().magic_tuple()
    if "+f16c" in features or not triple.startswith("x86"):
        return builder.fpext(builder.bitcast(bits, _vector(ir.HalfType())), _FLOATS)
    # Here LLVM would call a routine that numba does not link. Move the fields, then fix the bias.
    moved = builder.shl(builder.sext(bits, _WORDS), _WORDS([13] * LANES))
    unbiased = builder.bitcast(builder.and_(moved, _WORDS([0x8FFFFFFF] * LANES)), _FLOATS)
    return builder.fmul(unbiased, _FLOATS([2.0**112] * LANES))


@primitive
def load_weights(_: Any, array: Any, index: Any) -> Typing:
    """From float32, or from uint16 that holds the bits of float16, which numba lacks."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value = builder.load(_address(context, builder, array, *args), align=1)
        return value if array.dtype == types.float32 else _widened(context, builder, value)

    return _lanes(array, types.int64), emit


@primitive
def store(_: Any, array: Any, index: Any, value: Any) -> Typing | None:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, array, *args[:2]), align=1)

    fits = array.layout == "C" and array.dtype == types.float32
    return (types.void(array, types.int64, _lanes), emit) if fits else None


def _piece_at(builder: Any, address: Any, length: int) -> Any:
    return builder.bitcast(address, ir.VectorType(ir.FloatType(), length).as_pointer())


def _picked(builder: Any, first: Any, second: Any, lanes: Iterable[int]) -> Any:
    order = list(lanes)
    return builder.shuffle_vector(first, second, ir.VectorType(_INT, len(order))(order))


@primitive
def load_register(_: Any, array: Any, index: Any) -> Typing:
    """The first REGISTER lanes, from float32. The others are not to be used, and cost nothing."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _piece_at(builder, _address(context, builder, array, *args), REGISTER)
        value = builder.load(address, align=1)
        return _picked(builder, value, value.type(ir.Undefined), range(LANES))

    return _lanes(array, types.int64), emit


@primitive
def store_register(_: Any, array: Any, index: Any, value: Any) -> Typing:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _piece_at(builder, _address(context, builder, array, *args[:2]), REGISTER)
        builder.store(_picked(builder, args[2], args[2], range(REGISTER)), address, align=1)

    return types.void(array, types.int64, _lanes), emit


def _joined(builder: Any, pieces: list[Any]) -> Any:
    if len(pieces) == 1:
        return pieces[0]
    middle = len(pieces) // 2
    low, high = _joined(builder, pieces[:middle]), _joined(builder, pieces[middle:])
    return _picked(builder, low, high, range(2 * low.type.count))


def _within_fours(builder: Any, first: Any, second: Any, order: tuple[int, ...]) -> Any:
    return _picked(builder, first, second, (at + n for at in range(0, LANES, 4) for n in order))


@primitive
def four_columns(_: Any, source: Any, start: Any, stride: Any) -> Typing:
    """Of sixteen rows of float32 that lie a stride apart."""
    result = types.UniTuple(_lanes, 4)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value, start, stride = args
        starts = (builder.add(start, builder.mul(stride, stride.type(row))) for row in range(LANES))
        places = (_address(context, builder, source, value, at) for at in starts)
        rows = [builder.load(_piece_at(builder, place, 4), align=1) for place in places]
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
        address = builder.bitcast(_address(context, builder, array, *args), cgutils.voidptr_t)
        to_read, keep_close, as_data = map(_INT, (0, 3, 1))
        _llvm(builder, "llvm.prefetch.p0", ir.VoidType(), [address, to_read, keep_close, as_data])

    return types.void(array, types.int64), emit
