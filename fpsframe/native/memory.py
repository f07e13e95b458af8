"""Raw memory from compiled code: C structures at an address, atomic access and plain copies.

A structure is declared once, with ctypes. Python uses it as it is; compiled code sees the same
fields through `viewer`. An address keeps nothing alive: its owner must outlive the call.
"""

import ctypes
import platform
from collections.abc import Callable
from typing import Any, cast

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import DTypeLike, NDArray

from .compiler import inlined

Typing = tuple[Any, Callable[..., Any]]  # a signature, and the function that emits its code

CACHE_LINE = 64
_PIECE_BYTES = 2**18
_BYTES = ir.IntType(8).as_pointer()


def primitive(typing: Callable[..., Typing | None]) -> Callable[..., Any]:
    """A function that exists only in compiled code, and is emitted there in place."""
    return cast(Callable[..., Any], intrinsic(prefer_literal=True)(typing))


def aligned_zeros(shape: int | tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """Zeros that start on a cache line, with every page already in memory."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    raw = np.empty(size + CACHE_LINE, np.uint8)
    raw.fill(0)
    start = -raw.ctypes.data % CACHE_LINE
    return raw[start : start + size].view(dtype).reshape(shape)


def record_dtype(structure: type[ctypes.Structure]) -> np.dtype[np.void]:
    """The structure's scalar fields, at their offsets."""
    fields = {
        name: (np.dtype(kind), getattr(structure, name).offset)
        for name, kind, *_ in structure._fields_
        if not issubclass(kind, ctypes.Array | ctypes.Structure)
    }
    formats, offsets = zip(*fields.values(), strict=True)
    size = ctypes.sizeof(structure)
    return np.dtype({"names": [*fields], "formats": formats, "offsets": offsets, "itemsize": size})


def viewer[Struct: ctypes.Structure](structure: type[Struct]) -> Callable[..., Struct]:
    """Make `view(address, index=0)`, which gives compiled code that element of a C array."""
    record = numba.from_dtype(record_dtype(structure))
    size = ctypes.sizeof(structure)

    @primitive
    def view(_: Any, address: Any, index: Any = 0) -> Typing:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            element = builder.add(args[0], builder.mul(args[1], args[1].type(size)))
            return builder.inttoptr(element, context.get_value_type(record))

        return record(types.int64, types.int64), emit

    return view


def _field(context: Any, builder: Any, record: Any, value: Any, name: Any) -> Any:
    kind = context.get_data_type(record.typeof(name.literal_value))
    return cgutils.get_record_member(builder, value, record.offset(name.literal_value), kind)


@primitive
def load(_: Any, record: Any, name: Any) -> Typing | None:
    """Read an integer field that another thread or process writes (acquire)."""
    if not isinstance(name, types.StringLiteral):
        return None
    kind = record.typeof(name.literal_value)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = _field(context, builder, record, args[0], name)
        value = builder.load_atomic(pointer, "acquire", kind.bitwidth // 8)
        return context.cast(builder, value, kind, types.int64)

    return types.int64(record, name), emit


@primitive
def store(_: Any, record: Any, name: Any, value: Any) -> Typing | None:
    """Write an integer field after everything written so far (release)."""
    if not isinstance(name, types.StringLiteral):
        return None
    kind = record.typeof(name.literal_value)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = _field(context, builder, record, args[0], name)
        builder.store_atomic(args[2], pointer, "release", kind.bitwidth // 8)

    return types.void(record, name, kind), emit


@primitive
def swap_if(_: Any, record: Any, name: Any, expected: Any, value: Any) -> Typing | None:
    """Set a field only if it holds `expected`, and say whether it did. A full barrier."""
    if not isinstance(name, types.StringLiteral):
        return None
    kind = record.typeof(name.literal_value)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = _field(context, builder, record, args[0], name)
        return builder.extract_value(builder.cmpxchg(pointer, args[2], args[3], "seq_cst"), 1)

    return types.boolean(record, name, kind, kind), emit


@primitive
def fence(_: Any) -> Typing:
    """Keep earlier reads before later accesses, and earlier writes before later writes."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.fence("acq_rel")

    return types.void(), emit


def _call_llvm(builder: Any, name: str) -> None:
    kind = ir.FunctionType(ir.VoidType(), [])
    builder.call(cgutils.get_or_insert_function(builder.module, kind, name), [])


@primitive
def relax(_: Any) -> Typing:
    """One turn of a spin loop. Memory is read afresh after it."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        if platform.machine() == "x86_64":
            _call_llvm(builder, "llvm.x86.sse2.pause")
        builder.fence("acquire")

    return types.void(), emit


@primitive
def copy_bytes(_: Any, target: Any, source: Any, count: Any) -> Typing:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        to, origin = (builder.inttoptr(address, _BYTES) for address in args[:2])
        cgutils.raw_memcpy(builder, to, origin, args[2], 1)

    return types.void(types.int64, types.int64, types.int64), emit


@inlined
def copy_frame(target: int, source: int, count: int) -> None:
    """In pieces: on AMD cores, glibc has a slower way for what is larger than the L2 cache."""
    for at in range(0, count, _PIECE_BYTES):
        copy_bytes(target + at, source + at, min(count - at, _PIECE_BYTES))


@primitive
def copy_past_cache(_: Any, target: Any, source: Any, count: Any) -> Typing:
    """Copy whole, aligned cache lines straight to memory, for a device that is watching them."""
    line = ir.VectorType(ir.IntType(64), CACHE_LINE // 8).as_pointer()

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        to, origin = (builder.inttoptr(address, line) for address in args[:2])
        past_cache = builder.module.add_metadata([ir.IntType(32)(1)])
        with cgutils.for_range(builder, builder.udiv(args[2], args[2].type(CACHE_LINE))) as loop:
            value = builder.load(builder.gep(origin, [loop.index]), align=1)
            written = builder.store(value, builder.gep(to, [loop.index]), align=CACHE_LINE)
            written.set_metadata("nontemporal", past_cache)
        if platform.machine() == "x86_64":
            _call_llvm(builder, "llvm.x86.sse.sfence")

    return types.void(types.int64, types.int64, types.int64), emit


@primitive
def pointer(_: Any, address: Any) -> Typing:
    """An address as `numba.carray` takes it."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], _BYTES)

    return types.voidptr(types.int64), emit


def _c_caller(result: Any) -> Callable[..., Any]:
    """Make `call(address, arguments)`, for a C function of a tuple of integers or addresses."""

    @primitive
    def call(_: Any, function: Any, arguments: Any) -> Typing:
        kind = ir.FunctionType(ir.IntType(result.bitwidth), [ir.IntType(64)] * len(arguments))

        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            values = zip(cgutils.unpack_tuple(builder, args[1]), arguments, strict=True)
            words = [context.cast(builder, value, given, types.int64) for value, given in values]
            return builder.call(builder.inttoptr(args[0], kind.as_pointer()), words)

        return result(types.int64, arguments), emit

    return call


call_c, call_c_for_word = _c_caller(types.int32), _c_caller(types.int64)
