"""A function with its arguments, behind one address that compiled code can call.

This is how one loop, compiled once, runs any module's step, and how a step is swapped between
frames: by storing another address.
"""

import ctypes
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from ..errors import BadInput
from .compiler import compiled, is_compiled
from .memory import Typing, aligned_zeros, call_c, primitive, record_dtype, viewer

FALSE, TRUE, RAISED = range(3)

_PYTHON_CALLBACK = ctypes.CFUNCTYPE(ctypes.c_int32)
_WORD = ir.IntType(64)


class _Call(ctypes.Structure):
    _fields_ = (
        ("function", ctypes.c_int64),
        ("unpacker", ctypes.c_int64),  # 0 for a Python function, which holds its own arguments
        ("arguments", ctypes.c_int64),
        ("returns_flag", ctypes.c_int64),
    )


_call_at = viewer(_Call)


class Bound:
    """`function(*arguments)`, for `invoke(bound.address)`. The function returns None or a bool.

    A compiled function takes arrays, numbers, ctypes structures and tuples of these. What a Python
    function raises is kept in `error`.
    """

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self.error: BaseException | None = None
        self._function = function
        self._arguments = arguments
        self._call = _Call()
        self.address = ctypes.addressof(self._call)
        if is_compiled(function):
            self._bind_compiled()
        else:
            self._callback = _PYTHON_CALLBACK(self._call_python)
            self._call.function = ctypes.cast(self._callback, ctypes.c_void_p).value

    def __call__(self) -> bool:
        outcome = invoke(self.address)
        if self.error is not None:
            raise self.error
        return outcome == TRUE

    def _call_python(self) -> int:
        try:
            result = self._function(*self._arguments)
            if result is not None and not isinstance(result, bool | np.bool_):
                raise self._wrong_result(type(result).__name__)
        except BaseException as error:
            self.error = error
            return RAISED
        return TRUE if result is None or result else FALSE

    def _wrong_result(self, kind: object) -> BadInput:
        name = getattr(self._function, "__name__", "the step")
        return BadInput(
            f"{name} returns {kind}, but must fill its output arrays in place "
            "and return nothing, True or False"
        )

    def _bind_compiled(self) -> None:
        values = tuple(map(_as_record, self._arguments))
        kinds = numba.typeof(values)
        _check_packable(kinds)
        self._call.function, result = _entry_point(self._function, tuple(kinds))
        if types.unliteral(result) not in (
            types.none,
            types.boolean,
            types.optional(types.boolean),
        ):
            raise self._wrong_result(result)
        self._call.returns_flag = result != types.none
        self._call.unpacker, _ = _entry_point(_unpack, (types.int64, types.CPointer(kinds)))
        self._packed = aligned_zeros(_pack(values, 0), np.uint8)
        self._call.arguments = self._packed.ctypes.data
        _pack(values, self._call.arguments)


def _as_record(value: Any) -> Any:
    if isinstance(value, ctypes.Structure):
        return np.frombuffer(memoryview(value).cast("B"), record_dtype(type(value)))[0]
    return value


def _check_packable(kind: Any) -> None:
    if isinstance(kind, types.BaseTuple):
        for member in kind:
            _check_packable(member)
    elif not isinstance(kind, types.Array | types.Number | types.Boolean | types.Record):
        raise BadInput(f"a compiled step takes arrays, numbers and tuples of them, not {kind}")


def _entry_point(function: Any, kinds: tuple[Any, ...]) -> tuple[int, Any]:
    function.compile(kinds)
    result = function.overloads[kinds]
    address = result.library.get_pointer_to_function(result.fndesc.llvm_func_name)
    return address, result.signature.return_type


def _borrowed(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    """The same value with no reference counts: `Bound` keeps the arrays alive."""
    if isinstance(kind, types.BaseTuple):
        members = zip(kind, cgutils.unpack_tuple(builder, value), strict=True)
        return context.make_tuple(builder, kind, [_borrowed(context, builder, *m) for m in members])
    if isinstance(kind, types.Array):
        array = context.make_array(kind)(context, builder, value)
        array.meminfo = array.meminfo.type(None)
        array.parent = array.parent.type(None)
        return array._getvalue()
    return value


@primitive
def _write_arguments(_: Any, values: Any, address: Any) -> Typing:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        packed = _borrowed(context, builder, values, args[0])
        with builder.if_then(cgutils.is_not_null(builder, args[1])):
            builder.store(packed, builder.inttoptr(args[1], packed.type.as_pointer()))
        return _WORD(context.get_abi_sizeof(packed.type))

    return types.int64(values, types.int64), emit


@compiled
def _pack(values: tuple[Any, ...], address: int) -> int:
    """Write the values at `address`, unless it is 0, and give their size."""
    return int(_write_arguments(values, address))


def _call_numba(context: Any, builder: Any, address: Any, kinds: Any, values: Any) -> Any:
    """Call by numba's convention, which carries exceptions. None counts as true."""
    convention = context.call_conv
    # A word has room for either result: a flag in its low byte, or the null that stands for None.
    kind = convention.get_function_type(types.int64, kinds)
    function = builder.inttoptr(address, kind.as_pointer())
    function.args = [ir.Constant(argument, None) for argument in kind.args]
    status, word = convention.call_function(builder, function, types.int64, kinds, values)
    with cgutils.if_unlikely(builder, status.is_error):
        convention.return_status_propagate(builder, status)
    return builder.select(status.is_none, _WORD(TRUE), builder.and_(word, _WORD(1)))


@primitive
def _call_unpacked(_: Any, function: Any, packed: Any) -> Typing:
    kinds = packed.dtype

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = builder.bitcast(args[1], context.get_value_type(kinds).as_pointer())
        values = cgutils.unpack_tuple(builder, builder.load(address))
        return _call_numba(context, builder, args[0], tuple(kinds), values)

    return types.int64(types.int64, packed), emit


@compiled
def _unpack(function: int, packed: Any) -> int:
    return int(_call_unpacked(function, packed))


@primitive
def _call_unpacker(_: Any, unpacker: Any, function: Any, arguments: Any) -> Typing:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        packed = builder.inttoptr(args[2], cgutils.voidptr_t)
        kinds = (types.int64, types.voidptr)
        return _call_numba(context, builder, args[0], kinds, (args[1], packed))

    return types.int64(types.int64, types.int64, types.int64), emit


@compiled
def invoke(address: int) -> int:
    """Call a `Bound`: FALSE if it returned False, RAISED if it is Python and raised, else TRUE."""
    call = _call_at(address)
    if not call.unpacker:
        return int(call_c(call.function, ()))
    flag = _call_unpacker(call.unpacker, call.function, call.arguments)
    return int(flag) if call.returns_flag else TRUE
