"""The product on the CPU, with the matrix stored so that memory is read in one sweep.

Rows go in tall blocks of 64, where a vector holds sixteen rows of a column: the input is read
least often that way, and no lanes are added up. Of the rows left over, a vector holds sixteen
columns of one. Either way a block has four strands of vectors, which are interleaved; but those of
a matrix that is too large for the cache lie apart, since memory then serves a core faster.
"""

from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from fpsframe.native import lanes
from fpsframe.native.bound import Bound
from fpsframe.native.compiler import compiled, inlined
from fpsframe.native.lanes import LANES
from fpsframe.native.memory import aligned_zeros, pointer
from fpsframe.native.team import Team, even_shares

_TALL_ROWS = 4 * LANES
_WIDE_ROWS = 4
_RUN_COLUMNS = 128  # summed apart, since one long float32 sum loses precision
_PREFETCH_AHEAD = 256  # elements of a strand
_APART_BYTES, _APART_COLUMNS = 2**24, 1024  # the least of each for strands that lie apart
_LEAST_BYTES_PER_THREAD = 128 * 1024  # below this, handing over costs more than it saves

Floats = NDArray[np.float32]
Strands = tuple[int, int]  # the gap between two, in elements; the pace along one, in vectors
_INTERLEAVED = (LANES, 4)


