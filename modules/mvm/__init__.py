"""The matrix-vector loop, and `MVM`, its kernel for use on plain arrays."""

from typing import TYPE_CHECKING

from fpsframe.lazy import lazy_names

if TYPE_CHECKING:
    from .kernel import MVM

__all__ = ["MVM"]
__getattr__ = lazy_names(__name__, {".kernel": __all__})
