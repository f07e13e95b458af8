"""The truncated singular value decomposition that `pinv` and `pca` share."""

from collections.abc import Callable
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fpsframe.errors import BadInput
from fpsframe.gpu.arrays import to_host

from .cube import Cube
from .geometry import METHODS
from .job import Array, Job

# The Gram matrix holds the squares, so a singular value r times the largest is good to only
# 1e-16 / r². At this r, that leaves 1e-8, and room for neighbours that are close together.
GRAM_FLOOR = 1e-4
# Down to this r, a product in float32 gives the vectors of the long side to about 3e-5 at worst.
# That halves its time on a CPU; on a GPU there is little to gain.
_FLOAT32_FLOOR = 1e-2
_QR_ASPECT = 1.3  # a squarer matrix gains nothing by a QR first
_QR_BLOCK = 128
_LOADED, _SQUARED, _SOLVED, _DECOMPOSED = 5, 28, 60, 74  # percent of a job


class Limits(NamedTuple):
    svdlim: float  # modes are kept if they are stronger than this share of the strongest
    most: int  # and no more than these; 0 for any number

    def kept(self, values: NDArray[Any]) -> int:
        return int(np.count_nonzero(values[: self.most or None] > self.svdlim * values[0]))


class Decomposition(NamedTuple):
    """`cube.matrix` is close to `plane_vectors.T * values[:K] @ pixel_vectors`."""

    plane_vectors: Array  # (K, live planes)
    values: NDArray[np.float64]  # all of them, strongest first, on the host
    pixel_vectors: Array  # (K, live pixels)
    method: str


def check_options(method: str, svdlim: float, **counts: int) -> None:
    reasons = [
        f"{name}: {count!r} is not a whole number, 0 or more"
        for name, count in counts.items()
        if not (isinstance(count, Integral) and count >= 0)
    ]
    if not (isinstance(svdlim, Real) and 0 <= svdlim < 1):
        reasons.append(f"svdlim: {svdlim!r} is not from 0 to below 1")
    if method not in METHODS:
        reasons.append(f"method: {method!r} is none of {METHODS}")
    if reasons:
        raise BadInput("the cube cannot be decomposed", reasons)


def decompose(job: Job, cube: Cube, limits: Limits, method: str) -> Decomposition:
    """By the SVD if the Gram matrix cannot resolve all the modes that are asked for."""
    job.reach(_LOADED)
    is_tall = cube.matrix.shape[0] > cube.matrix.shape[1]
    wide = cube.matrix.T if is_tall else cube.matrix
    # Below this, even the SVD gives only its own rounding.
    limits = limits._replace(svdlim=max(limits.svdlim, wide.shape[1] * np.finfo(float).eps))
    found = _by_gram(job, wide, limits, cube.dtype) if method == "gram" else None
    short, values, long = found or _by_svd(job, wide, limits)
    job.reach(_DECOMPOSED)
    short, long = (vectors.astype(cube.dtype, copy=False) for vectors in (short, long))
    planes, pixels = (long, short) if is_tall else (short, long)
    return Decomposition(planes, values, pixels, "gram" if found else "svd")


_Factors = tuple[Array, NDArray[np.float64], Array]  # vectors of the short side, values, the long


def _by_gram(job: Job, wide: Array, limits: Limits, dtype: Any) -> _Factors | None:
    squares, columns = job.xp.linalg.eigh(job.gram(wide, _SQUARED))
    values = np.sqrt(to_host(squares)[::-1].clip(0))
    job.reach(_SOLVED)
    weakest_in_question = values[: limits.most or None][-1] / values[0]
    if max(limits.svdlim, weakest_in_question) < GRAM_FLOOR:
        return None
    kept = limits.kept(values)
    short = columns.T[::-1][:kept]
    short = short * _signs(job, short)
    weights = short / job.xp.asarray(values[:kept, None])
    if job.xp is np and values[kept - 1] > _FLOAT32_FLOOR * values[0]:
        weights = weights.astype(wide.dtype, copy=False)
    return short, values, job.product(weights, wide, dtype, _DECOMPOSED)


def _by_svd(job: Job, wide: Array, limits: Limits) -> _Factors:
    # LAPACK is faster on the tall side, and faster still on the triangle that its QR leaves.
    tall, times_q = wide.T, job.xp.asarray
    if job.xp is np and len(tall) >= _QR_ASPECT * len(wide):
        tall, times_q = _qr(tall)
    tall = tall.astype(np.float64, copy=False)
    columns, values, short = job.xp.linalg.svd(tall, full_matrices=False)
    values = to_host(values)
    kept = limits.kept(values)
    signs = _signs(job, short[:kept])
    return short[:kept] * signs, values, times_q(columns[:, :kept]).T * signs


def _qr(tall: Array) -> tuple[Array, Callable[[Array], Array]]:
    """R in float64, and what multiplies by Q. NumPy's QR has narrow blocks, and makes all of Q."""
    from scipy.linalg import lapack

    (long, short), copy = tall.shape, tall.astype(np.float64, order="F")
    reflectors, blocks, _ = lapack.dgeqrt(min(_QR_BLOCK, short), copy, overwrite_a=True)

    def times_q(columns: Array) -> Array:
        padded = np.zeros((long, columns.shape[1]), order="F")
        padded[:short] = columns
        return lapack.dgemqrt(reflectors, blocks, padded, overwrite_c=True)[0]

    return np.triu(reflectors[:short]), times_q


def _signs(job: Job, vectors: Array) -> Array:
    """What makes each vector's largest element positive, so that solvers and devices agree."""
    return job.xp.where(vectors.max(axis=1) < -vectors.min(axis=1), -1.0, 1.0)[:, None]
