"""What shapes a modes cube calls for. CONF and the kernel both check against this."""

import math
from typing import NamedTuple

Shape = tuple[int, ...]
EXTRACT, EXPAND = 0, 1
PRECISIONS = ("float32", "float16")
GPU_PATHS = ("auto", "graph", "resident")


class Geometry(NamedTuple):
    modes: Shape  # (N, y, x) or (N, pixels)
    axmode: int

    @property
    def planes(self) -> int:
        return self.modes[0]

    @property
    def pixels(self) -> int:
        return math.prod(self.modes[1:])

    @property
    def inputs(self) -> int:
        return self.planes if self.axmode == EXPAND else self.pixels

    @property
    def outputs(self) -> int:
        return self.pixels if self.axmode == EXPAND else self.planes

    def output_shape(self, refout: Shape | None) -> Shape:
        return refout or (self.modes[1:] if self.axmode == EXPAND else (1, self.planes))

    def masks_outputs(self, mask: Shape) -> bool:
        """In expand mode a mask may cover a plane's pixels, or the inputs."""
        if self.axmode == EXTRACT or math.prod(mask) != self.pixels:
            return False
        return self.pixels != self.planes or (len(mask) == 2 and mask == self.modes[1:])

    def misfits(self, shapes: dict[str, Shape]) -> dict[str, str]:
        """What is wrong with the modes, or else with "input", "refin", "refout" and "mask"."""
        if len(self.modes) not in (2, 3) or 0 in self.modes:
            return {"modes": f"shape {self.modes} is neither (N, y, x) nor (N, pixels)"}
        checks = {
            "input": self.input_misfit,
            "refin": self.input_misfit,
            "refout": self._output_misfit,
            "mask": self._mask_misfit,
        }
        found = {name: check(shapes[name]) for name, check in checks.items() if name in shapes}
        return {name: reason for name, reason in found.items() if reason}

    def input_misfit(self, shape: Shape) -> str | None:
        if self.axmode == EXPAND:
            return self._count_misfit(shape, self.planes, "one per plane")
        return self._plane_misfit(shape)

    def _output_misfit(self, shape: Shape) -> str | None:
        if self.axmode == EXPAND:
            return self._plane_misfit(shape)
        return self._count_misfit(shape, self.planes, "one per plane")

    def _mask_misfit(self, shape: Shape) -> str | None:
        if self.axmode == EXPAND and math.prod(shape) == self.planes:
            return None
        return self._plane_misfit(shape)

    def _count_misfit(self, shape: Shape, wanted: int, meaning: str) -> str | None:
        if math.prod(shape) == wanted:
            return None
        return (
            f"shape {shape} has {math.prod(shape)} values, "
            f"but modes of shape {self.modes} call for {wanted}, {meaning}"
        )

    def _plane_misfit(self, shape: Shape) -> str | None:
        plane = self.modes[1:]
        # The count alone would let a transposed image through, and give a wrong result.
        if shape != plane and shape == plane[::-1] and 1 not in shape:
            return f"shape {shape} is the transpose of a plane of the modes, {plane}"
        return self._count_misfit(shape, self.pixels, "one per pixel")
