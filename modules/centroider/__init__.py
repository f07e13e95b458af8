"""Shack-Hartmann slopes by centre of gravity, with the tools that set a sensor up."""

from typing import TYPE_CHECKING

from fpsframe.lazy import lazy_names

if TYPE_CHECKING:
    from .fried import fried_masks
    from .grid import shgrid
    from .kernel import Centroider

__all__ = ["Centroider", "fried_masks", "shgrid"]
__getattr__ = lazy_names(
    __name__, {".kernel": ["Centroider"], ".grid": ["shgrid"], ".fried": ["fried_masks"]}
)
