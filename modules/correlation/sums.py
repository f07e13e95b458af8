"""Sums of pixels and of their squares over any rectangle, from running totals in float64."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fpsframe.native.compiler import inlined, lean

Totals = NDArray[np.float64]  # (2, rows + 1, columns + 1), with zeros first along both axes


def blank_totals(rows: int, columns: int) -> Totals:
    return np.zeros((2, rows + 1, columns + 1))


@lean
def fill_totals(patch: NDArray[Any], totals: Totals) -> None:
    for row in range(totals.shape[1] - 1):
        line, above, here = patch[row], totals[:, row, 1:], totals[:, row + 1, 1:]
        plain = squares = 0.0
        for column in range(totals.shape[2] - 1):
            value = np.float64(line[column])
            plain, squares = plain + value, squares + value * value
            here[0, column], here[1, column] = above[0, column] + plain, above[1, column] + squares


@inlined
def _box(table: Any, top: Any, bottom: Any, left: Any, right: Any) -> Any:
    return table[bottom, right] - table[top, right] - table[bottom, left] + table[top, left]


@inlined
def sum_and_energy(totals: Totals, top: int, bottom: int, left: int, right: int) -> tuple[Any, Any]:
    """The rectangle's sum, and its sum of squares about its own mean."""
    edges = np.uint64(top), np.uint64(bottom), np.uint64(left), np.uint64(right)
    plain = _box(totals[0], *edges)
    area = float(bottom - top) * np.int32(right - left)  # AVX2 cannot convert vectors of int64
    return plain, _box(totals[1], *edges) - plain * plain / area
