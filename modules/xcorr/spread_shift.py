"""xcorr's shift, where each rank has some rows of the image, and some of the lags along y."""

import math
from typing import Any

import numpy as np
from mpi4py import MPI
from numpy.typing import NDArray

from fpsframe.native.compiler import inlined, lean
from fpsframe.ranks.exchange import fetch_rows

from ..correlation.fft import Floats
from ..correlation.peaks import (
    GAUSSIAN,
    LEAST_FALL,
    SHOULDER_REACH,
    blank_map,
    has_rival,
    read_peak,
    rival_bar,
)
from ..correlation.status import GOOD, WEAK
from ..correlation.sums import blank_totals, fill_totals
from .cpu import inverse_norm, pearson, searched_reach

Spans = NDArray[np.float64]  # for each lag along y, one row of `Totals` over the rows that overlap


class SpreadShift:
    def __init__(self, comm: MPI.Comm, shape: tuple[int, ...], rows: slice, lags: range) -> None:
        self._comm, (self._height, self._width), self._top = comm, shape, rows.start
        reach = self._height // 2
        self._searched = np.arange(max(lags.start, -reach), min(lags.stop, reach + 1))
        self._first = max(lags.start, -reach)
        self._products_from = self._first - lags.start
        self._totals = blank_totals(rows.stop - rows.start, self._width)
        self._reference, self._image = np.zeros((2, 2, len(self._searched), self._width + 1))
        self._coefficients = self._blank(len(self._searched))

    def _blank(self, lags: int) -> Floats:
        return blank_map(lags, 2 * (self._width // 2) + 1)

    def _fill_spans(self, patch: Floats, lags: NDArray[Any], spans: Spans) -> None:
        """An overlap starts at the first row or ends at the last, so it takes one row of totals."""
        totals = self._totals
        fill_totals(patch, totals)
        bands = np.array(self._comm.allgather(totals[:, -1]))
        rows_above = lags % self._height
        for own, span in zip(totals, spans, strict=True):
            fetch_rows(self._comm, own[:-1], self._top, rows_above, span)
        tops = self._comm.allgather(self._top)
        bands_above = np.searchsorted(tops, rows_above, "right") - 1
        _complete_spans(spans, lags, bands_above, bands.cumsum(axis=0) - bands, bands.sum(axis=0))

    def set_reference(self, patch: Floats, energy: float) -> None:
        self._fill_spans(patch, self._searched, self._reference)
        self._energy = energy

    def find(
        self, patch: Floats, energy: float, products: Floats, limits: NDArray[np.float64]
    ) -> tuple[float, float, int]:
        """dx, dy and the status."""
        self._fill_spans(patch, -self._searched, self._image)
        sums = (self._reference, self._energy, self._image, energy)
        own = products[self._products_from :]
        _fill_coefficients(self._height, self._searched, own, *sums, self._coefficients)
        lag_y, left = self._summit()
        status, peak, x, y = self._read_peak(lag_y, left, limits)
        if status == GOOD and self._is_rivalled(peak, lag_y, left, limits[1]):
            status = WEAK
        if status != GOOD:
            return math.nan, math.nan, status
        return self._width // 2 - (left - 2 + x), -(lag_y - 1 + y), GOOD

    def _summit(self) -> tuple[int, int]:
        """The lag along y, and the map's column, of the first of the highest coefficients."""
        row, left = divmod(int(self._coefficients.argmax()), self._coefficients.shape[1])
        own = (-float(self._coefficients[row, left]), self._first + row - 1, left)
        _, lag_y, left = self._comm.allreduce(own, MPI.MIN)
        return lag_y, left

    def _around(self, lags: range) -> Floats:
        """The map of these lags, from whichever ranks have them."""
        found, held = self._blank(len(lags)), self._coefficients[1:-1]
        fetch_rows(self._comm, held, self._first, np.array(lags, int), found[1:-1])
        return found

    def _read_peak(self, lag_y: int, left: int, limits: Any) -> tuple[int, float, float, float]:
        """All but its rivals can be judged from 3x3 values."""
        near = blank_map(3, 3)
        near[:, 1:4] = self._around(range(lag_y - 1, lag_y + 2))[:, left - 1 : left + 2]
        overlap = self._height * self._width / 2
        return read_peak(near, np.zeros(len(near), np.float32), overlap, limits, GAUSSIAN)

    def _is_rivalled(self, peak: float, lag_y: int, left: int, margin: float) -> bool:
        """Each rank searches its own lags.

        A summit further than `reach` from the peak is a rival whatever lies between them. So a rank
        needs only that many lags more, and a peak beyond those may as well be at their edge.
        """
        reach = max(math.ceil(margin / LEAST_FALL), SHOULDER_REACH) + 1
        first, count = self._first - reach, len(self._searched)
        around = self._around(range(first, first + count + 2 * reach))
        top = min(max(lag_y - first + 1, 1), len(around) - 2)
        found = _any_rival(around, reach + 1, count, peak, margin, top, left)
        return bool(self._comm.allreduce(found, MPI.LOR))


@lean
def _complete_spans(spans: Spans, lags: Any, bands: Any, above: Any, whole: Any) -> None:
    """From totals that start at the top of a band, to those over each lag's overlap."""
    for kind in range(2):
        for row, lag in enumerate(lags):
            for column in range(spans.shape[2]):
                total = spans[kind, row, column] + above[bands[row], kind, column]
                spans[kind, row, column] = total if lag < 0 else whole[kind, column] - total


@inlined
def _overlap(spans: Spans, row: int, lag_x: int, area: int) -> tuple[Any, Any]:
    """Its sum, and its sum of squares about its own mean."""
    left, right = np.uint64(max(lag_x, 0)), np.uint64(spans.shape[2] - 1 + min(lag_x, 0))
    total = spans[0, row, right] - spans[0, row, left]
    return total, spans[1, row, right] - spans[1, row, left] - total * total / area


@lean
def _fill_coefficients(
    rows: int,
    lags: NDArray[np.int64],
    products: Floats,
    reference: Spans,
    reference_energy: float,
    image: Spans,
    image_energy: float,
    coefficients: Floats,
) -> None:
    columns = reference.shape[2] - 1
    for row, lag_y in enumerate(lags):
        reach = searched_reach(rows, columns, lag_y)
        for lag_x in range(-reach, reach + 1):
            area = (rows - abs(lag_y)) * (columns - abs(lag_x))
            before, after = (
                _overlap(reference, row, lag_x, area),
                _overlap(image, row, -lag_x, area),
            )
            covariance = products[row, columns - 1 + lag_x] - before[0] * after[0] / area
            norms = inverse_norm(before[1], reference_energy), inverse_norm(after[1], image_energy)
            coefficients[row + 1, columns // 2 + lag_x + 1] = pearson(covariance, norms)


@lean
def _any_rival(
    coefficients: Floats, first: int, count: int, peak: float, margin: float, top: int, left: int
) -> bool:
    bar = rival_bar(peak, margin)
    for row in range(first, first + count):  # noqa: SIM110
        if has_rival(coefficients, row, bar, top, left):
            return True
    return False
