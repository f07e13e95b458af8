"""The product on the CPU, with the matrix stored so that memory is read in one sweep.

Usually a vector holds sixteen columns of a row. If the rows are short, adding up each one's lanes
would take longer than the rest, so a vector then holds sixteen rows of a column.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fpsframe.native import lanes
from fpsframe.native.bound import Bound
from fpsframe.native.compiler import inlined, lean
from fpsframe.native.lanes import LANES
from fpsframe.native.memory import aligned_zeros
from fpsframe.native.team import Team, even_shares

_BLOCK_ROWS = 8
_TALL_BLOCK_ROWS = 4 * LANES
_LANE_SUM_COST = 4  # in vectors multiplied
_MOST_TALL_COLUMNS = 512  # each row has then a single sum, which loses precision as it grows
_PREFETCH_AHEAD = 1024  # elements
_LEAST_BYTES_PER_THREAD = 128 * 1024  # below this, handing over costs more than it saves


class CpuProduct:
    """`multiply` sets `y` to `weights @ x`."""

    path = "cpu"

    def __init__(self, weights: NDArray[Any], threads: int) -> None:
        rows, columns = weights.shape
        self.x = aligned_zeros(lanes.whole_vectors(columns), np.float32)
        self.y = aligned_zeros(rows + -rows % _TALL_BLOCK_ROWS, np.float32)
        threads = min(threads, weights.nbytes // _LEAST_BYTES_PER_THREAD)
        wide_cost = rows * (self.x.size + _LANE_SUM_COST * LANES)
        if columns <= _MOST_TALL_COLUMNS and self.y.size * columns < wide_cost:
            jobs = [
                Bound(_multiply_tall, _by_columns(weights[share]), self.x[:columns], self.y[share])
                for share in even_shares(self.y.size, threads, _TALL_BLOCK_ROWS)
            ]
        else:
            jobs = [
                Bound(_multiply, _interleaved(weights[share]), self.x, self.y[:rows][share])
                for share in even_shares(rows, threads, _BLOCK_ROWS)
            ]
        self._team = Team(jobs)
        self.multiply, self.close = self._team.together, self._team.close


def _interleaved(weights: NDArray[Any]) -> NDArray[Any]:
    """Whole blocks as (block, vector, row, lane), then the odd rows as they are."""
    rows, columns = weights.shape
    vectors, blocks = -(-columns // LANES), rows // _BLOCK_ROWS
    packed = aligned_zeros((rows, vectors * LANES), weights.dtype)
    packed[:, :columns] = weights
    for block in packed[: blocks * _BLOCK_ROWS].reshape(blocks, _BLOCK_ROWS, vectors, LANES):
        block.ravel()[:] = block.swapaxes(0, 1).flatten()
    return _as_numba_takes_it(packed)


def _by_columns(weights: NDArray[Any]) -> NDArray[Any]:
    """As (block, column, row), with rows of zeros to fill the last block."""
    rows, columns = weights.shape
    blocks = -(-rows // _TALL_BLOCK_ROWS)
    packed = aligned_zeros((blocks, columns, _TALL_BLOCK_ROWS), weights.dtype)
    whole = np.pad(weights, ((0, -rows % _TALL_BLOCK_ROWS), (0, 0)))
    packed[:] = whole.reshape(blocks, _TALL_BLOCK_ROWS, columns).swapaxes(1, 2)
    return _as_numba_takes_it(packed)


def _as_numba_takes_it(packed: NDArray[Any]) -> NDArray[Any]:
    return packed.ravel().view(np.uint16 if packed.dtype == np.float16 else np.float32)


@inlined
def _accumulate(weights: NDArray[Any], at: int, inputs: Any, sums: Any) -> Any:
    lanes.prefetch(weights, at + _PREFETCH_AHEAD)
    return sums + inputs * lanes.load_weights(weights, at)


@lean
def _multiply(weights: NDArray[Any], x: NDArray[np.float32], y: NDArray[np.float32]) -> None:
    at = 0
    for first in range(0, y.size - _BLOCK_ROWS + 1, _BLOCK_ROWS):
        s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = lanes.full(0)
        for column in range(0, x.size, LANES):
            inputs = lanes.load(x, column)
            s0 = _accumulate(weights, at, inputs, s0)
            s1 = _accumulate(weights, at + LANES, inputs, s1)
            s2 = _accumulate(weights, at + 2 * LANES, inputs, s2)
            s3 = _accumulate(weights, at + 3 * LANES, inputs, s3)
            s4 = _accumulate(weights, at + 4 * LANES, inputs, s4)
            s5 = _accumulate(weights, at + 5 * LANES, inputs, s5)
            s6 = _accumulate(weights, at + 6 * LANES, inputs, s6)
            s7 = _accumulate(weights, at + 7 * LANES, inputs, s7)
            at += _BLOCK_ROWS * LANES
        for row, sums in enumerate((s0, s1, s2, s3, s4, s5, s6, s7)):
            y[first + row] = lanes.total(sums)
    for row in range(y.size - y.size % _BLOCK_ROWS, y.size):
        # Four sums, or each product would wait for the one before.
        s0 = s1 = s2 = s3 = lanes.full(0)
        fours = x.size - x.size % (4 * LANES)
        for column in range(0, fours, 4 * LANES):
            s0 = _accumulate(weights, at, lanes.load(x, column), s0)
            s1 = _accumulate(weights, at + LANES, lanes.load(x, column + LANES), s1)
            s2 = _accumulate(weights, at + 2 * LANES, lanes.load(x, column + 2 * LANES), s2)
            s3 = _accumulate(weights, at + 3 * LANES, lanes.load(x, column + 3 * LANES), s3)
            at += 4 * LANES
        for column in range(fours, x.size, LANES):
            s0 = _accumulate(weights, at, lanes.load(x, column), s0)
            at += LANES
        y[row] = lanes.total(s0 + s1 + s2 + s3)


@lean
def _multiply_tall(weights: NDArray[Any], x: NDArray[np.float32], y: NDArray[np.float32]) -> None:
    at = 0
    for first in range(0, y.size, _TALL_BLOCK_ROWS):
        s0 = s1 = s2 = s3 = lanes.full(0)
        for column in range(x.size):
            inputs = lanes.full(x[column])
            s0 = _accumulate(weights, at, inputs, s0)
            s1 = _accumulate(weights, at + LANES, inputs, s1)
            s2 = _accumulate(weights, at + 2 * LANES, inputs, s2)
            s3 = _accumulate(weights, at + 3 * LANES, inputs, s3)
            at += _TALL_BLOCK_ROWS
        for part, sums in enumerate((s0, s1, s2, s3)):
            lanes.store(y, first + part * LANES, sums)
