"""`@compiled`: numba with the settings of a real-time loop."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar, cast, overload

import numba

from .cache import Cache, QuickCache

Function = TypeVar("Function", bound=Callable[..., Any])


def _cached(function: Function, **options: bool) -> Function:
    dispatcher = numba.njit(nogil=True, error_model="numpy", **options)(function)
    with suppress(RuntimeError):  # with no source file, it is compiled anew in each process
        dispatcher._cache = (QuickCache if is_ours(function) else Cache)(function)
    return cast(Function, dispatcher)


@overload
def compiled(function: Function) -> Function: ...
@overload
def compiled(*, checked: bool) -> Callable[[Function], Function]: ...
def compiled(function: Any = None, *, checked: bool | None = None) -> Any:
    """Compile `function` on first use. It releases the GIL, and divides by zero as NumPy does.

    Outside this package an index that is out of bounds raises, unless `checked` is False.
    """
    if function is None:
        return partial(_compile, checked=checked)
    return _compile(function, checked)


def _compile(function: Function, checked: bool | None) -> Function:
    if checked is None:
        checked = not is_ours(function)
    # `_nrt` is said outright, or a lean caller would pass its own on.
    return _cached(function, _nrt=True, boundscheck=checked)


def lean(function: Function) -> Function:
    """As `compiled`, with no reference counting: it can neither allocate nor return an array."""
    return _cached(function, _nrt=False)


def inlined(function: Function) -> Function:
    """A lean helper for compiled code only, which becomes part of its caller."""
    options = {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(Function, numba.njit(error_model="numpy", _nrt=False, **options)(function))


def is_ours(function: Callable[..., Any]) -> bool:
    return str(function.__module__).startswith("fpsframe.")


def is_compiled(function: Callable[..., Any]) -> bool:
    return bool(numba.extending.is_jitted(function))


def load_now(function: Callable[..., Any], integers: int) -> None:
    """Compile or load a function of plain integers, so that its first call is not the slow one."""
    cast(Any, function).compile((numba.int64,) * integers)


def specialised(function: Function, *examples: object) -> Function:
    """A quicker way in from Python, which trusts every call to have the types of these."""
    return cast(Function, cast(Any, function).compile(tuple(map(numba.typeof, examples))))
