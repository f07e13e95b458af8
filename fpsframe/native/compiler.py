"""`@compiled`: numba with the settings of a real-time loop and a cache that cannot go stale.

numba's own cache looks only at the file that defines a function, so it keeps old code when a
callee elsewhere changes, and its numbered files can be mixed up by two processes that compile at
once. Here each file is named after everything that went into it.
"""

import functools
import hashlib
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import caching, serialize

from ..folder import draft_of

Function = TypeVar("Function", bound=Callable[..., Any])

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
    return _cached(function)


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


class _CacheFiles:
    """One function's machine code: a file per signature, valid for one state of the sources."""

    def __init__(self, folder: Path, function: Callable[..., Any]) -> None:
        source = Path(function.__code__.co_filename)
        sources = [_home(source), *(_CORE / name for name in _CORE_WITH_COMPILED_CODE)]
        self._folder = folder
        self._stem = f"{source.stem}.{_digest(function.__module__, function.__qualname__)}"
        self._sources = _digest(*map(_sources_digest, sources))

    def _path(self, key: object) -> Path:
        variant = _digest(key, numba.__version__, sys.version)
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
            for other in self._folder.glob(f"{self._stem}.*.nbc"):
                if self._sources not in other.name:
                    other.unlink()
