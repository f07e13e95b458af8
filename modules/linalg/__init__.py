"""The `pinv`, `pca` and `coeff2map` modules, and the kernels `pinv` and `pca` for plain arrays."""

from typing import TYPE_CHECKING

from fpsframe.lazy import lazy_names

if TYPE_CHECKING:
    from .components import pca
    from .inverse import pinv

__all__ = ["pca", "pinv"]
__getattr__ = lazy_names(__name__, {".components": ["pca"], ".inverse": ["pinv"]})
