"""Each cell's moments on a GPU, for a batch of frames in one launch."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fpsframe.gpu.jobs import CardJob, Launch
from fpsframe.gpu.programs import c_type, program
from fpsframe.gpu.uploads import page_lock

from ..images import Shape
from .cpu import Cells

_THREADS = 256
_MOST_FRAMES_AT_ONCE = 65535  # CUDA's limit on a grid's second axis


class GpuMoments:
    def __init__(self, cells: Cells, shape: Shape, calibrations: list[Any], device: Any) -> None:
        """The dark and the flat are used in place if they are on the card, in float32."""
        import cupy

        self._cells, self._shape, self._device = cells, shape, device
        self.levels = np.zeros(2)  # the bias and the threshold, read for each launch
        with device:
            self._known = [cupy.asarray(cells.corners)]
            self._known += (cupy.asarray(image, np.float32) for image in calibrations)

    def job(self, count: int, dtype: Any) -> tuple[CardJob, NDArray[np.float32]]:
        """For batches of so many frames, with an array for their moments: (count, 4, cells)."""
        cells, (rows, columns) = self._cells, self._shape
        moments = np.zeros((count, 4, cells.per_band * len(cells.corners)), np.float32)
        sharers = min(1 << (cells.side - 1).bit_length(), 32)
        grid = -(-moments.shape[2] * sharers // _THREADS), min(max(count, 1), _MOST_FRAMES_AT_ONCE)
        with self._device:
            kernel = program(
                __package__,
                "centroider.cu",
                pixel=c_type(dtype),
                rows=rows,
                columns=columns,
                cells=moments.shape[2],
                side=cells.side,
                per_band=cells.per_band,
                sharers=sharers,
                has_dark=int(cells.dark.size > 0),
                has_flat=int(cells.flat.size > 0),
            ).get_function("measure")
            page_lock(moments)
            launch, like = Launch(kernel, grid, _THREADS), ((count, rows, columns), dtype)
            arguments = (self.levels, np.int32(count), *self._known)
            return CardJob(launch, like, [moments.shape], *arguments), moments
