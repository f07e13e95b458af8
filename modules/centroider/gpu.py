"""Each cell's moments on a GPU, for a batch of frames in one launch."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fpsframe.gpu.arrays import on_card
from fpsframe.gpu.devices import open_gpu
from fpsframe.gpu.programs import c_type, program

from .cpu import Cells

_THREADS = 256
_MOST_FRAMES_AT_ONCE = 65535  # CUDA's limit on a grid's second axis


class GpuMoments:
    def __init__(self, cells: Cells, number: int) -> None:
        self._device = open_gpu(number)
        import cupy

        self._cells, self._count = cells, cells.per_band * len(cells.corners)
        self._sharers = min(1 << (cells.side - 1).bit_length(), 32)
        self._kernel = functools.cache(self._compile)
        with self._device:
            self._corners, self._dark, self._flat = map(cupy.asarray, cells[2:5])

    def _compile(self, dtype: np.dtype[Any]) -> Any:
        cells = self._cells
        return program(
            __package__,
            "centroider.cu",
            pixel=c_type(dtype),
            side=cells.side,
            per_band=cells.per_band,
            sharers=self._sharers,
            has_dark=int(cells.dark.size > 0),
            has_flat=int(cells.flat.size > 0),
        ).get_function("measure")

    def upload(self, frames: Any) -> Any:
        with self._device:
            return on_card(frames, "the frame")

    def refresh_calibrations(self) -> None:
        with self._device:
            for copy, original in ((self._dark, self._cells.dark), (self._flat, self._cells.flat)):
                if original.size:
                    copy.set(original)

    def measure(self, frames: Any, bias: float, threshold: float) -> NDArray[np.float32]:
        """(frames, 4, cells), on the host."""
        import cupy

        blocks, sizes = (
            -(-self._count * self._sharers // _THREADS),
            (frames[0].size, frames.shape[2]),
        )
        known = (
            *map(np.int32, sizes),
            self._corners,
            np.int32(self._count),
            self._dark,
            self._flat,
        )
        with self._device:
            moments = cupy.empty((len(frames), 4, self._count), np.float32)
            for start in range(0, len(frames), _MOST_FRAMES_AT_ONCE):
                part = frames[start : start + _MOST_FRAMES_AT_ONCE]
                arguments = (part, *known, np.float32(bias), np.float32(threshold), moments[start:])
                self._kernel(frames.dtype)((blocks, len(part)), (_THREADS,), arguments)
            return np.asarray(moments.get())
