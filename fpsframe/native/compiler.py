"""`@compiled`: numba with the settings of a real-time loop and a cache that cannot go stale.

numba's own cache looks only at the file that defines a function, so it keeps old code when a
callee elsewhere or a global array changes, and two processes that compile at once can mix up its
numbered files. Here each file is named after everything that went into it.
"""

import functools
import hashlib
import os
import pickle
import sys
import types
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import caching, serialize

from ..folder import draft_of

Function = TypeVar("Function", bound=Callable[..., Any])

_MOST_VARIANTS = 64
_CORE = Path(__file__).parents[1]
_CORE_WITH_COMPILED_CODE = ("native", "streams", "processinfo", "loop")


def _cached(function: Function, **options: bool) -> Function:
    dispatcher = numba.njit(nogil=True, error_model="numpy", **options)(function)
    # With no source file or no writable folder, it is compiled anew in each process.
    with suppress(RuntimeError):
        cache = caching.FunctionCache(function)
        cache._cache_file = _CacheFiles(Path(cache.cache_path), function)
        dispatcher._cache = cache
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


def _digest(*parts: object) -> str:
    return hashlib.blake2b(repr(parts).encode(), digest_size=10).hexdigest()


@functools.cache
def _sources_digest(folder: Path) -> str:
    """Of the folder's Python files, and of the packages below it if it is a package itself."""
    sources = folder.rglob("*.py") if (folder / "__init__.py").exists() else folder.glob("*.py")
    found = [(path.name, path.stat()) for path in sorted(sources) if path.is_file()]
    return _digest([(name, status.st_size, status.st_mtime_ns) for name, status in found])


def _home(source: Path) -> Path:
    """The outermost package around a file, short of the core; else the file's folder."""
    home = source.parent
    while home.parent != _CORE and (home.parent / "__init__.py").exists():
        home = home.parent
    return home


def _frozen(value: Any, visited: set[int]) -> object:
    """What numba builds into a function's code: its constants, globals and compiled callees."""
    if is_compiled(value):
        value = value.py_func
        if id(value) in visited:
            return value.__qualname__
    elif not isinstance(value, types.FunctionType) or visited:
        return _frozen_data(value)
    visited.add(id(value))
    codes = [value.__code__]
    for code in codes:
        codes += [inner for inner in code.co_consts if isinstance(inner, types.CodeType)]
    names = sorted({name for code in codes for name in code.co_names})
    used = [value.__globals__.get(name) for name in names]
    modules = [vars(found) for found in used if isinstance(found, types.ModuleType)]
    used += [module.get(name) for module in modules for name in names]
    own = [(code.co_code, _frozen_data(code.co_consts)) for code in codes]
    return own, [_frozen(found, visited) for found in used if found is not None]


def _frozen_data(value: object) -> object:
    if isinstance(value, np.ndarray):
        return value.dtype.str, value.shape, hashlib.blake2b(value.tobytes()).digest()
    if isinstance(value, tuple):
        return [_frozen_data(item) for item in value]
    return value if isinstance(value, int | float | complex | str | bytes | np.generic) else None


class _CacheFiles:
    """One function's machine code: a file per signature, valid for one state of the sources."""

    def __init__(self, folder: Path, function: Callable[..., Any]) -> None:
        source = Path(function.__code__.co_filename)
        sources = [_home(source), *(_CORE / name for name in _CORE_WITH_COMPILED_CODE)]
        self._folder, self._function = folder, function
        self._stem = f"{source.stem}.{_digest(function.__module__, function.__qualname__)}"
        self._sources = _digest(*map(_sources_digest, sources))

    def _path(self, key: object) -> Path:
        variant = _digest(key, numba.__version__, sys.version, _frozen(self._function, set()))
        return self._folder / f"{self._stem}.{self._sources}.{variant}.nbc"

    def load(self, key: object) -> Any:
        with suppress(OSError, EOFError, pickle.UnpicklingError):
            return pickle.loads(self._path(key).read_bytes())
        return None

    def save(self, key: object, data: object) -> None:
        # A full or read-only disk costs a compilation next time, not this run.
        with suppress(OSError), draft_of(self._path(key)) as draft:
            draft.write_bytes(serialize.dumps(data))
            draft.replace(self._path(key))
            newest_first = sorted(self._folder.glob(f"{self._stem}.*.nbc"), key=os.path.getmtime)[
                ::-1
            ]
            for age, other in enumerate(newest_first):
                if self._sources not in other.name or age >= _MOST_VARIANTS:
                    other.unlink()
