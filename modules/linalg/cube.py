"""From a cube and its masks to the matrix that is decomposed, and back."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fpsframe.errors import BadInput
from fpsframe.gpu.arrays import on_host, to_host

from .geometry import misfits
from .job import Array, Job


class Axis:
    """The planes or the pixels of a cube, and which of them take part."""

    def __init__(self, length: int, mask: NDArray[Any] | None) -> None:
        self.length = length
        self.live = np.arange(length) if mask is None else np.flatnonzero(mask)


class Cube:
    """`matrix * scale` is the cube's planes as rows, less `mean` if it is centred.

    Planes and pixels that are masked or all zero are left out: they would only add singular values
    of 0, and rounding errors where the result is exactly 0. The matrix peaks near 1, so that
    its squares can neither overflow nor vanish.
    """

    def __init__(self, job: Job, cube: Any, masks: Mapping[str, Any], centred: bool) -> None:
        self._xp, self._fetch = job.xp, job.fetch
        values = job.load(cube, "the cube")
        self.shape: tuple[int, ...] = values.shape
        self.dtype: np.dtype[Any] = np.result_type(values.dtype, np.float32)  # of the results
        given = _checked_masks(self.shape, masks)
        self.planes = Axis(self.shape[0], given.get("modemask"))
        self.pixels = Axis(math.prod(self.shape[1:]), given.get("mask"))
        values = self._taken(values.reshape(len(values), -1), self.planes.live, self.pixels.live)
        peak = _peak(values)
        if not math.isfinite(peak):
            bad = values.size - int(self._xp.isfinite(values).sum())
            raise BadInput(f"the cube holds {bad} values that are NaN or infinite, and not masked")
        self.mean: NDArray[Any] | None = None
        if centred:
            values = self._centred(values)
            peak = _peak(values)
        if not peak:
            what = "its planes are all the same" if centred else "it is all zero"
            raise BadInput(f"the cube has no modes: {what}{' where not masked' * bool(given)}")
        self.scale = math.ldexp(0.5, math.frexp(peak)[1])  # a power of two rounds nothing
        exact = np.result_type(values.dtype, self.dtype)
        self.matrix = self._xp.divide(self._without_zeros(values), self.scale, dtype=exact)

    def _taken(self, values: Array, rows: NDArray[Any], columns: NDArray[Any]) -> Array:
        for axis, wanted in enumerate((rows, columns)):
            if len(wanted) < values.shape[axis]:
                values = values.take(self._xp.asarray(wanted), axis)
        return values

    def _centred(self, values: Array) -> Array:
        # Going by the first plane leaves a pixel that never changes at exactly 0.
        changes = self._xp.subtract(values, values[0], dtype=np.float64)
        drift = changes.mean(axis=0)
        changes -= drift
        self.mean = self.as_planes((values[0] + drift).astype(self.dtype)[None])[0]
        return changes

    def _without_zeros(self, values: Array) -> Array:
        nonzero = values != 0
        rows, columns = (np.flatnonzero(to_host(nonzero.any(axis))) for axis in (1, 0))
        self.planes.live, self.pixels.live = self.planes.live[rows], self.pixels.live[columns]
        return self._taken(values, rows, columns)

    def spread(self, values: Array, rows: Axis | None, columns: Axis | None) -> NDArray[Any]:
        """On the host, with zeros for the planes or pixels that took no part."""
        for dimension, axis in enumerate((rows, columns)):
            if axis and len(axis.live) < axis.length:
                shape = list(values.shape)
                shape[dimension] = axis.length
                whole = self._xp.zeros(shape, values.dtype)
                whole[(slice(None),) * dimension + (self._xp.asarray(axis.live),)] = values
                values = whole
        return self._fetch(values)

    def as_planes(self, values: Array, rows: Axis | None = None) -> NDArray[Any]:
        """As `spread`, for rows over the pixels, and with each in the shape of a plane."""
        return self.spread(values, rows, self.pixels).reshape(-1, *self.shape[1:])


def require_room(largest: float, dtype: np.dtype[Any], what: str) -> None:
    if not largest < float(np.finfo(dtype).max):
        raise BadInput(f"{what} would overflow {dtype}: scale the cube")


def _peak(values: Array) -> float:
    """NaN if any value is."""
    return max(float(values.max()), -float(values.min()))


def _checked_masks(shape: tuple[int, ...], masks: Mapping[str, Any]) -> dict[str, NDArray[Any]]:
    given = {role: on_host(mask, f"the {role}") for role, mask in masks.items() if mask is not None}
    found = misfits({"cube": shape} | {role: mask.shape for role, mask in given.items()})
    reasons = [f"{role}: {reason}" for role, reason in found.items() if reason]
    for role, mask in given.items():
        if not np.isfinite(mask).all():
            reasons.append(f"{role}: it holds NaN or infinite values")
        elif not mask.any():
            reasons.append(f"{role}: it is all zero, which leaves nothing")
    if reasons:
        raise BadInput("the cube cannot be decomposed", reasons)
    return given
