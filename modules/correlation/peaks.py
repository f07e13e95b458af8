"""Reading a map of correlation coefficients: where its peak is, and whether to believe it.

peaks.cuh does the same on the GPU. A map has rows of whole vectors, and a border: lags that are
not searched hold UNSEARCHED, and the first and last row and column are all such.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fpsframe.native import lanes
from fpsframe.native.compiler import inlined, lean
from fpsframe.native.lanes import LANES, whole_vectors
from fpsframe.native.memory import aligned_zeros

from .status import AT_EDGE, FLAT, GOOD, WEAK

UNSEARCHED = -2.0
# Patches with less than this share of their surroundings' energy are flat, to float32.
FLAT_SHARE = 1e-9
# A peak near 1 also stands out if its misfit, 1 - peak, is this many times less than a rival's.
MISFIT_RATIO = 8.0
LEAST_MARGIN = 0.002
SIGNIFICANCE = 4.2  # in standard deviations of a chance match
BEST_CREDIBLE = 1 - 1e-6

Map = NDArray[np.float32]


def blank_map(rows: int, columns: int) -> Map:
    """For so many lags, the first at [1, 1]. A row has room to be written in whole vectors."""
    coefficients = aligned_zeros((rows + 2, whole_vectors(columns) + LANES), np.float32)
    coefficients.fill(UNSEARCHED)
    return coefficients


@inlined
def _row_peak(coefficients: Map, row: int) -> Any:
    stride, best = coefficients.shape[1], lanes.full(UNSEARCHED)
    for column in range(0, stride, LANES):
        best = lanes.at_least(best, lanes.load(coefficients, row * stride + column))
    return lanes.largest(best)


@inlined
def _has_rival(coefficients: Map, row: int, bar: float, peak_row: int, peak_column: int) -> bool:
    """Whether the row has a local maximum above the bar, other than beside the peak."""
    stride = coefficients.shape[1]
    for column in range(1, stride - LANES, LANES):
        at = row * stride + column
        value = around = lanes.load(coefficients, at)
        for start in (at - stride, at, at + stride):
            for offset in (-1, 0, 1):
                around = lanes.at_least(around, lanes.load(coefficients, start + offset))
        # What is below a neighbour sinks out of sight.
        summits = value + (value - around) * 1e30
        if abs(row - peak_row) <= 1:
            beside = 2 - lanes.magnitude(lanes.numbers() + (column - peak_column))
            summits -= lanes.at_least(beside, 0) * 4
        if lanes.largest(summits) > bar:
            return True
    return False


@inlined
def _vertex(near: Map) -> tuple[float, float, float]:
    """The top of the least-squares quadratic through 3x3 values: x, y, and its mean curvature."""
    left, centre, right = near[0, 0], near[0, 1], near[0, 2]
    for row in (1, 2):
        left, centre, right = left + near[row, 0], centre + near[row, 1], right + near[row, 2]
    above, below = near[0, 0] + near[0, 1] + near[0, 2], near[2, 0] + near[2, 1] + near[2, 2]
    middle = near[1, 0] + near[1, 1] + near[1, 2]
    slope_x, slope_y = (right - left) / 6, (below - above) / 6
    bend_x, bend_y = (left + right - 2 * centre) / 3, (above + below - 2 * middle) / 3
    twist = (near[0, 0] + near[2, 2] - near[0, 2] - near[2, 0]) / 4
    determinant = bend_x * bend_y - twist * twist
    x = (twist * slope_y - bend_y * slope_x) / determinant
    y = (twist * slope_x - bend_x * slope_y) / determinant
    if not (determinant > 0 and bend_x < 0):
        return 0.0, 0.0, 0.0
    # As cpcorr: a fit with no top nearby leaves the whole pixel.
    nearby = max(abs(x), abs(y)) <= 1
    return x if nearby else 0.0, y if nearby else 0.0, math.sqrt(determinant)


@inlined
def _is_significant(peak: float, curvature: float, area: float) -> bool:
    """Smooth patches have few independent grains, and match well by chance (Fisher's z)."""
    grains = area * curvature / (math.pi * peak)
    return grains * math.atanh(min(peak, BEST_CREDIBLE)) ** 2 >= SIGNIFICANCE**2


@lean
def read_peak(
    coefficients: Map, row_peaks: Map, area: float, limits: Any, fit: bool
) -> tuple[int, float, float, float]:
    """The status, the peak, and its x and y counted from the first lag.

    `area` is that of the patches compared; `limits` has the least peak and its margin over any
    other. A margin of 0 accepts the highest peak, however doubtful. `row_peaks` is scratch.
    """
    minpeak, margin = limits[0], limits[1]
    rows, top = len(coefficients), 1
    for row in range(1, rows - 1):
        row_peaks[row] = _row_peak(coefficients, row)
        top = row if row_peaks[row] > row_peaks[top] else top
    peak, left = row_peaks[top], 1
    while coefficients[top, left] < peak:
        left += 1
    near = coefficients[top - 1 : top + 2, left - 1 : left + 2]
    if peak == 0:
        return FLAT, 0.0, 0.0, 0.0
    if peak < minpeak:
        return WEAK, peak, 0.0, 0.0
    if min(near[0, 0], near[0, 2], near[2, 0], near[2, 2]) == UNSEARCHED:
        return AT_EDGE, peak, 0.0, 0.0
    x, y, curvature = _vertex(near)
    if margin and not _is_significant(peak, curvature, area):
        return WEAK, peak, 0.0, 0.0
    bar = peak - min(margin, max((MISFIT_RATIO - 1) * (1 - peak), LEAST_MARGIN))
    for row in range(1, rows - 1):
        if row_peaks[row] > bar and _has_rival(coefficients, row, bar, top, left):
            return WEAK, peak, 0.0, 0.0
    return GOOD, peak, left - 1 + x * fit, top - 1 + y * fit
