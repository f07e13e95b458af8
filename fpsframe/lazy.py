"""Public names that are imported on first use, so that `fps set` never waits for NumPy."""

import importlib
import sys
from collections.abc import Callable, Mapping, Sequence


def lazy_names(package: str, homes: Mapping[str, Sequence[str]]) -> Callable[[str], object]:
    """A module-level `__getattr__` that finds each name in its home module."""

    def find(name: str) -> object:
        for home, names in homes.items():
            if name in names:
                value = getattr(importlib.import_module(home, package), name)
                setattr(sys.modules[package], name, value)
                return value
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return find
