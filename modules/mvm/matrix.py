"""From a modes cube to the smallest matrix that gives the same product."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fpsframe.errors import BadInput

from .geometry import EXPAND, Geometry

_FLOAT16_PEAK_EXPONENT = 15


class Matrix(NamedTuple):
    weights: NDArray[Any]  # live rows × live columns, as stored
    rows: NDArray[np.uint32]  # the output of each row
    columns: NDArray[np.uint32]  # the input of each column
    row_scales: NDArray[np.float64]  # what each row's sum must be multiplied by
    inverse_norms: NDArray[np.float64]  # for every output


def reduce_modes(
    modes: NDArray[Any],
    geometry: Geometry,
    mask: NDArray[Any] | None,
    modenorm: bool,
    precision: str,
) -> Matrix:
    """Drop the rows and columns that are masked or all zero: reading them is what takes time."""
    with np.errstate(over="ignore"):
        full = modes.reshape(geometry.planes, -1).astype(np.float32, copy=False)
    if geometry.axmode == EXPAND:
        full = full.T
    live = full != 0
    if mask is not None:
        if not np.isfinite(mask).all():
            raise BadInput("the mask holds NaN or infinite values")
        live &= mask.reshape((-1, 1) if geometry.masks_outputs(mask.shape) else (1, -1)) != 0
    rows, columns = (np.flatnonzero(live.any(axis)).astype(np.uint32) for axis in (1, 0))
    weights = full if len(rows) == len(full) else full[rows]
    if len(columns) < full.shape[1]:
        weights = weights.take(columns, axis=1)
    if bad := weights.size - np.count_nonzero(np.isfinite(weights)):
        raise BadInput(f"the modes hold {bad} values that are NaN, infinite or beyond float32")

    inverse_norms = np.full(geometry.outputs, 0.0 if modenorm else 1.0)
    if modenorm:
        inverse_norms[rows] = 1 / np.einsum("ij,ij->i", weights, weights, dtype=np.float64)
    row_scales = np.ones(len(rows))
    if precision == "float16" and weights.size:
        # float16 has little range, so each row is moved to the top of it by a power of two.
        shifts = _FLOAT16_PEAK_EXPONENT - np.frexp(np.abs(weights).max(axis=1))[1]
        weights = np.ldexp(weights, shifts[:, None]).astype(np.float16)
        row_scales = np.ldexp(row_scales, -shifts)
    return Matrix(weights, rows, columns, row_scales, inverse_norms)
