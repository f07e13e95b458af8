"""`XCorr`: how like a reference each image is, and how far it has moved."""

import functools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fpsframe.errors import BadInput
from fpsframe.gpu.arrays import on_host, within_reach
from fpsframe.gpu.devices import open_gpu
from fpsframe.native.bound import Bound
from fpsframe.native.compiler import by_dtype
from fpsframe.native.team import even_shares

from ..correlation.parameters import MARGIN, MINPEAK
from ..correlation.transform import level_gain
from . import cpu
from .geometry import images_misfit, reference_misfit, surface_shape

_PIXELS_AT_ONCE = 2**26  # bounds the card's memory, whatever the size of the batch


class Match(NamedTuple):
    score: NDArray[np.float32]  # (B,): 1 for the reference itself; 0 for a flat image
    shift: NDArray[np.float32]  # (B, 2): dx and dy of the content, or NaN
    status: NDArray[np.uint8]  # (B,): see correlation/status.py
    surface: NDArray[np.float32] | None  # (B, 2h - 1, 2w - 1): C / a by shift, zero in the middle


def unit_of(dtype: Any) -> float:
    return 1 / 255 if dtype.itemsize == 1 else 1.0


class XCorr:
    """Cross-correlates images, less their means and padded with zeros, with one reference.

    `score = min(p / a, a / p)`, with p the peak and a the reference's own; 8-bit values count as
    v / 255. The shift is the peak of Pearson's coefficient over overlaps of at least half, since
    the padding would pull the raw peak of a smooth scene towards zero. It is flagged unless that
    peak reaches `minpeak` and stands `margin` above any other.

    Call it from one thread at a time.
    """

    def __init__(
        self,
        reference: ArrayLike,
        shift: bool = True,
        *,
        gpu: int | None = None,
        surface: bool = False,
        minpeak: float = MINPEAK,
        margin: float = MARGIN,
    ) -> None:
        image = on_host(reference, "the reference")
        if reason := reference_misfit(image.shape):
            raise BadInput(f"the reference's {reason}")
        self.shape, self.has_surface, self._unit = image.shape, surface, unit_of(image.dtype)
        self.limits = np.array([minpeak, margin], np.float64)  # may be changed in place
        turn = gpu is None and cpu.is_quicker_turned(*image.shape)
        self._reference = cpu.describe_reference(image, level_gain(image), shift, turn)
        if not np.isfinite(self._reference.energy):
            raise BadInput("the reference holds NaN or infinite values")
        self._device, self._on_gpu = None if gpu is None else open_gpu(gpu), None
        if gpu is None:
            self._scratch = cpu.new_scratch(self._reference, self.has_surface)
            self._spectrum = cpu.spectrum_of(self._reference, self._scratch.transform)
            self._compare = by_dtype(cpu.compare_all)
        else:
            from .gpu import GpuXCorr

            self._on_gpu = GpuXCorr(
                self._reference, image.dtype, self.limits, surface, self._device
            )
            self._card_job = functools.lru_cache(2)(self._on_gpu.job)

    def __call__(self, images: Any) -> Match:
        """For one image, or a batch (B, h, w)."""
        images = within_reach(images, "the image", self._device)
        if reason := images_misfit(images.shape, self.shape):
            raise BadInput(f"the image's {reason}")
        images = images.reshape(-1, *self.shape)
        out = np.empty((len(images), 4), np.float32)
        surfaces = np.empty(
            (len(images) * self.has_surface, *surface_shape(self.shape)), np.float32
        )
        self._fill(images, out, surfaces)
        surface = surfaces if self.has_surface else None
        return Match(out[:, 0], out[:, 1:3], out[:, 3].astype(np.uint8), surface)

    def _fill(self, images: Any, out: NDArray[Any], surfaces: NDArray[Any]) -> None:
        if not self._on_gpu:
            arguments = self._arguments(self._scratch, images, out, surfaces)
            return self._compare(images.dtype, *arguments)
        at_once = max(_PIXELS_AT_ONCE // (self.shape[0] * self.shape[1]), 1)
        for start in range(0, len(images), at_once):
            part, *outputs = (array[start : start + at_once] for array in (images, out, surfaces))
            self._card_job(len(part), part.dtype, self._unit_of(part)).fill(part, *outputs)
        return None

    def job(self, images: NDArray[Any], out: NDArray[Any], surfaces: NDArray[Any]) -> Bound:
        """Fills rows of score, dx, dy and status from a batch that is known to fit."""
        if self._on_gpu:
            job = self._on_gpu.job(len(images), images.dtype, self._unit_of(images))
            return job.tied(images, out, surfaces)
        scratch = cpu.new_scratch(self._reference, self.has_surface)
        return Bound(cpu.compare_all, *self._arguments(scratch, images, out, surfaces))

    def jobs(
        self, images: NDArray[Any], out: NDArray[Any], surfaces: NDArray[Any], threads: int
    ) -> list[Bound]:
        """A `job` for each thread, or one for the card."""
        shares = even_shares(len(images), 1 if self._on_gpu else threads)
        return [self.job(images[share], out[share], surfaces[share]) for share in shares]

    def _unit_of(self, images: Any) -> float:
        return unit_of(images.dtype) / self._unit

    def _arguments(self, scratch: cpu.Scratch, images: Any, *outputs: Any) -> tuple[Any, ...]:
        unit = self._unit_of(images)
        return self._reference, self._spectrum, scratch, images, unit, self.limits, *outputs
