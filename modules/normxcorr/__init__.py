"""Digital image correlation at control points: the module, and its kernels for plain arrays."""

from typing import TYPE_CHECKING

from fpsframe.lazy import lazy_names

if TYPE_CHECKING:
    from .full_map import normxcorr2
    from .kernel import NormXCorr, grid_points

__all__ = ["NormXCorr", "grid_points", "normxcorr2"]
__getattr__ = lazy_names(
    __name__, {".kernel": ["NormXCorr", "grid_points"], ".full_map": ["normxcorr2"]}
)
