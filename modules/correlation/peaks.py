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
LEAST_VALLEY, LEAST_FALL, SHOULDER_REACH = 0.12, 0.01, 3

# A Gaussian follows a slanted ridge, where a parabola is off by several tenths of a pixel.
NO_FIT, PARABOLA, GAUSSIAN = range(3)
GAUSSIAN_FLOOR = 0.02  # of the peak; with any value lower, the parabola stands in
GAUSSIAN_REACH = 2.0  # pixels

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
def _is_shoulder(coefficients: Map, row: int, column: int, top: int, left: int) -> bool:
    """Whether a local maximum is only the peak's own ridge, crossing the pixels at a slant."""
    value, steps = coefficients[row, column], max(abs(row - top), abs(column - left))
    for step in range(1, steps):
        y, x = top + (row - top) * step / steps, left + (column - left) * step / steps
        either_side = coefficients[int(y), int(x)], coefficients[math.ceil(y), math.ceil(x)]
        if max(either_side) < value - LEAST_VALLEY:
            return False
    # A ridge that does not fall is an edge, along which there is no telling.
    return bool(steps <= SHOULDER_REACH or coefficients[top, left] - value >= LEAST_FALL * steps)


@inlined
def has_rival(coefficients: Map, row: int, bar: float, top: int, left: int) -> bool:
    """Whether the row has a local maximum above the bar that is not part of the peak."""
    stride = coefficients.shape[1]
    for first in range(1, stride - LANES, LANES):
        at = row * stride + first
        value = around = lanes.load(coefficients, at)
        for start in (at - stride, at, at + stride):
            for offset in (-1, 0, 1):
                around = lanes.at_least(around, lanes.load(coefficients, start + offset))
        summits = value + (value - around) * 1e30  # what is below a neighbour sinks out of sight
        if lanes.largest(summits) > bar:
            for lane in range(LANES):
                is_summit = lanes.lane(summits, lane) > bar
                if is_summit and not _is_shoulder(coefficients, row, first + lane, top, left):
                    return True
    return False


@inlined
def rival_bar(peak: float, margin: float) -> float:
    return peak - min(margin, max((MISFIT_RATIO - 1) * (1 - peak), LEAST_MARGIN))


@inlined
def _three(values: Map, logarithmic: bool) -> tuple[float, float, float]:
    a, b, c = float(values[0]), float(values[1]), float(values[2])
    return (math.log(a), math.log(b), math.log(c)) if logarithmic else (a, b, c)


@inlined
def _vertex(near: Map, logarithmic: bool) -> tuple[float, float, float]:
    """The top of the least-squares quadratic through 3x3 values: x, y, and its mean curvature."""
    above, middle = _three(near[0], logarithmic), _three(near[1], logarithmic)
    below = _three(near[2], logarithmic)
    left, right = above[0] + middle[0] + below[0], above[2] + middle[2] + below[2]
    slope_x, slope_y = (right - left) / 6, (sum(below) - sum(above)) / 6
    bend_x = (left + right - 2 * (above[1] + middle[1] + below[1])) / 3
    bend_y = (sum(above) + sum(below) - 2 * sum(middle)) / 3
    twist = (above[0] + below[2] - above[2] - below[0]) / 4
    determinant = bend_x * bend_y - twist * twist
    if not (determinant > 0 and bend_x < 0):
        return math.inf, math.inf, 0.0
    x = (twist * slope_y - bend_y * slope_x) / determinant
    y = (twist * slope_x - bend_x * slope_y) / determinant
    return x, y, math.sqrt(determinant) * (near[1, 1] if logarithmic else 1)


@inlined
def _is_significant(peak: float, curvature: float, area: float) -> bool:
    """Smooth patches have few independent grains, and match well by chance (Fisher's z)."""
    grains = area * curvature / (math.pi * peak)
    return grains * math.atanh(min(peak, BEST_CREDIBLE)) ** 2 >= SIGNIFICANCE**2


@lean
def read_peak(
    coefficients: Map, row_peaks: Map, area: float, limits: Any, fit: int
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
    lowest = min(
        min(_three(near[0], False)), min(_three(near[1], False)), min(_three(near[2], False))
    )
    logarithmic = fit == GAUSSIAN and lowest > GAUSSIAN_FLOOR * peak
    x, y, curvature = _vertex(near, logarithmic)
    has_top = fit != NO_FIT and max(abs(x), abs(y)) <= (GAUSSIAN_REACH if logarithmic else 1)
    if margin and not (_is_significant(peak, curvature, area) and (has_top or fit == NO_FIT)):
        return WEAK, peak, 0.0, 0.0
    bar = rival_bar(peak, margin)
    for row in range(1, rows - 1):
        if row_peaks[row] > bar and has_rival(coefficients, row, bar, top, left):
            return WEAK, peak, 0.0, 0.0
    return GOOD, peak, left - 1 + (x if has_top else 0), top - 1 + (y if has_top else 0)
