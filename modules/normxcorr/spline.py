"""Cubic B-spline interpolation of a small part of an image (Unser 1999), many pixels at once."""

import math
from typing import Any

from numpy.typing import NDArray

from fpsframe.native import lanes
from fpsframe.native.compiler import inlined, lean
from fpsframe.native.lanes import LANES, whole_vectors

from ..correlation.fft import Floats
from ..correlation.transform import pixels

POLE = math.sqrt(3) - 2


def patch_side(corrsize: int) -> int:
    """Room for the subset, for its strain, and for the filter's start to fade."""
    return whole_vectors(2 * (corrsize + corrsize // 8 + 6) + 1)


@inlined
def _mirrored(index: int, length: int) -> int:
    index = abs(index)
    return max(min(index, 2 * (length - 1) - index), 0)


@inlined
def _filter_down(patch: Floats, side: int) -> None:
    """The recursive filter along y. Its gain of 6 is left out, as is the spline's 1/6."""
    for column in range(0, side, LANES):
        lanes.store(patch, column, lanes.load(patch, column) * (1 / (1 - POLE)))
    for at in range(side, side * side, LANES):
        lanes.store(patch, at, lanes.load(patch, at) + POLE * lanes.load(patch, at - side))
    last = (side - 1) * side
    for at in range(last, last + side, LANES):
        lanes.store(patch, at, lanes.load(patch, at) * (POLE / (POLE - 1)))
    for at in range(last - LANES, -1, -LANES):
        lanes.store(patch, at, POLE * (lanes.load(patch, at + side) - lanes.load(patch, at)))


@inlined
def _transpose(source: Floats, target: Floats, side: int) -> None:
    for row in range(0, side, LANES):
        for column in range(0, side, LANES):
            lanes.transpose(source, row * side + column, side, target, column * side + row, side)


@lean
def _prefilter(patch: Floats, turned: Floats, side: int) -> None:
    _filter_down(patch, side)
    _transpose(patch, turned, side)
    _filter_down(turned, side)
    _transpose(turned, patch, side)


@lean
def fill_coefficients(
    image: NDArray[Any], x: int, y: int, gain: float, patch: Floats, turned: Floats
) -> None:
    """For the square whose pixel [side / 2, side / 2] is the image's (x, y), less that pixel."""
    rows, columns = image.shape
    side, pivot = len(turned), image[y, x]
    left, top = x - side // 2, y - side // 2
    for row in range(side):
        source = _mirrored(top + row, rows)
        if 0 <= left <= columns - side:
            for column in range(0, side, LANES):
                value = pixels(image, source * columns + left + column)
                lanes.store(patch, row * side + column, (value - pivot) * gain)
        else:
            for column in range(side):
                value = float(image[source, _mirrored(left + column, columns)])
                patch[row, column] = (value - float(pivot)) * gain
    _prefilter(patch, turned, side)


@inlined
def _cubed(value: Any) -> Any:
    value = lanes.at_least(value, lanes.opaque(0))
    return value * value * value


@inlined
def _weights(t: Any) -> tuple[Any, Any, Any, Any, Any]:
    """Six times the spline's weights of the pixels at -1 to 3, for positions t from 0 to 2."""
    before, after = _cubed(1 - t), _cubed(t - 1)
    left, right = _cubed(2 - t) - 4 * before, _cubed(t) - 4 * after
    return before, left, 6 - (before + after) - (left + right), right, after


@inlined
def _along_row(patch: Floats, at: int, weights: Any) -> Any:
    value = weights[0] * lanes.load(patch, at - 1) + weights[1] * lanes.load(patch, at)
    value += weights[2] * lanes.load(patch, at + 1) + weights[3] * lanes.load(patch, at + 2)
    return value + weights[4] * lanes.load(patch, at + 3)


@inlined
def sample(patch: Floats, x: float, y: float, drift_x: float, drift_y: float, count: int) -> Any:
    """Lane n < count of a register gets the value at (x + n + n drift_x, y + n drift_y).

    The drifts over `count` lanes must be at most one pixel. Then five whole vectors a row hold
    every lane's taps, and nothing needs gathering.
    """
    side = patch.shape[1]
    left = int(x + min(drift_x * (count - 1), 0))
    top = int(y + min(drift_y * (count - 1), 0))
    numbers = lanes.register(lanes.numbers())
    across, down = _weights(numbers * drift_x + (x - left)), _weights(numbers * drift_y + (y - top))
    at = top * side + left
    value = down[0] * _along_row(patch, at - side, across) + down[1] * _along_row(patch, at, across)
    value += down[2] * _along_row(patch, at + side, across)
    value += down[3] * _along_row(patch, at + 2 * side, across)
    return value + down[4] * _along_row(patch, at + 3 * side, across)
