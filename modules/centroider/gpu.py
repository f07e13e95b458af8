"""Each cell's moments on a GPU, for a batch of frames in one launch."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fpsframe.gpu.jobs import CardJob
from fpsframe.gpu.launches import Launch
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
        self._count = cells.per_band * len(cells.corners)
        self.levels = np.zeros(2)  # the bias and the threshold, read for each launch
        with device:
            self._known = [cupy.asarray(cells.corners)]
            self._known += (cupy.asarray(image, np.float32) for image in calibrations)

    def launches(self, count: int, dtype: Any) -> tuple[Launch, Launch]:
        """Of `measure` for batches of so many frames, and of `finish` for one frame."""
        cells, (rows, columns) = self._cells, self._shape
        sharers = min(1 << (cells.side - 1).bit_length(), 32)
        kernels = program(
            __package__,
            "centroider.cu",
            pixel=c_type(dtype),
            rows=rows,
            columns=columns,
            cells=self._count,
            side=cells.side,
            per_band=cells.per_band,
            sharers=sharers,
            has_dark=int(cells.dark.size > 0),
            has_flat=int(cells.flat.size > 0),
        )
        grid = -(-self._count * sharers // _THREADS), min(max(count, 1), _MOST_FRAMES_AT_ONCE)
        return (
            Launch(kernels.get_function("measure"), grid, _THREADS),
            Launch(kernels.get_function("finish"), (-(-self._count // _THREADS), 1), _THREADS),
        )

    def arguments(self, count: int) -> tuple[Any, ...]:
        """What `measure` takes after the frames and their moments."""
        return self.levels, np.int32(count), *self._known

    def host_moments(self, count: int) -> NDArray[np.float32]:
        page_lock(moments := np.zeros((count, 4, self._count), np.float32))
        return moments

    def job(self, count: int, dtype: Any) -> tuple[CardJob, NDArray[np.float32]]:
        """For batches of so many frames, with an array for their moments: (count, 4, cells)."""
        with self._device:
            moments, like = self.host_moments(count), ((count, *self._shape), dtype)
            measure, _ = self.launches(count, dtype)
            return CardJob(measure, like, [moments.shape], *self.arguments(count)), moments
