"""normxcorr on a GPU: all the points in one launch."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fpsframe.gpu.jobs import CardJob
from fpsframe.native.lanes import LANES

from ..correlation.cuda import Correlations
from . import refine, spline
from .base import Base
from .cpu import PEAK_FITS, Search
from .geometry import GRADIENT


class GpuNormXCorr:
    def __init__(self, base: Base, search: Search, dtype: Any, device: Any) -> None:
        """`dtype` is the one that the images are likely to have."""
        import cupy

        c, self._count, self._device = base.corrsize, len(base.centres), device
        self._shape = rows, columns = len(base.image), base.image.shape[1] - LANES
        fits_subset, patch_side = search.refinement == GRADIENT, spline.patch_side(c)
        with device:
            self._kernels = Correlations(
                (__package__, "normxcorr.cu"),
                (4 * c + 1, 4 * c + 1),
                beside=(2 * c + 3) ** 2,
                instead=fits_subset * patch_side * (patch_side + 1),
                c=c,
                rows=rows,
                columns=columns,
                base_stride=base.image.shape[1],
                norm_stride=base.inverse_norms.shape[2],
                tracks=int(search.tracks),
                peak_fit=PEAK_FITS[search.refinement],
                fits_subset=int(fits_subset),
                patch_side=patch_side,
                pole=spline.POLE,
                most_turns=refine.MOST_TURNS,
                tolerance=refine.TOLERANCE,
                furthest=refine.FURTHEST,
            )
            needed = (base.image, base.centres, base.statuses)
            image, centres, statuses = known = [cupy.asarray(array) for array in needed]
            known += map(cupy.asarray, (base.gradients, base.remainders, base.inverse_norms))
            count, self._offsets = np.int32(self._count), cupy.asarray(search.offsets)
            spectra = self._kernels.spectra(image, dtype, self._count, count, centres, statuses)
            known += (cupy.asarray(base.fits), spectra, self._offsets)
        self._arguments = (search.limits, np.float32(base.gain), count, *known)

    def job(self, dtype: Any) -> CardJob:
        """For images of this dtype. It fills the rows of results."""
        with self._device:
            launch = self._kernels.launch("track_points", dtype, self._count)
            results = [(self._count, 4)]
            return self._kernels.job(launch, (self._shape, dtype), results, *self._arguments)

    def offsets(self) -> NDArray[np.int64]:
        with self._device:
            return np.asarray(self._offsets.get())

    def reset(self) -> None:
        import cupy

        with self._device:
            self._offsets.fill(0)
            cupy.cuda.get_current_stream().synchronize()
