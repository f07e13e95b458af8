"""`@compiled`: numba with the settings of a real-time loop."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, cast, overload

import numba

from .cache import Cache, QuickCache

type Function = Callable[..., Any]


def _cached[F: Function](function: F, **options: bool) -> F:
    dispatcher = numba.njit(nogil=True, error_model="numpy", **options)(function)
    with suppress(RuntimeError):  # with no source file, it is compiled anew in each process
        dispatcher._cache = (QuickCache if is_ours(function) else Cache)(function)
    return cast(F, dispatcher)


@overload
def compiled[F: Function](function: F) -> F: ...
@overload
def compiled[F: Function](*, checked: bool) -> Callable[[F], F]: ...
def compiled(function: Any = None, *, checked: bool | None = None) -> Any:
    """Compile `function` on first use. It releases the GIL, and divides by zero as NumPy does.

    Outside this package an index that is out of bounds raises, unless `checked` is False.
    """
    if function is None:
        return partial(_compile, checked=checked)
    return _compile(function, checked)


def _compile[F: Function](function: F, checked: bool | None) -> F:
    if checked is None:
        checked = not is_ours(function)
    # `_nrt` is said outright, or a lean caller would pass its own on.
    return _cached(function, _nrt=True, boundscheck=checked)


def lean[F: Function](function: F) -> F:
    """As `compiled`, with no reference counting: it can neither allocate nor return an array."""
    return _cached(function, _nrt=False)


def inlined[F: Function](function: F) -> F:
    """A lean helper for compiled code only, which becomes part of its caller."""
    options = {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(F, numba.njit(error_model="numpy", _nrt=False, **options)(function))


def is_ours(function: Function) -> bool:
    return str(function.__module__).startswith("fpsframe.")


def is_compiled(function: Function) -> bool:
    return bool(numba.extending.is_jitted(function))


def load_now(function: Function, integers: int) -> None:
    """Compile or load a function of plain integers, so that its first call is not the slow one."""
    cast(Any, function).compile((numba.int64,) * integers)


def specialised[F: Function](function: F, *examples: object) -> F:
    """A quicker way in from Python, which trusts every call to have the types of these."""
    return cast(F, cast(Any, function).compile(tuple(map(numba.typeof, examples))))


def by_dtype(function: Callable[..., None]) -> Callable[..., None]:
    """`call(dtype, *arguments)`, `specialised` for arguments whose types follow from that dtype."""
    ways: dict[object, Callable[..., None]] = {}

    def call(dtype: object, *arguments: object) -> None:
        if dtype not in ways:
            ways[dtype] = specialised(function, *arguments)
        ways[dtype](*arguments)

    return call
