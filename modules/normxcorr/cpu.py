"""normxcorr on the CPU: each point's template against the spectrum of its window in the base."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fpsframe.native import lanes
from fpsframe.native.compiler import compiled, inlined, lean
from fpsframe.native.lanes import LANES, whole_vectors
from fpsframe.native.memory import aligned_zeros

from ..correlation.fft import Floats
from ..correlation.peaks import GAUSSIAN, NO_FIT, PARABOLA, UNSEARCHED, blank_map, read_peak
from ..correlation.status import FLAT, GOOD, NOT_FINITE, OUTSIDE
from ..correlation.transform import (
    Transform,
    correlate,
    cut_centred,
    fill_spectrum,
    lags,
    plan_transform,
)
from .base import Base, blank_window, cut_window
from .geometry import GRADIENT
from .refine import refine
from .spline import patch_side

PEAK_FITS = (GAUSSIAN, PARABOLA, NO_FIT)  # for each of the refinements


class Search(NamedTuple):
    refinement: int
    tracks: bool
    limits: NDArray[np.float64]  # the least peak, and its margin
    offsets: NDArray[np.int64]  # where each template is cut, from its point


class Scratch(NamedTuple):
    transform: Transform
    template: Floats
    coefficients: Floats
    row_peaks: Floats
    patch: Floats
    turned: Floats


def new_scratch(corrsize: int) -> Scratch:
    side, spline_side = 2 * corrsize + 1, patch_side(corrsize)
    return Scratch(
        # The lags that are wanted never wrap around in a transform of the window's own size.
        plan_transform(2 * side, 2 * side - 1),
        aligned_zeros((side, whole_vectors(side)), np.float32),
        blank_map(side, side),
        np.zeros(side + 2, np.float32),
        aligned_zeros((spline_side + 1, spline_side), np.float32),  # unused lanes read past the end
        aligned_zeros((spline_side, spline_side), np.float32),
    )


def spectra_of(base: Base, transform: Transform) -> Floats:
    spectra = aligned_zeros((len(base.centres), transform.spectrum_size), np.float32)
    _fill_spectra(base, transform, blank_window(base.corrsize), spectra)
    return spectra


@compiled
def _fill_spectra(base: Base, transform: Transform, window: Floats, spectra: Floats) -> None:
    for point in np.flatnonzero(base.statuses == GOOD):
        cut_window(base, point, window)
        fill_spectrum(transform, window, spectra[point])


@inlined
def _find_template(
    inverse_norms: Floats, spectrum: Floats, scratch: Scratch, energy: float, search: Search
) -> tuple[int, float, float, float]:
    side, coefficients = len(scratch.template), scratch.coefficients
    correlate(scratch.transform, spectrum, scratch.template, side)
    scale = 1 / math.sqrt(energy)
    for column in range(0, side, LANES):
        for row in range(side):
            at = row * inverse_norms.shape[1] + column
            lanes.prefetch(inverse_norms, at + inverse_norms.size)
            value = lags(scratch.transform, row, column)[0] * lanes.load(inverse_norms, at) * scale
            value = lanes.first(
                lanes.at_most(lanes.at_least(value, -1), 1), side - column, UNSEARCHED
            )
            lanes.store(coefficients, (row + 1) * coefficients.shape[1] + column + 1, value)
    # The subset's fit is a better test of a chance match, and spares small templates.
    area = math.inf if search.refinement == GRADIENT else side * side
    return read_peak(
        coefficients, scratch.row_peaks, area, search.limits, PEAK_FITS[search.refinement]
    )


@inlined
def _measure(
    base: Base,
    spectra: Floats,
    search: Search,
    scratch: Scratch,
    image: Any,
    point: int,
    offset: Any,
) -> tuple[int, float, float, float]:
    """The status, peak, dx and dy, with the template cut at an offset from the point."""
    c, (rows, columns) = base.corrsize, image.shape
    x, y = base.centres[point, 0] + offset[0], base.centres[point, 1] + offset[1]
    if not (c <= x < columns - c and c <= y < rows - c):
        return OUTSIDE, 0.0, 0.0, 0.0
    energy = cut_centred(image, y - c, x - c, 2 * c + 1, base.gain, scratch.template)
    if not 0 < energy < math.inf:
        return FLAT if energy == 0 else NOT_FINITE, 0.0, 0.0, 0.0
    norms = base.inverse_norms[point]
    status, peak, lag_x, lag_y = _find_template(norms, spectra[point], scratch, energy, search)
    dx, dy = offset[0] + c - lag_x, offset[1] + c - lag_y
    if status == GOOD and search.refinement == GRADIENT:
        status, dx, dy = refine(base, point, image, dx, dy, scratch.patch, scratch.turned)
    return status, peak, dx, dy


@inlined
def _nearest(shift: float) -> int:
    return math.floor(shift + 0.5)


@lean
def track_points(
    base: Base,
    spectra: Floats,
    search: Search,
    scratch: Scratch,
    image: NDArray[Any],
    first: int,
    out: Floats,
) -> None:
    """Fill `out` with dx, dy, peak and status for the points from `first` on."""
    for point in range(first, first + len(out)):
        found = (base.statuses[point], 0.0, 0.0, 0.0)
        offset = (search.offsets[point, 0], search.offsets[point, 1])
        if found[0] == GOOD:
            found = _measure(base, spectra, search, scratch, image, point, offset)
            if found[0] != GOOD and offset != (0, 0):  # it may have sprung back
                again = _measure(base, spectra, search, scratch, image, point, (0, 0))
                found = again if again[0] == GOOD else found
        status, peak, dx, dy = found
        if status != GOOD:
            dx = dy = math.nan
        elif search.tracks:
            search.offsets[point, 0], search.offsets[point, 1] = _nearest(dx), _nearest(dy)
        row = out[point - first]
        row[0], row[1], row[2], row[3] = dx, dy, peak, status
