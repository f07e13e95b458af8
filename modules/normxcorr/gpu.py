"""normxcorr on a GPU: all the points in one launch."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fpsframe.gpu.arrays import on_card
from fpsframe.gpu.devices import open_gpu
from fpsframe.native.lanes import LANES

from ..correlation.cuda import correlation_program
from . import refine, spline
from .base import Base
from .cpu import PEAK_FITS, Search
from .geometry import GRADIENT

_TILE = 8  # as in normxcorr.cu, whose last tile reads so many rows past the window
_STATIC_SHARED_BYTES = 1024
_BLOCKS_PER_MULTIPROCESSOR_IF_SPILLING = 2


class GpuNormXCorr:
    def __init__(self, base: Base, search: Search, number: int) -> None:
        self._device = open_gpu(number)
        import cupy

        self._base, self._search = base, search
        c, card = base.corrsize, self._device.attributes
        side, window, patch = 2 * c + 1, 4 * c + 1, spline.patch_side(c)
        self._floats = max(
            side**2 + (side + 2) ** 2 + (window + _TILE) * window, patch * (patch + 1)
        )
        self._spills = (
            4 * self._floats + _STATIC_SHARED_BYTES > card["MaxSharedMemoryPerBlockOptin"]
        )
        self._threads = min(max(-(-side * -(-side // _TILE) // 32) * 32, 64), 512)
        self._blocks = len(base.centres)
        if self._spills:
            at_once = _BLOCKS_PER_MULTIPROCESSOR_IF_SPILLING * card["MultiProcessorCount"]
            self._blocks = min(self._blocks, at_once)
        self._kernel = functools.cache(self._compile)
        with self._device:
            known = (base.image, base.gradients, base.centres, base.remainders, base.statuses)
            self._known = [cupy.asarray(array) for array in (*known, base.inverse_norms, base.fits)]
            self._offsets = cupy.asarray(search.offsets)
            self._spill = cupy.empty(self._spills * self._blocks * self._floats, np.float32)
            self._out = cupy.empty((len(base.centres), 4), np.float32)

    def _compile(self, dtype: np.dtype[Any]) -> Any:
        base, search = self._base, self._search
        kernel = correlation_program(
            __package__,
            "normxcorr.cu",
            dtype,
            c=base.corrsize,
            rows=len(base.image),
            columns=base.image.shape[1] - LANES,
            base_stride=base.image.shape[1],
            norm_stride=base.inverse_norms.shape[2],
            threads=self._threads,
            scratch_floats=self._floats,
            spills=int(self._spills),
            tracks=int(search.tracks),
            peak_fit=PEAK_FITS[search.refinement],
            fits_subset=int(search.refinement == GRADIENT),
            patch_side=spline.patch_side(base.corrsize),
            pole=spline.POLE,
            most_turns=refine.MOST_TURNS,
            tolerance=refine.TOLERANCE,
            furthest=refine.FURTHEST,
        ).get_function("track_points")
        kernel.max_dynamic_shared_size_bytes = 0 if self._spills else 4 * self._floats
        return kernel

    def upload(self, image: Any) -> Any:
        with self._device:
            return on_card(image, "the image")

    def track_points(self, image: Any, out: NDArray[Any]) -> None:
        numbers = (*map(np.float32, [self._base.gain, *self._search.limits]), np.int32(len(out)))
        with self._device:
            self._kernel(image.dtype)(
                (self._blocks,),
                (self._threads,),
                (image, *numbers, *self._known, self._offsets, self._spill, self._out),
                shared_mem=0 if self._spills else 4 * self._floats,
            )
            self._out.get(out=out)

    def offsets(self) -> NDArray[np.int64]:
        with self._device:
            return np.asarray(self._offsets.get())

    def reset(self) -> None:
        with self._device:
            self._offsets.fill(0)
