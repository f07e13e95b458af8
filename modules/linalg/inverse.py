"""`pinv`: the truncated pseudo-inverse of a cube of modes."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .cube import Cube, require_room
from .decomposition import Limits, check_options, decompose
from .geometry import DEFAULT_SVDLIM
from .job import Array, Job, Progress, job_on

_INVERTED, _CHECKED = 86, 98  # percent of the job


class Inverse(NamedTuple):
    """For N planes of P pixels, of which K modes are kept. The last three need `details`."""

    inverse: NDArray[Any]  # in the matrix's shape
    kept: int
    method: str  # the one that was used
    singular_values: NDArray[np.float64]  # all min(N, P), strongest first
    plane_vectors: NDArray[Any] | None = None  # (K, N)
    pixel_vectors: NDArray[Any] | None = None  # K planes
    check: NDArray[Any] | None = None  # the inverse times the matrix: (N, N), or (P, P) if smaller


def pinv(
    matrix: ArrayLike,
    svdlim: float = DEFAULT_SVDLIM,
    maxmodes: int = 0,
    *,
    method: str = "gram",
    mask: ArrayLike | None = None,
    modemask: ArrayLike | None = None,
    details: bool = True,
    gpu: int | None = None,
    progress: Progress | None = None,
) -> Inverse:
    """With M the planes of `matrix` as rows, `.inverse` is `numpy.linalg.pinv(M).T` in their shape.

    So `inverse[k]` times an image, summed, is the coefficient of plane k in that image.

    matrix: (N, y, x) or (N, pixels). It is decomposed in float64; the results are float32 if that
        can hold its dtype.
    svdlim, maxmodes: modes stronger than `svdlim` times the strongest are kept, but no more than
        `maxmodes` if that is not 0.
    method: "gram" is faster than "svd", and gives way to it for very weak modes.
    mask, modemask: pixels and planes where they are 0 take no part, may hold NaN, and come out 0.
    progress: called with (done, total).
    """
    check_options(method, svdlim, maxmodes=maxmodes)
    with job_on(gpu, progress) as job:
        cube = Cube(job, matrix, {"mask": mask, "modemask": modemask}, centred=False)
        planes, values, pixels, used = decompose(job, cube, Limits(svdlim, maxmodes), method)
        kept = len(planes)
        require_room(1 / float(values[kept - 1]) / cube.scale, cube.dtype, "the inverse")
        cube_values = np.zeros(min(cube.planes.length, cube.pixels.length))
        cube_values[: len(values)] = values * cube.scale
        gains = job.xp.asarray(1 / cube_values[:kept], cube.dtype)
        inverse = job.product(planes.T * gains, pixels, cube.dtype, _INVERTED)
        result = Inverse(cube.as_planes(inverse, cube.planes), kept, used, cube_values)
        if not details:
            return result
        return result._replace(
            plane_vectors=cube.spread(planes, None, cube.planes),
            pixel_vectors=cube.as_planes(pixels),
            check=_check_product(job, cube, inverse),
        )


def _check_product(job: Job, cube: Cube, inverse: Array) -> NDArray[Any]:
    """From the inverse as it is given out, and not from the vectors, or it would check nothing."""
    if cube.planes.length <= cube.pixels.length:
        side, factors = cube.planes, (inverse, cube.matrix.T)
    else:
        side, factors = cube.pixels, (inverse.T, cube.matrix)
    product = job.product(*factors, cube.dtype, _CHECKED)
    product *= cube.scale
    return cube.spread(product, side, side)
