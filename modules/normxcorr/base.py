"""All that depends on the base image alone, prepared once for the CPU and the GPU alike."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from fpsframe.native.compiler import compiled
from fpsframe.native.lanes import LANES, whole_vectors
from fpsframe.native.memory import aligned_zeros

from ..correlation.fft import Floats
from ..correlation.peaks import FLAT_SHARE
from ..correlation.status import FLAT, GOOD, NOT_FINITE, OUTSIDE
from ..correlation.sums import blank_totals, fill_totals, sum_and_energy
from ..correlation.transform import cut_centred, level_gain

# The subset is fitted as a sum of these: 1, f, and f's gradient times 1, x and y along each axis.
TERMS = 8
_DERIVATIVE = np.array([-1, 9, -45, 0, 45, -9, 1]) / 60
_LARGEST_CONDITION = 1e8


class Base(NamedTuple):
    corrsize: int
    gain: float  # applied to every image
    image: Floats  # times the gain, with a vector of padding after each row
    gradients: Floats  # along x and along y; empty if they are not needed
    centres: NDArray[np.int64]  # the points' nearest pixels
    remainders: Floats  # the points less their centres
    statuses: NDArray[np.int64]  # what is wrong with a point whatever the image
    inverse_norms: Floats  # of the base under the template at each lag; 0 where it is flat
    fits: NDArray[np.float64]  # the inverse of the terms' Gram matrix, NaN if it has none


def describe_base(image: NDArray[Any], points: NDArray[Any], corrsize: int, fits: bool) -> Base:
    rows, columns = image.shape
    gain, count, side = level_gain(image), len(points), 2 * corrsize + 1
    scaled = aligned_zeros((rows, columns + LANES), np.float32)
    np.multiply(image, gain, out=scaled[:, :columns], casting="unsafe")
    gradients = np.zeros((2 * fits, *scaled.shape), np.float32)
    for axis, gradient in zip((1, 0), gradients, strict=False):
        ndimage.correlate1d(
            scaled[:, :columns], _DERIVATIVE, axis, gradient[:, :columns], "nearest"
        )

    nearest = np.floor(points + 0.5)
    lowest, highest = 2 * corrsize, np.array([columns, rows]) - 1 - 2 * corrsize
    inside = ((lowest <= nearest) & (nearest <= highest)).all(axis=1)
    centres = np.where(inside[:, None], nearest, 0).astype(np.int64, order="C")
    base = Base(
        corrsize,
        gain,
        scaled,
        gradients,
        centres,
        np.where(inside[:, None], points - centres, 0).astype(np.float32, order="C"),
        np.where(inside, GOOD, OUTSIDE),
        aligned_zeros((count, side, whole_vectors(side)), np.float32),
        np.zeros((count * fits, TERMS, TERMS)),
    )
    _fill_norms(base, blank_window(corrsize), blank_totals(2 * side - 1, 2 * side - 1))
    if fits:
        _fill_gram_matrices(base)
        base.fits[:] = _inverted(base.fits)
    return base


def blank_window(corrsize: int) -> Floats:
    return aligned_zeros((4 * corrsize + 1, whole_vectors(4 * corrsize + 1)), np.float32)


@compiled
def cut_window(base: Base, point: Any, window: Floats) -> float:
    reach = 2 * base.corrsize
    left, top = base.centres[point, 0] - reach, base.centres[point, 1] - reach
    return cut_centred(base.image, top, left, len(window), 1.0, window)


@compiled
def _fill_norms(base: Base, window: Floats, totals: Any) -> None:
    side = 2 * base.corrsize + 1
    for point in np.flatnonzero(base.statuses == GOOD):
        whole = cut_window(base, point, window)
        if not 0 < whole < math.inf:
            base.statuses[point] = FLAT if whole == 0 else NOT_FINITE
            continue
        fill_totals(window, totals)
        for top in range(side):
            for left in range(side):
                _, energy = sum_and_energy(totals, top, top + side, left, left + side)
                if energy > FLAT_SHARE * whole:
                    base.inverse_norms[point, top, left] = 1 / math.sqrt(energy)
        if not base.inverse_norms[point, base.corrsize, base.corrsize]:
            base.statuses[point] = FLAT


@compiled
def _fill_gram_matrices(base: Base) -> None:
    c, side = base.corrsize, 2 * base.corrsize + 1
    terms = np.ones((TERMS, side * side))
    for point in np.flatnonzero(base.statuses == GOOD):
        x0, y0 = base.centres[point]
        for y in range(-c, c + 1):
            for x in range(-c, c + 1):
                pixel = (y + c) * side + x + c
                terms[1, pixel] = base.image[y0 + y, x0 + x] - base.image[y0, x0]
                for axis in range(2):
                    slope = base.gradients[axis, y0 + y, x0 + x]
                    for index, factor in enumerate((1, x, y)):
                        terms[2 + 3 * axis + index, pixel] = slope * factor
        base.fits[point] = terms @ terms.T


def _inverted(grams: NDArray[Any]) -> NDArray[Any]:
    with np.errstate(all="ignore"):
        scales = np.sqrt(np.einsum("nii->ni", grams))
        outer = scales[:, :, None] * scales[:, None, :]
        balanced = grams / outer
        balanced[~np.isfinite(balanced).all(axis=(1, 2))] = 0
        solvable = np.linalg.eigvalsh(balanced)[:, 0] > 1 / _LARGEST_CONDITION
        balanced[~solvable] = np.eye(TERMS)
        return np.where(solvable[:, None, None], np.linalg.inv(balanced) / outer, np.nan)
