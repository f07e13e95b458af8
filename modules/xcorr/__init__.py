"""FFT cross-correlation against a reference, and `XCorr`, its kernel for use on plain arrays."""

from typing import TYPE_CHECKING

from fpsframe.lazy import lazy_names

if TYPE_CHECKING:
    from .kernel import XCorr

__all__ = ["XCorr"]
__getattr__ = lazy_names(__name__, {".kernel": __all__})
