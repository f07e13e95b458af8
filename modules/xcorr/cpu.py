"""xcorr on the CPU. Lags k are those of `transform`: a shift d appears at k = -d."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fpsframe.native import lanes
from fpsframe.native.compiler import inlined, lean
from fpsframe.native.lanes import LANES, whole_vectors
from fpsframe.native.memory import aligned_zeros

from ..correlation.fft import Floats
from ..correlation.peaks import FLAT_SHARE, GAUSSIAN, blank_map, read_peak
from ..correlation.status import FLAT, GOOD, NOT_FINITE
from ..correlation.sums import Totals, blank_totals, fill_totals, sum_and_energy
from ..correlation.transform import (
    Transform,
    correlate,
    cut_centred,
    fill_spectrum,
    lags,
    plan_transform,
    transform_size,
)


class Reference(NamedTuple):
    """All that depends on the reference alone. Its pixels are times `gain`, less their mean."""

    is_turned: bool  # x and y are exchanged in all that follows, and in a `Scratch`
    patch: Floats
    columns: int
    gain: float
    energy: float
    # For each searched lag, of the part that overlaps: the mean, and 1 / sqrt(energy) or 0 if flat.
    means: Floats
    inverse_norms: Floats


class Scratch(NamedTuple):
    transform: Transform
    upright: Floats  # an image before it is turned; else the same as `patch`
    patch: Floats
    products: Floats  # C for the lags along y that are needed; (0, 0) is at [middle, columns - 1]
    totals: Totals
    coefficients: Floats
    row_peaks: Floats


def is_quicker_turned(rows: int, columns: int) -> bool:
    """The transform pads a few rows to sixteen, and a few columns hardly at all."""
    if rows >= LANES:
        return False
    upright, turned = transform_size(2 * rows, 2 * columns), transform_size(2 * columns, 2 * rows)
    return 3 * math.prod(turned) < 2 * math.prod(upright)


def describe_reference(image: NDArray[Any], gain: float, shift: bool, turn: bool) -> Reference:
    image = np.ascontiguousarray(image.T if turn else image)
    rows, columns = image.shape
    patch = aligned_zeros((rows, whole_vectors(columns)), np.float32)
    energy = cut_centred(image, 0, 0, columns, gain, patch)
    searched = (2 * (rows // 2) + 1, 2 * (columns // 2) + 1) if shift else (0, 0)
    reference = Reference(turn, patch, columns, gain, energy, *np.zeros((2, *searched), np.float32))
    if shift:
        _describe_overlaps(reference, blank_totals(rows, columns))
    return reference


def new_scratch(reference: Reference, has_surface: bool) -> Scratch:
    rows, columns = len(reference.patch), reference.columns
    searched = reference.means.shape
    kept = 2 * rows - 1 if has_surface else searched[0]
    # They are written down the columns: an odd number of vectors spreads those over the cache.
    products = (kept, whole_vectors(2 * columns - 1) | LANES) if kept else (0, 0)
    upright = patch = aligned_zeros(reference.patch.shape, np.float32)
    if reference.is_turned:
        upright = aligned_zeros((columns, whole_vectors(rows)), np.float32)
    return Scratch(
        plan_transform(2 * rows, 2 * columns),
        upright,
        patch,
        aligned_zeros(products, np.float32),
        blank_totals(rows, columns) if searched[0] else blank_totals(0, 0),
        blank_map(*searched),
        np.zeros(searched[0] + 2, np.float32),
    )


def spectrum_of(reference: Reference, transform: Transform) -> Floats:
    """Of the reference moved right, so that the lags along x come out in order, from the lowest."""
    columns = reference.columns
    moved = np.zeros((len(reference.patch), whole_vectors(2 * columns - 1)), np.float32)
    moved[:, columns - 1 : 2 * columns - 1] = reference.patch[:, :columns]
    spectrum = aligned_zeros(transform.spectrum_size, np.float32)
    fill_spectrum(transform, moved, spectrum)
    return spectrum


@inlined
def _overlap(totals: Totals, lag_y: int, lag_x: int) -> tuple[Any, Any]:
    """The sum and energy of the pixels x + k that pair with some pixel x."""
    rows, columns = totals.shape[1] - 1, totals.shape[2] - 1
    top, left = max(lag_y, 0), max(lag_x, 0)
    return sum_and_energy(totals, top, rows + min(lag_y, 0), left, columns + min(lag_x, 0))


@inlined
def inverse_norm(energy: float, whole_energy: float) -> Any:
    share = np.float32(energy)
    return np.float32(1) / np.sqrt(share) if energy > FLAT_SHARE * whole_energy else np.float32(0)


@inlined
def searched_reach(rows: int, columns: int, lag_y: int) -> int:
    """The furthest lag along x at which half of the image still overlaps."""
    widest = 2 * (rows - abs(lag_y))
    return columns - (rows * columns + widest - 1) // widest


@inlined
def pearson(covariance: float, inverse_norms: tuple[Any, Any]) -> Any:
    coefficient = np.float32(covariance) * inverse_norms[0] * inverse_norms[1]
    return min(max(coefficient, np.float32(-1)), np.float32(1))


@lean
def _describe_overlaps(reference: Reference, totals: Totals) -> None:
    fill_totals(reference.patch, totals)
    rows, columns = len(reference.patch), reference.columns
    for row in range(reference.means.shape[0]):
        for column in range(reference.means.shape[1]):
            lag_y, lag_x = row - rows // 2, column - columns // 2
            total, energy = _overlap(totals, lag_y, lag_x)
            reference.means[row, column] = total / ((rows - abs(lag_y)) * (columns - abs(lag_x)))
            reference.inverse_norms[row, column] = inverse_norm(energy, reference.energy)


@lean
def largest_product(plan: Transform, products: Floats, rows: int, lags_across: int) -> Any:
    """The peak of C. If `products` has room, it gets the lags along y that are below `rows`."""
    half, stride, best = plan.down.length, products.shape[1], lanes.full(0)
    for column in range(0, lags_across, LANES):
        for row in range(half):
            ahead, behind = lags(plan, row, column)
            higher = lanes.first(lanes.at_least(ahead, behind), lags_across - column, 0)
            best = lanes.at_least(best, higher)
            if stride and row < rows:
                lanes.store(products, (rows - 1 + row) * stride + column, ahead)
            if stride and half - row < rows:
                lanes.store(products, (rows - 1 + row - half) * stride + column, behind)
    return lanes.largest(best)


@inlined
def _put(line: tuple[Floats, ...], lag: int, overlap: tuple[Any, Any], image_energy: float) -> None:
    (means, inverse_norms, products, coefficients), at = line, np.uint64(lag)
    norms = inverse_norms[at], inverse_norm(overlap[1], image_energy)
    coefficients[at] = pearson(products[at] - means[at] * overlap[0], norms)


@lean
def _fill_coefficients(reference: Reference, scratch: Scratch, image_energy: float) -> None:
    """Pearson's coefficient over each overlap of at least half the image."""
    totals, rows, columns = scratch.totals, len(reference.patch), reference.columns
    fill_totals(scratch.patch, totals)
    for row in range(len(reference.means)):
        lag_y = row - rows // 2
        reach = searched_reach(rows, columns, lag_y)
        first = columns // 2 - reach
        means, inverse_norms = reference.means[row, first:], reference.inverse_norms[row, first:]
        products = scratch.products[len(scratch.products) // 2 + lag_y, columns - 1 - reach :]
        coefficients = scratch.coefficients[row + 1, first + 1 :]
        top, bottom = max(-lag_y, 0), rows - max(lag_y, 0)
        line = means, inverse_norms, products, coefficients
        # On each side of lag 0 one edge of the overlap moves, which lets the loops be vectorised.
        for i in range(reach):
            _put(line, i, sum_and_energy(totals, top, bottom, reach - i, columns), image_energy)
        for i in range(reach + 1):
            _put(line, reach + i, sum_and_energy(totals, top, bottom, 0, columns - i), image_energy)


@lean
def _compare(
    reference: Reference, spectrum: Floats, scratch: Scratch, energy: float, limits: Any, out: Any
) -> None:
    rows, columns = len(reference.patch), reference.columns
    correlate(scratch.transform, spectrum, scratch.patch, 2 * columns - 1)
    kept = len(scratch.products) // 2 + 1
    peak = largest_product(scratch.transform, scratch.products, kept, 2 * columns - 1)
    ratio = peak / reference.energy
    out[0], out[3] = min(ratio, 1 / ratio), GOOD
    if reference.means.size:
        _fill_coefficients(reference, scratch, energy)
        overlap = rows * columns / 2  # the least that is searched
        status, _, x, y = read_peak(
            scratch.coefficients, scratch.row_peaks, overlap, limits, GAUSSIAN
        )
        out[3] = status
        if status == GOOD:
            dx, dy = columns // 2 - x, rows // 2 - y
            out[1], out[2] = (dy, dx) if reference.is_turned else (dx, dy)


@lean
def compare_all(
    reference: Reference,
    spectrum: Floats,
    scratch: Scratch,
    images: NDArray[Any],
    unit: float,
    limits: NDArray[np.float64],
    out: Floats,
    surfaces: Floats,
) -> None:
    """Fill a row of `out` for each image, and its plane of `surfaces` if there are any."""
    for index in range(len(images)):
        gain, result = reference.gain * unit, out[index]
        energy = cut_centred(images[index], 0, 0, images.shape[2], gain, scratch.upright)
        if reference.is_turned:
            _turn(scratch.upright, scratch.patch)
        result[0], result[1], result[2] = 0, np.nan, np.nan
        result[3] = FLAT if math.isfinite(energy) else NOT_FINITE
        usable = 0 < energy < math.inf and reference.energy > 0
        if usable:
            _compare(reference, spectrum, scratch, energy, limits, result)
        if surfaces.size:
            _copy_surface(reference, scratch.products, usable, surfaces[index])


@lean
def _turn(upright: Floats, patch: Floats) -> None:
    for row in range(len(upright)):
        for column in range(len(patch)):
            patch[column, row] = upright[row, column]


@lean
def _copy_surface(reference: Reference, products: Floats, usable: bool, surface: Floats) -> None:
    (rows, columns), scale = surface.shape, 1 / reference.energy
    for row in range(rows):
        for column in range(columns):
            y, x = rows - 1 - row, columns - 1 - column
            product = products[x, y] if reference.is_turned else products[y, x]
            surface[row, column] = product * scale if usable else 0
