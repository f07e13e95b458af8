"""Each cell's moments on the CPU.

Sums run down the image's columns, sixteen at a time whatever the cells' width. Then the column
sums of sixteen cells are turned on their side, so that those cells are added up together too.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fpsframe.native import lanes
from fpsframe.native.compiler import inlined, lean
from fpsframe.native.lanes import LANES, whole_vectors
from fpsframe.native.memory import aligned_zeros

FLUX, MOMENT_X, MOMENT_Y, SQUARES = range(4)
OUTSIDE = -1
_AHEAD = 3 * LANES

Floats = NDArray[np.float32]


class Cells(NamedTuple):
    """Cells lie side by side in bands: a row of lenslets, or one cell of a list."""

    side: int
    per_band: int
    corners: NDArray[np.int64]  # the flat index of each band's first pixel, or OUTSIDE
    dark: Floats  # these two are like the frame, or empty
    flat: Floats
    columns: Floats  # scratch: the sum, moment in y and squares of each column of each cell
    moments: Floats  # (4, cells)


def lay_out(side: int, per_band: int, corners: NDArray[Any], dark: Floats, flat: Floats) -> Cells:
    count = whole_vectors(per_band * len(corners))
    return Cells(
        side,
        per_band,
        corners,
        dark,
        flat,
        aligned_zeros((3, whole_vectors(count * side) + LANES), np.float32),
        aligned_zeros((4, count), np.float32),
    )


@inlined
def _read(array: NDArray[Any], at: int, near_end: bool) -> Any:
    return (
        lanes.load_first(array, at, min(array.size - at, LANES))
        if near_end
        else lanes.load(array, at)
    )


@inlined
def _sum_columns(
    cells: Cells, frame: Any, at: int, to: int, levels: Any, wants_squares: bool, near_end: bool
) -> None:
    """From the bottom row up, so that adding the running sum to itself gives the moment."""
    sums = moments = squares = lanes.full(0)
    before_flat, after_flat = levels
    # Many cores can multiply and add beside their plain sums, and a known 0 would cost a mask.
    zero, one = lanes.opaque(0), lanes.opaque(1)
    top, at = at, at + (cells.side - 1) * frame.shape[1]
    while at >= top:  # a counted loop would be unrolled, at a loss for so few rows
        lanes.prefetch(frame, at + _AHEAD)
        value = _read(frame, at, near_end) * one - before_flat
        if cells.dark.size:
            lanes.prefetch(cells.dark, at + _AHEAD)
            value -= _read(cells.dark, at, near_end)
        if cells.flat.size:
            lanes.prefetch(cells.flat, at + _AHEAD)
            value = value * _read(cells.flat, at, near_end) - after_flat
        weight = lanes.at_least(value, zero)
        sums, moments, squares = sums + weight, moments + sums * one, squares + weight * weight
        at -= frame.shape[1]
    stride = cells.columns.shape[1]
    lanes.store(cells.columns, to, sums)
    lanes.store(cells.columns, stride + to, moments)
    if wants_squares:
        lanes.store(cells.columns, 2 * stride + to, squares)


@inlined
def _sum_cells(cells: Cells, quantity: int, first: int) -> tuple[Any, Any]:
    """For sixteen cells, the sum of a quantity over their columns, and its moment in x."""
    start = quantity * cells.columns.shape[1] + first * cells.side
    sums = moments = lanes.full(0)
    for left in range((cells.side - 1) // 4 * 4, -1, -4):
        columns = lanes.four_columns(cells.columns, start + left, cells.side)
        for column in range(3, -1, -1):
            if left + column < cells.side:
                sums, moments = sums + columns[column], moments + sums
    return sums, moments


@lean
def measure(
    cells: Cells, frame: NDArray[Any], bias: float, threshold: float, squares: bool
) -> None:
    """Fill `cells.moments`; its squares only if they are wanted."""
    width = cells.per_band * cells.side
    # With no flat between them, one subtraction does for both.
    levels = lanes.full(bias if cells.flat.size else bias + threshold), lanes.full(threshold)
    last_whole_start = frame.size - (cells.side - 1) * frame.shape[1] - LANES
    for band, corner in enumerate(cells.corners):
        # A band's last vector spills into the next band's place, which is filled after it.
        for column in range(0, width, LANES):
            at, to = corner + column, band * width + column
            if corner == OUTSIDE:
                lanes.store(cells.columns, to, lanes.full(0))
            elif at > last_whole_start:
                _sum_columns(cells, frame, at, to, levels, True, True)
            elif squares:
                _sum_columns(cells, frame, at, to, levels, True, False)
            else:
                _sum_columns(cells, frame, at, to, levels, False, False)
    count = cells.moments.shape[1]
    for first in range(0, count, LANES):
        flux, moment_x = _sum_cells(cells, 0, first)
        lanes.store(cells.moments, FLUX * count + first, flux)
        lanes.store(cells.moments, MOMENT_X * count + first, moment_x)
        lanes.store(cells.moments, MOMENT_Y * count + first, _sum_cells(cells, 1, first)[0])
        if squares:
            lanes.store(cells.moments, SQUARES * count + first, _sum_cells(cells, 2, first)[0])
