"""Finding modules: by their name in the `fpsframe.modules` entry points, or as a `.py` file."""

import importlib
import os
import sys
import types
import zlib
from pathlib import Path
from typing import NamedTuple

from ..errors import BadInput, NotFound, describe, did_you_mean
from .module import Module

GROUP = "fpsframe.modules"
MAX_SOURCE_BYTES = 8 * 2**20

_loaded_files: dict[str, tuple[bytes, Module]] = {}


class Source(NamedTuple):
    name: str  # as registered, or the file's path
    target: str  # "package.module:attribute", or the file's path


def is_file(name: str) -> bool:
    return name.endswith(".py")


def registered() -> dict[str, str]:
    from importlib.metadata import entry_points

    points = sorted(entry_points(group=GROUP), key=lambda point: point.name)
    return {point.name: point.value for point in points}


def module_names() -> list[str]:
    return list(registered())


def find_module(module: str | os.PathLike[str]) -> Module:
    """The module with a registered name, or in a `.py` file."""
    return load(locate(module).target)


def locate(module: str | os.PathLike[str]) -> Source:
    name = os.fspath(module)
    if is_file(name):
        path = os.path.abspath(os.path.expanduser(name))
        return Source(path, path)
    known = registered()
    if name not in known:
        raise NotFound(
            f"no module {name!r}{did_you_mean(name, known)}: "
            f"give a .py file, or one of {', '.join(known)}"
        )
    return Source(name, known[name])


def load(target: str) -> Module:
    """Import a module's code. A file is read again when it has changed."""
    if is_file(target) and not os.path.isfile(target):
        raise NotFound(f"no module file {target}")
    try:
        module = _load_file(target) if is_file(target) else _load_installed(target)
    except Exception as error:
        raise BadInput(f"cannot load {target}", [describe(error, target)]) from error
    if not isinstance(module, Module) or module.run_function is None:
        raise BadInput(f"{target} must be a Module with a function marked @module.run")
    return module


def _load_installed(target: str) -> object:
    home, _, name = target.partition(":")
    return getattr(importlib.import_module(home), name)


def _load_file(path: str) -> Module:
    if os.path.getsize(path) > MAX_SOURCE_BYTES:
        raise BadInput(f"it is over the limit of {MAX_SOURCE_BYTES:,} bytes")
    source = Path(path).read_bytes()
    if path not in _loaded_files or _loaded_files[path][0] != source:
        # The same name in every process, since numba's cache refers to it.
        code = types.ModuleType(f"fpsframe_file_{zlib.crc32(os.fsencode(path)):08x}")
        code.__file__ = path
        sys.modules[code.__name__] = code
        if os.path.dirname(path) not in sys.path:
            sys.path.append(os.path.dirname(path))  # for its own helpers
        exec(compile(source, path, "exec"), vars(code))
        modules = {value for value in vars(code).values() if isinstance(value, Module)}
        if len(modules) != 1:
            raise BadInput(f"it must define one fpsframe.Module, and has {len(modules)}")
        _loaded_files[path] = source, modules.pop()
    return _loaded_files[path][1]
