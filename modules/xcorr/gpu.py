"""xcorr on a GPU: a whole batch in one launch."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fpsframe.gpu.jobs import CardJob

from ..correlation.cuda import Correlations
from .cpu import Reference
from .geometry import surface_shape


class GpuXCorr:
    def __init__(
        self, reference: Reference, dtype: Any, limits: NDArray[Any], surface: bool, device: Any
    ) -> None:
        """`dtype` is the one that the images are likely to have."""
        import cupy

        self._reference, self._limits = reference, limits
        self._surface, self._device = surface, device
        self._shape = rows, columns = len(reference.patch), reference.columns
        with device:
            self._kernels = Correlations(
                (__package__, "xcorr.cu"),
                (2 * rows, 2 * columns - 1),
                rows=rows,
                columns=columns,
                shift=int(reference.means.size > 0),
                surface=int(surface),
            )
            patch = cupy.asarray(np.ascontiguousarray(reference.patch[:, :columns]))
            overlaps = map(cupy.asarray, (reference.means, reference.inverse_norms))
            self._known = [self._kernels.spectra(patch, dtype, 1), *overlaps]

    def job(self, count: int, dtype: Any, unit: float) -> CardJob:
        """For batches of so many images. It fills the rows of results, and the surfaces."""
        import cupy

        reference, (rows, columns) = self._reference, self._shape
        with self._device:
            launch = self._kernels.launch("compare", dtype, count)
            teams = launch.grid[1] if reference.means.size else 0
            return self._kernels.job(
                launch,
                ((count, rows, columns), dtype),
                [(count, 4), (count * self._surface, *surface_shape(self._shape))],
                self._limits,
                np.float32(reference.gain * unit),
                np.int64(count),
                np.float64(reference.energy),
                *self._known,
                cupy.zeros((teams, rows + 1, columns + 1, 2)),
                cupy.empty((teams, *(side + 2 for side in reference.means.shape)), np.float32),
            )
