"""A cache of compiled code that cannot go stale, and whose troubles never stop a start.

numba's own looks only at the file that defines a function, so it keeps old code when a callee
elsewhere or a global array changes, and two processes that compile at once can mix up its numbered
files. Here each file is named after everything that went into it.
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
from typing import Any

import numba
import numpy as np
from numba.core import caching, serialize
from numba.core.runtime import rtsys

from ..drafts import draft_of

_MOST_VARIANTS = 64
_TOOLS = (numba.__version__, sys.version, numba.config.BOUNDSCHECK)
_CORE = Path(__file__).parents[1]
_CORE_WITH_COMPILED_CODE = ("native", "streams", "processinfo", "loop")


def _digest(*parts: object) -> str:
    return hashlib.blake2b(repr(parts).encode(), digest_size=10).hexdigest()


@functools.cache
def _sources_digest(folder: Path) -> str:
    """Of the folder's Python files, and of the packages below it if it is a package itself."""
    sources = folder.rglob("*.py") if (folder / "__init__.py").exists() else folder.glob("*.py")
    digest = hashlib.sha256()  # of the text, since some installers give all files one date
    for path in sorted(sources):
        with suppress(OSError):
            digest.update(path.read_bytes())
    return digest.hexdigest()


def _home(source: Path) -> Path:
    """The outermost package around a file, short of the core; else the file's folder."""
    home = source.parent
    while home.parent != _CORE and (home.parent / "__init__.py").exists():
        home = home.parent
    return home


def _frozen(value: Any, visited: set[int]) -> object:
    """What numba builds into a function's code: its constants, globals and compiled callees."""
    if numba.extending.is_jitted(value):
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
        self._source = source = Path(function.__code__.co_filename)
        sources = [_home(source), *(_CORE / name for name in _CORE_WITH_COMPILED_CODE)]
        self._folder, self._function = folder, function
        self._stem = f"{source.stem}.{_digest(function.__module__, function.__qualname__)}"
        self._sources = _digest(*map(_sources_digest, sources))

    def _path(self, key: object) -> Path:
        variant = _digest(key, _TOOLS, _frozen(self._function, set()))
        return self._folder / f"{self._stem}.{self._sources}.{variant}.nbc"

    def load(self, key: object) -> Any:
        path = self._path(key)
        # A read-only installation may come with what its owner has compiled.
        for place in (path, self._source.with_name("__pycache__") / path.name):
            with suppress(OSError, EOFError, pickle.UnpicklingError), open(place, "rb") as file:
                # In a folder such as /tmp, anyone could have put it there.
                if os.fstat(file.fileno()).st_uid in (0, os.geteuid(), self._source.stat().st_uid):
                    return pickle.load(file)
        return None

    def save(self, key: object, data: object) -> None:
        with draft_of(self._path(key)) as draft:
            draft.write_bytes(serialize.dumps(data))
            draft.replace(self._path(key))
        oldest_first = sorted(self._folder.glob(f"{self._stem}.*.nbc"), key=os.path.getmtime)
        for age, other in enumerate(reversed(oldest_first)):
            if self._sources not in other.name or age >= _MOST_VARIANTS:
                other.unlink()


class _ReadOnly:
    """numba's locator of last resort, for when no folder can be written."""

    def __init__(self, source: str) -> None:
        self._folder = Path(source).with_name("__pycache__")

    @classmethod
    def from_function(cls, _: object, source: str) -> "_ReadOnly | None":
        return cls(source) if os.path.exists(source) else None

    def get_cache_path(self) -> Path:
        return self._folder

    def _nothing(self) -> str:
        return ""

    get_source_stamp = get_disambiguator = ensure_cache_path = _nothing


class _Placement(caching.CompileResultCacheImpl):  # type: ignore[misc]
    _locator_classes = (*caching.CompileResultCacheImpl._locator_classes, _ReadOnly)


class Cache(caching.FunctionCache):  # type: ignore[misc]
    _impl_class = _Placement

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = _CacheFiles(Path(self.cache_path), function)

    def save_overload(self, signature: object, result: object) -> None:
        # A full or read-only disk costs a compilation next time, not this run.
        with suppress(OSError):
            super().save_overload(signature, result)


class QuickCache(Cache):
    """For code that hashes no text, and so needs only numba's runtime in order to be loaded.

    numba would first import all that it can compile, which is a quarter of a warm start.
    """

    def load_overload(self, signature: object, context: object) -> Any:
        rtsys.initialize(context)
        return self._load_overload(signature, context)
