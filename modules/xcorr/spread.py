"""`SpreadXCorr`: `XCorr` for an image of which each rank has a band of rows, and none the whole."""

import math
from typing import Any

import numpy as np
from mpi4py import MPI
from numpy.typing import NDArray

from fpsframe.errors import BadInput
from fpsframe.gpu.arrays import on_host
from fpsframe.native.lanes import whole_vectors
from fpsframe.native.memory import aligned_zeros
from fpsframe.ranks.exchange import fetch_rows
from fpsframe.ranks.place import Place

from ..correlation.parameters import MARGIN, MINPEAK
from ..correlation.status import FLAT, GOOD, NOT_FINITE
from ..correlation.transform import cut_centred, level_gain
from .geometry import surface_shape
from .kernel import unit_of
from .spread_shift import SpreadShift
from .spread_transform import SpreadTransform

Floats = NDArray[np.float32]


class SpreadXCorr:
    """All ranks call each method together, and give the `rows` of an image that are theirs."""

    def __init__(self, place: Place, shape: tuple[int, ...], shift: bool, surface: bool) -> None:
        self._place, self._shape = place, shape
        self.limits = np.array([MINPEAK, MARGIN])  # may be changed in place
        self._transform = transform = SpreadTransform(place.comm, shape, shift or surface)
        self.rows = transform.rows
        self._count = self.rows.stop - self.rows.start
        self._patch = aligned_zeros(tuple(map(whole_vectors, (self._count, shape[1]))), np.float32)
        self._shift = SpreadShift(place.comm, shape, self.rows, transform.lags) if shift else None
        self._has_products = False

    def set_reference(self, band: NDArray[Any]) -> None:
        band = on_host(band, "the reference")
        extremes = self._place.comm.allgather((band.min(), band.max()))
        self._gain, self._unit = level_gain(np.array(extremes)), unit_of(band.dtype)
        self._energy = self._centre(band, self._gain)
        with self._place.agreeing():
            if not math.isfinite(self._energy):
                raise BadInput("the reference holds NaN or infinite values")
        self._transform.set_reference(self._patch)
        if self._shift:
            self._shift.set_reference(self._patch, self._energy)

    def _centre(self, band: NDArray[Any], gain: float) -> float:
        """Put the band in the patch, less the whole image's mean, and give the whole's energy."""
        patch = self._patch[: self._count]
        energy = cut_centred(band, 0, 0, band.shape[1], gain, patch)
        # A band's mean is its first pixel less that one's excess, so that flat stays exactly flat.
        own = (float(band[0, 0]), float(patch[0, 0]), band.size, energy)
        firsts, excesses, sizes, energies = np.array(self._place.comm.allgather(own)).T
        with np.errstate(all="ignore"):
            means = (firsts - firsts[0]) * gain - excesses
            offsets = means - np.average(means, weights=sizes)
            patch[:, : band.shape[1]] += np.float32(offsets[self._place.rank])
            return float(np.sum(energies + sizes * offsets**2))

    def compare(self, band: NDArray[Any]) -> tuple[float, float, float, int]:
        """The score, dx, dy and status."""
        band = on_host(band, "the image")
        energy = self._centre(band, self._gain * unit_of(band.dtype) / self._unit)
        self._has_products = 0 < energy < math.inf and self._energy > 0
        if not self._has_products:
            return 0, math.nan, math.nan, FLAT if math.isfinite(energy) else NOT_FINITE
        peak = self._place.comm.allreduce(self._transform.correlate(self._patch), MPI.MAX)
        score = min(peak, self._energy) / max(peak, self._energy)
        if not self._shift:
            return score, math.nan, math.nan, GOOD
        return score, *self._shift.find(self._patch, energy, self._transform.products, self.limits)

    def collect_surface(self, surface: Floats | None) -> None:
        """Of the last image, on the rank that gives room for it."""
        rows, columns = surface_shape(self._shape)
        products, first = self._transform.products, self._transform.lags.start
        lags = rows // 2 - np.arange(0 if surface is None else rows)
        whole = np.zeros((len(lags), products.shape[1]), np.float32)
        if self._has_products:
            held = products[: len(self._transform.lags)]
            fetch_rows(self._place.comm, held, first, lags, whole)
            whole[:, :columns] /= self._energy
        if surface is not None:
            surface[:] = whole[:, columns - 1 :: -1]