class CpuProduct:
    """`multiply` sets `y` to `weights @ x`, which it reads from the address in `source`."""

    path = "cpu"

    def __init__(self, weights: NDArray[Any], threads: int) -> None:
        rows, columns = weights.shape
        self.x = aligned_zeros(columns, np.float32)
        self.y = aligned_zeros(rows, np.float32)
        threads = min(threads, weights.nbytes // _LEAST_BYTES_PER_THREAD)
        is_apart = weights.nbytes >= _APART_BYTES and columns >= _APART_COLUMNS
        self.source = np.array([self.x.ctypes.data])
        jobs = [
            Bound(
                _multiply,
                *(_packed(weights[share], is_apart), is_apart),
                *(self.source, columns, lanes.whole_vectors(columns)),
                *(self.y[share], _new_switch()),
            )
            for share in even_shares(rows, threads, _WIDE_ROWS)
        ]
        self._team = Team(jobs)
        self.multiply, self.close = self._team.together, self._team.close


def _new_switch() -> NDArray[np.bool_]:
    return aligned_zeros(1, np.bool_)  # each thread's on a cache line of its own


def _packed(weights: NDArray[Any], is_apart: bool) -> NDArray[Any]:
    """Tall blocks as (column, row), wide ones as (vector, row, lane), then rows as they are.

    With strands apart, tall blocks are (strand, column, lane), and all other rows as they are.
    """
    rows, columns = weights.shape
    tall_rows, width = rows - rows % _TALL_ROWS, lanes.whole_vectors(columns)
    packed = aligned_zeros(tall_rows * columns + (rows - tall_rows) * width, weights.dtype)
    height = LANES if is_apart else _TALL_ROWS
    tall = packed[: tall_rows * columns].reshape(tall_rows // height, columns, height)
    tall[:] = weights[:tall_rows].reshape(len(tall), height, columns).swapaxes(1, 2)
    rest = packed[tall.size :].reshape(rows - tall_rows, width)
    rest[:, :columns] = weights[tall_rows:]
    if not is_apart:
        for first in range(0, len(rest) - _WIDE_ROWS + 1, _WIDE_ROWS):
            block = rest[first : first + _WIDE_ROWS].reshape(_WIDE_ROWS, width // LANES, LANES)
            block.ravel()[:] = block.swapaxes(0, 1).flatten()
    return packed.view(np.uint16 if packed.dtype == np.float16 else np.float32)


@inlined
def _add_products(weights: NDArray[Any], at: int, strands: Strands, inputs: Any, sums: Any) -> Any:
    """A vector of weights from each strand, with its own input and its own sum."""
    gap, pace = strands
    for strand in range(4):
        lanes.prefetch(weights, at + strand * gap + pace * _PREFETCH_AHEAD)
    return (
        sums[0] + inputs[0] * lanes.load_weights(weights, at),
        sums[1] + inputs[1] * lanes.load_weights(weights, at + gap),
        sums[2] + inputs[2] * lanes.load_weights(weights, at + 2 * gap),
        sums[3] + inputs[3] * lanes.load_weights(weights, at + 3 * gap),
    )


@inlined
def _four(vector: Any) -> Any:
    return vector, vector, vector, vector


@inlined
def _tall_block(weights: NDArray[Any], strands: Strands, x: Floats, y: Floats, row: int) -> None:
    (_, pace), columns = strands, x.size
    a = b = c = d = lanes.full(0)
    for first in range(0, columns, _RUN_COLUMNS):
        run = _four(lanes.full(0))
        for column in range(first, min(first + _RUN_COLUMNS, columns)):
            inputs = _four(lanes.full(x[np.uint64(column)]))
            at = row * columns + column * LANES * pace
            run = _add_products(weights, at, strands, inputs, run)
        a, b, c, d = a + run[0], b + run[1], c + run[2], d + run[3]
    for part, sums in enumerate((a, b, c, d)):
        lanes.store(y, row + part * LANES, sums)


@inlined
def _wide_block(
    weights: NDArray[Any], strands: Strands, start: int, x: Floats, y: Floats, row: int
) -> None:
    _, pace = strands
    sums, whole = _four(lanes.full(0)), x.size - x.size % LANES
    for column in range(0, whole, LANES):
        inputs = _four(lanes.load(x, column))
        sums = _add_products(weights, start + column * pace, strands, inputs, sums)
    if whole < x.size:
        inputs = _four(lanes.load_first(x, whole, x.size - whole))
        sums = _add_products(weights, start + whole * pace, strands, inputs, sums)
    for part, one in enumerate(sums):
        y[row + part] = lanes.total(one)


@inlined
def _one_row(weights: NDArray[Any], start: int, x: Floats) -> Any:
    sums, fours = _four(lanes.full(0)), x.size - x.size % (4 * LANES)
    for at in range(0, fours, 4 * LANES):
        first, second = lanes.load(x, at), lanes.load(x, at + LANES)
        inputs = first, second, lanes.load(x, at + 2 * LANES), lanes.load(x, at + 3 * LANES)
        sums = _add_products(weights, start + at, _INTERLEAVED, inputs, sums)
    total = sums[0] + sums[1] + sums[2] + sums[3]
    for at in range(fours, x.size, LANES):
        total += lanes.load_first(x, at, x.size - at) * lanes.load_weights(weights, start + at)
    return lanes.total(total)


@compiled
def _multiply(
    weights: NDArray[Any],
    is_apart: bool,
    source: Any,
    columns: int,
    width: int,
    y: Floats,
    backwards: Any,
) -> None:
    """Blocks are taken each way in turn, so that those which were last are still in the cache."""
    x = numba.carray(pointer(source[0]), columns, np.float32)
    backwards[0] = not backwards[0]
    tall, wide = y.size // _TALL_ROWS, y.size % _TALL_ROWS // _WIDE_ROWS
    tall_rows = tall * _TALL_ROWS
    for turn in range(tall + wide):
        block = tall + wide - 1 - turn if backwards[0] else turn
        row = block * _TALL_ROWS if block < tall else tall_rows + (block - tall) * _WIDE_ROWS
        start = tall_rows * columns + (row - tall_rows) * width
        # Four calls, so that interleaved strands are compiled with their constants.
        if block < tall and is_apart:
            _tall_block(weights, (LANES * columns, 1), x, y, row)
        elif block < tall:
            _tall_block(weights, _INTERLEAVED, x, y, row)
        elif is_apart:
            _wide_block(weights, (width, 1), start, x, y, row)
        else:
            _wide_block(weights, _INTERLEAVED, start, x, y, row)
    for row in range(y.size - y.size % _WIDE_ROWS, y.size):
        y[row] = _one_row(weights, tall_rows * columns + (row - tall_rows) * width, x)
