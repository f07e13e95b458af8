"""`correlation.transform` over ranks, with an all-to-all between its two passes, there and back.

Its first pass runs down sixteen columns at a time, and a rank has whole rows. So it is given the
image turned on its side: a strip is sixteen rows, and "across" is the image's y.
"""

import math
from typing import Any

import numpy as np
from mpi4py import MPI
from numpy.typing import NDArray

from fpsframe.native import lanes
from fpsframe.native.compiler import lean
from fpsframe.native.lanes import LANES, whole_vectors
from fpsframe.native.memory import aligned_zeros
from fpsframe.native.team import even_shares
from fpsframe.ranks.exchange import transpose

from ..correlation.fft import ELEMENT, Floats
from ..correlation.transform import (
    Transform,
    fill_rows_spectrum,
    multiply_rows,
    plan_transform,
    restore_columns,
    transform_columns,
)
from .cpu import largest_product


def _vectors(count: int) -> int:
    return whole_vectors(count) // LANES


def _length(share: slice) -> int:
    return int(share.stop - share.start)


def most_ranks(shape: tuple[int, ...]) -> int:
    """Each needs sixteen rows for one pass, and sixteen columns for the other."""
    return min(map(_vectors, shape))


class SpreadTransform:
    """This rank has `rows` of an image. `products[i, columns - 1 + kx]` is C at `lags[i]`, kx."""

    def __init__(self, comm: MPI.Comm, shape: tuple[int, ...], keeps_products: bool) -> None:
        (rows, self._columns), self._comm, rank = shape, comm, comm.rank
        # The reference is moved down by whole strips, so that the lags come out in order.
        self._lead = lead = _vectors(rows - 1)
        first, second = plan_transform(2 * self._columns, 1), plan_transform(1, lead * LANES + rows)
        half = first.down.length
        self._elements = even_shares(half, comm.size, LANES)
        self._row_strips = even_shares(_vectors(rows), comm.size)
        self._lag_strips = even_shares(lead + _vectors(rows), comm.size)
        own_rows, own_lags = self._row_strips[rank], self._lag_strips[rank]
        self.rows = slice(own_rows.start * LANES, min(own_rows.stop * LANES, rows))
        self.lags = range(
            (own_lags.start - lead) * LANES, min((own_lags.stop - lead) * LANES, rows)
        )

        strips, elements = max(_length(own_rows), _length(own_lags)), _length(self._elements[rank])
        kept = (len(self.lags), 2 * self._columns - 1) if keeps_products else (0, 0)
        # Each stage reads one piece of memory and writes the other.
        self._own_strips, self.products = _overlaid((strips, half, ELEMENT), _padded(*kept))
        self._all_strips, self._turned_patch, self._turned_products = _overlaid(
            (lead + _vectors(rows), elements, ELEMENT),
            _padded(self._columns, _length(self.rows)),
            _padded(*kept[::-1]),
        )
        self._first = first._replace(strips=self._own_strips.ravel())
        self._second = second._replace(
            down=second.down._replace(length=elements), strips=self._all_strips.ravel()
        )
        self._spectrum = aligned_zeros(self._second.spectrum_size, np.float32)

    def _first_pass(self, patch: Floats, lead: int) -> int:
        """Leave the patch's strips in all ranks' second plans, after `lead`; give their end."""
        _turn(patch, self._turned_patch)
        transform_columns(self._first, self._turned_patch[: self._columns])
        end = lead + self._row_strips[-1].stop
        own, shares = self._own_strips[: len(patch) // LANES], (self._row_strips, self._elements)
        transpose(self._comm, own, self._all_strips[lead:end], 0, shares)
        return int(end)

    def set_reference(self, patch: Floats) -> None:
        """A patch has this rank's rows, and is whole vectors both ways."""
        strips = self._first_pass(patch, self._lead)
        self._all_strips[: self._lead] = 0
        scale = 1 / (self._first.down.length * self._second.across.length)
        fill_rows_spectrum(self._second, strips, scale, self._spectrum)

    def correlate(self, patch: Floats) -> float:
        """The largest of this rank's products."""
        strips = self._first_pass(patch, 0)
        _multiply_rows(self._second, self._spectrum, strips, len(self._all_strips))
        own = self._own_strips[: _vectors(len(self.lags))]
        transpose(self._comm, self._all_strips, own, 1, (self._lag_strips, self._elements))
        _restore_columns(self._first, len(own))
        peak = largest_product(self._first, self._turned_products, self._columns, len(self.lags))
        _turn(self._turned_products, self.products)
        return float(peak)


def _padded(*lengths: int) -> tuple[int, ...]:
    return tuple(map(whole_vectors, lengths))


def _overlaid(*shapes: tuple[int, ...]) -> list[NDArray[Any]]:
    memory = aligned_zeros(max(map(math.prod, shapes)), np.float32)
    return [memory[: math.prod(shape)].reshape(shape) for shape in shapes]


# The kernel has these two inlined, where Python cannot call them.
@lean
def _multiply_rows(plan: Transform, spectrum: Floats, filled: int, strips: int) -> None:
    multiply_rows(plan, spectrum, filled, strips)


@lean
def _restore_columns(plan: Transform, strips: int) -> None:
    restore_columns(plan, strips)


@lean
def _turn(source: Floats, target: Floats) -> None:
    rows, columns = source.shape
    for row in range(0, rows, LANES):
        for column in range(0, columns, LANES):
            start, to = row * columns + column, column * rows + row
            lanes.transpose(source, start, columns, target, to, rows)
