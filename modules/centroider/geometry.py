"""What shapes a sensor calls for. CONF and the kernel both check against this."""

import math
from typing import NamedTuple

from ..images import Shape, image_misfit, same_shape_misfit

MAX_CELL_SIDE = 1024
SCALARS = ("threshold", "bias", "minflux", "minarea", "units", "noise")


class Geometry(NamedTuple):
    """A square grid of cells for each source or, if `listed` is not 0, that many anywhere."""

    n_lenslet: int
    n_pixel: int
    n_source: int = 1
    listed: int = 0

    @property
    def per_source(self) -> Shape:
        return (self.listed,) if self.listed else (self.n_lenslet, self.n_lenslet)

    @property
    def cells(self) -> int:
        """Of one source."""
        return math.prod(self.per_source)

    @property
    def flux_shape(self) -> Shape:
        return self.per_source if self.listed else (self.n_source, *self.per_source)

    @property
    def slope_shape(self) -> Shape:
        return (2 * self.n_source, *self.per_source)

    @property
    def frame_shape(self) -> Shape:
        side = self.n_lenslet * self.n_pixel
        return self.n_source * side, side

    def frame_misfit(self, shape: Shape) -> str | None:
        if self.listed:
            return image_misfit(shape)
        grid = f"{self.n_source} x {self.n_lenslet}² lenslets of {self.n_pixel}² pixels"
        return same_shape_misfit(shape, self.frame_shape, f"that of {grid}")

    def misfits(self, shapes: dict[str, Shape]) -> dict[str, str | None]:
        """For any of "frame", "dark", "flat", "mask", "reference", "filter" and "centres"."""
        frame = shapes.get("frame") or (() if self.listed else self.frame_shape)
        allowed: dict[str, list[Shape]] = {
            "dark": [frame],
            "flat": [frame],
            "mask": [self.per_source, self.flux_shape],
            "reference": [(2, *self.per_source), self.slope_shape],
            "filter": [(2 * self.cells, 2 * self.cells)],
            "centres": [(self.listed, 2)],
        }
        found = {"frame": self.frame_misfit(frame) if "frame" in shapes else None}
        for name, options in allowed.items():
            if name in shapes and options != [()] and shapes[name] not in options:
                wanted = " or ".join(map(str, dict.fromkeys(options)))
                found[name] = f"shape {shapes[name]} should be {wanted}"
        if self.listed and self.n_source > 1:
            found["centres"] = "a list of centres is for one source: list all the spots in it"
        return found


def pupil_misfit(shape: Shape, n_lenslet: int) -> str | None:
    if len(shape) == 2 and shape[0] == shape[1] and shape[0] % n_lenslet == 0:
        return None
    return f"shape {shape} is not a square of {n_lenslet} lenslets a side"
