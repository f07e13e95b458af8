"""A compiled job as a built-in function of one array, as quick to call as a NumPy method.

Checking an array, making the results and handing each to numba takes Python over a microsecond,
which is longer than a small frame's work. Here compiled code does those through the C API,
and fills again the results that nobody holds any longer.
"""

import ctypes
from collections.abc import Callable, Sequence
from ctypes import c_int32, c_int64, c_void_p, py_object
from importlib import import_module
from typing import Any

import numba
import numpy as np
from numba import types
from numpy.typing import NDArray

from .bound import Bound, invoke
from .compiler import compiled
from .memory import call_c_for_word, pointer, viewer

_METH_O = 8
_C_CONTIGUOUS, _OWNS_DATA, _WRITEABLE = 0x1, 0x4, 0x400
_AS_MADE = _OWNS_DATA | _WRITEABLE
_C_ORDER = 0
# Where every extension finds NumPy's table of functions, and one's fixed place in it.
_NUMPY_API, _NEW_LIKE_ARRAY = "numpy._core._multiarray_umath", 277


class _Object(ctypes.Structure):
    """The head of an ndarray; its `type` is that of any object."""

    _fields_ = (
        ("references", c_int32),
        ("_counts", ctypes.c_byte * (object.__basicsize__ - 12)),
        ("type", c_int64),
        ("data", c_int64),
        ("ndim", c_int32),
        *((name, c_int64) for name in ("shape", "strides", "base", "dtype")),
        ("flags", c_int32),
        ("weak_references", c_int64),
    )


class _Method(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", c_void_p),
        ("flags", c_int32),
        ("doc", ctypes.c_char_p),
    )


class _Plan(ctypes.Structure):
    _fields_ = tuple(
        (name, c_int64)
        for name in (
            *("job", "places", "like", "count", "models", "result_type", "none", "new_like"),
            *("recent", "turn"),
        )
    )


_object_at, _plan_at = viewer(_Object), viewer(_Plan)
_word = types.int64
_as_integer = types.ExternalFunction("PyLong_AsVoidPtr", _word(_word))
_hold = types.ExternalFunction("Py_IncRef", types.void(_word))
_drop = types.ExternalFunction("Py_DecRef", types.void(_word))
_allocate = types.ExternalFunction("PyType_GenericAlloc", _word(_word, _word))
_set_item = types.ExternalFunction("PyTuple_SetItem", types.int32(_word, _word, _word))
_get_recent = types.ExternalFunction("PyList_GetItem", _word(_word, _word))
_set_recent = types.ExternalFunction("PyList_SetItem", types.int32(_word, _word, _word))
_release_gil = types.ExternalFunction("PyEval_SaveThread", _word())
_take_gil = types.ExternalFunction("PyEval_RestoreThread", types.void(_word))
_new_builtin = ctypes.PYFUNCTYPE(py_object, c_void_p, py_object, py_object)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.POINTER(c_int64), py_object, c_void_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def no_shortcut(_: object) -> None:
    return None


def shortcut(
    function: Callable[..., None],
    arguments: tuple[Any, ...],
    like: NDArray[Any],
    results: Sequence[NDArray[Any]],
    result_type: type[tuple[Any, ...]] | None = None,
) -> Callable[[Any], Any]:
    """Make `call(array)`, which gives None unless the array is contiguous and just like `like`.

    Otherwise it makes arrays like `results`, runs `function(*arguments, addresses)` with the
    array's address and then theirs, and gives the one result, or all in a `result_type`. The
    function must not raise.
    """
    like, *results = (_model_of(array) for array in (like, *results))
    places, models = np.zeros(1 + len(results), np.int64), np.array([id(one) for one in results])
    job = Bound(function, *arguments, places)
    plan = _Plan(job.address, places.ctypes.data, id(like), len(results), models.ctypes.data)
    plan.result_type, plan.none = id(result_type) if result_type else 0, id(None)
    plan.new_like = _capsule_pointer(import_module(_NUMPY_API)._ARRAY_API, None)[_NEW_LIKE_ARRAY]
    recent = [None] * (2 * len(results))  # two calls', since a caller holds one while it asks again
    plan.recent = id(recent)
    method = _Method(b"shortcut", _c_address(_call), _METH_O)
    # A built-in keeps its `__module__` alive, and with it all that the plan points to.
    owned = (method, plan, job, like, results, models, result_type, recent)
    call: Callable[[Any], Any] = _new_builtin(ctypes.byref(method), ctypes.addressof(plan), owned)
    return call


def _model_of(array: NDArray[Any]) -> NDArray[Any]:
    """The shape and the dtype, with no memory behind them."""
    return np.broadcast_to(np.empty((), array.dtype), array.shape)


def _c_address(function: Any) -> int:
    function.compile((_word, _word))
    result = function.overloads[_word, _word]
    return int(result.library.get_pointer_to_function(result.fndesc.llvm_cfunc_wrapper_name))


@compiled
def _words(address: int, count: int) -> Any:
    return numba.carray(pointer(address), count, np.int64)


@compiled
def _fits(array: _Object, like: _Object) -> bool:
    if array.type != like.type or array.dtype != like.dtype or array.ndim != like.ndim:
        return False
    for axis, length in enumerate(_words(like.shape, like.ndim)):
        if _words(array.shape, like.ndim)[axis] != length:
            return False
    return bool(array.flags & _C_CONTIGUOUS)


@compiled
def _array_like(plan: _Plan, model: int, slot: int) -> int:
    """A recent result if the caller has let go of it and changed only values; or a new one."""
    array = _get_recent(plan.recent, slot)
    old = _object_at(array)
    is_free = old.references == 1 and _fits(old, _object_at(model)) and not old.weak_references
    if not (is_free and old.flags & _AS_MADE == _AS_MADE):
        array = call_c_for_word(plan.new_like, (model, _C_ORDER, 0, 0))
        if not array:
            return 0
        _set_recent(plan.recent, slot, array)
    _hold(array)
    return int(array)


@compiled
def _call(plan_number: int, argument: int) -> int:
    """A `PyCFunction`. It gives 0, with Python's error set, if memory runs out."""
    plan = _plan_at(_as_integer(plan_number))
    if not _fits(_object_at(argument), _object_at(plan.like)):
        _hold(plan.none)
        return int(plan.none)
    result = _allocate(plan.result_type, plan.count) if plan.result_type else 0
    if plan.result_type and not result:
        return 0
    places = _words(plan.places, 1 + plan.count)
    places[0] = _object_at(argument).data
    plan.turn = plan.count - plan.turn
    for index, model in enumerate(_words(plan.models, plan.count)):
        made = _array_like(plan, model, plan.turn + index)
        if not made:
            _drop(result)
            return 0
        places[1 + index] = _object_at(made).data
        if plan.result_type:
            _set_item(result, index, made)
        else:
            result = made
    thread = _release_gil()
    invoke(plan.job)
    _take_gil(thread)
    return int(result)
