"""`@compiled`: numba with the settings of a real-time loop."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba

from .cache import Cache

Function = TypeVar("Function", bound=Callable[..., Any])


def _cached(function: Function, **options: bool) -> Function:
    dispatcher = numba.njit(nogil=True, error_model="numpy", **options)(function)
    with suppress(RuntimeError):  # with no source file, it is compiled anew in each process
        dispatcher._cache = Cache(function)
    return cast(Function, dispatcher)


def compiled(function: Function) -> Function:
    """Compile `function` on first use. It releases the GIL, and divides by zero as NumPy does."""
    return _cached(function, _nrt=True)  # said outright, or a lean caller would pass its own on


def lean(function: Function) -> Function:
    """As `compiled`, with no reference counting: it can neither allocate nor return an array."""
    return _cached(function, _nrt=False)


def inlined(function: Function) -> Function:
    """A lean helper for compiled code only, which becomes part of its caller."""
    options = {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(Function, numba.njit(error_model="numpy", _nrt=False, **options)(function))


def is_compiled(function: Callable[..., Any]) -> bool:
    return bool(numba.extending.is_jitted(function))


def load_now(function: Callable[..., Any], integers: int) -> None:
    """Compile or load a function of plain integers, so that its first call is not the slow one."""
    cast(Any, function).compile((numba.int64,) * integers)


def specialised(function: Function, *examples: object) -> Function:
    """A quicker way in from Python, which trusts every call to have the types of these."""
    return cast(Function, cast(Any, function).compile(tuple(map(numba.typeof, examples))))
