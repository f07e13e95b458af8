"""`pca`: the principal components of a cube of frames."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .cube import Cube, require_room
from .decomposition import Limits, check_options, decompose
from .job import Progress, job_on

_REBUILT = 95  # percent of the job


class Components(NamedTuple):
    """Frame n is `mean + sum(coefficients[n, k] * modes[k]) + residual[n]`."""

    modes: NDArray[Any]  # K orthonormal planes, strongest first
    coefficients: NDArray[Any]  # (N, K)
    variances: NDArray[np.float64]  # (K,), of the coefficients
    residual: NDArray[Any]  # in the cube's shape
    mean: NDArray[Any]  # one plane; zeros if it was not subtracted
    explained: float  # the modes' share of the whole variance
    method: str  # the one that was used


def pca(
    frames: ArrayLike,
    nmodes: int = 0,
    *,
    submean: bool = True,
    method: str = "gram",
    mask: ArrayLike | None = None,
    gpu: int | None = None,
    progress: Progress | None = None,
) -> Components:
    """The `nmodes` strongest spatial modes; all that there are if it is 0, or more than that.

    frames: (N, y, x) or (N, pixels), with either side the longer.
    submean: subtract the mean frame, and take variances over N - 1. Without it they are mean
        squares, over N.

    The dtypes, `method`, `mask` and `progress` are as for `pinv`.
    """
    check_options(method, 0, nmodes=nmodes)
    with job_on(gpu, progress) as job:
        cube = Cube(job, frames, {"mask": mask}, centred=submean)
        # Centring uses up one mode. Asking for it would only send the job to the SVD.
        freedom, live = cube.planes.length - submean, len(cube.matrix) - submean
        limits = Limits(0, min(nmodes or live, live))
        planes, values, pixels, used = decompose(job, cube, limits, method)
        kept = values[: len(planes)]
        strongest = float(kept[0]) * cube.scale
        require_room(strongest, cube.dtype, "the coefficients")
        require_room(strongest * strongest, kept.dtype, "the variances")
        coefficients = planes.T * job.xp.asarray(kept * cube.scale, cube.dtype)
        residual = job.product(coefficients, pixels, cube.dtype, _REBUILT)
        cube.matrix *= cube.scale
        job.xp.subtract(cube.matrix, residual, out=residual)
        return Components(
            modes=cube.as_planes(pixels),
            coefficients=cube.spread(coefficients, cube.planes, None),
            variances=(kept * cube.scale) ** 2 / freedom,
            residual=cube.as_planes(residual, cube.planes),
            mean=np.zeros(cube.shape[1:], cube.dtype) if cube.mean is None else cube.mean,
            explained=min(float(kept @ kept / (values @ values)), 1.0),
            method=used,
        )
