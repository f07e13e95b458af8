"""xcorr on a GPU: batched cuFFT between two kernels of our own."""

import functools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fpsframe.gpu.arrays import on_card
from fpsframe.gpu.devices import open_gpu

from ..correlation.cuda import correlation_program
from ..correlation.fft import good_length
from .cpu import Reference

_PADDED_PIXELS_AT_ONCE = 2**26  # bounds the card's memory, whatever the size of the batch
_MULTIPLY_THREADS = 256


class GpuXCorr:
    def __init__(self, reference: Reference, number: int, surface: bool) -> None:
        self._device = open_gpu(number)
        import cupy

        self._reference, self._surface = reference, surface
        self._shape = rows, columns = len(reference.patch), reference.columns
        self._padded_shape = good_length(2 * rows), good_length(2 * columns, multiple_of=2)
        self._threads = 256 if rows * columns <= 128 * 128 else 1024
        self._kernels = functools.cache(self._compile)
        self._capacity = 0
        with self._device:
            spectrum = cupy.fft.rfft2(
                cupy.asarray(reference.patch[:, :columns]), self._padded_shape
            )
            self._spectrum = cupy.ascontiguousarray(spectrum / math.prod(self._padded_shape))
            self._overlaps = [cupy.asarray(a) for a in (reference.means, reference.inverse_norms)]

    def _compile(self, dtype: np.dtype[Any]) -> list[Any]:
        names = ("rows", "columns", "padded_rows", "padded_columns")
        kernels = correlation_program(
            __package__,
            "xcorr.cu",
            dtype,
            threads=self._threads,
            shift=int(self._reference.means.size > 0),
            surface=int(self._surface),
            **dict(zip(names, (*self._shape, *self._padded_shape), strict=True)),
        )
        return [kernels.get_function(name) for name in ("centre", "multiply", "compare")]

    def upload(self, images: Any) -> Any:
        with self._device:
            return on_card(images, "the image")

    def _make_room(self, count: int) -> None:
        import cupy

        if count > self._capacity:
            (rows, columns), searched = self._shape, self._reference.means.shape
            shifts = count if searched[0] else 0
            self._padded = cupy.zeros((count, *self._padded_shape), np.float32)
            self._energies = cupy.empty(count)
            self._totals = cupy.zeros((shifts, rows + 1, columns + 1, 2))
            self._maps = cupy.empty((shifts, searched[0] + 2, searched[1] + 2), np.float32)
            self._capacity = count

    def compare_all(
        self, images: Any, unit: float, limits: Any, out: NDArray[Any], surfaces: NDArray[Any]
    ) -> None:
        at_once = max(_PADDED_PIXELS_AT_ONCE // math.prod(self._padded_shape), 1)
        with self._device:
            for start in range(0, len(images), at_once):
                part = slice(start, start + at_once)
                self._compare(images[part], unit, limits, out[part], surfaces[part])

    def _compare(self, images: Any, unit: float, limits: Any, out: Any, surfaces: Any) -> None:
        import cupy

        centre, multiply, compare = self._kernels(images.dtype)
        self._make_room(len(images))
        each_image, padded = ((len(images),), (self._threads,)), self._padded[: len(images)]
        centre(
            *each_image, (images, np.float32(self._reference.gain * unit), padded, self._energies)
        )
        spectra = cupy.fft.rfft2(padded)
        each_value = ((-(-spectra.size // _MULTIPLY_THREADS),), (_MULTIPLY_THREADS,))
        multiply(*each_value, (self._spectrum, spectra, np.int64(spectra.size)))
        products = cupy.fft.irfft2(spectra, self._padded_shape, norm="forward")
        results = [cupy.empty(array.shape, np.float32) for array in (out, surfaces)]
        known = (padded, products, self._energies, np.float64(self._reference.energy))
        judging = (*self._overlaps, *limits.astype(np.float32), self._totals, self._maps)
        compare(*each_image, (*known, *judging, *results))
        for result, array in zip(results, (out, surfaces), strict=True):
            if array.size:
                result.get(out=array)
