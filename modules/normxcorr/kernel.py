"""`NormXCorr`: follows points of a base image through other images."""

import functools
from collections.abc import Callable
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
from ..correlation.status import OUTSIDE
from ..images import Shape, same_shape_misfit
from . import cpu
from .base import describe_base
from .geometry import (
    MAX_CORRSIZE,
    REFINEMENTS,
    base_misfit,
    grid_lines,
    points_misfit,
)


class Tracks(NamedTuple):
    shift: NDArray[np.float32]  # (N, 2): dx and dy of the content since the base, or NaN
    peak: NDArray[np.float32]  # (N,): the coefficient at the best whole-pixel lag
    status: NDArray[np.uint8]  # (N,): see correlation/status.py


def grid_points(shape: Shape, corrsize: int, step: int) -> NDArray[np.float64]:
    """(x, y) of a grid over all of an image that can be searched, row by row."""
    ys, xs = (np.array(grid_lines(length, corrsize, step), np.float64) for length in shape)
    return np.stack(np.meshgrid(xs, ys), axis=-1).reshape(-1, 2)


class NormXCorr:
    """At each point, seeks (2c+1)² pixels of an image in (4c+1)² of the base, as MATLAB's cpcorr.

    points: (N, 2), x then y.
    refine: "gradient" fits an affine subset, to a few thousandths of a pixel; "quadratic" fits the
        peak, which is quicker but leans towards whole pixels; "none" gives whole pixels.
    minpeak, margin: a match must reach the first, and stand the second above any other peak.
    track: each template follows its point from call to call, so the motion may grow beyond c.

    Call it from one thread at a time.
    """

    def __init__(
        self,
        base: ArrayLike,
        points: ArrayLike,
        corrsize: int,
        refine: str = "gradient",
        *,
        gpu: int | None = None,
        minpeak: float = MINPEAK,
        margin: float = MARGIN,
        track: bool = True,
    ) -> None:
        self._image = on_host(base, "the base")
        self.points = on_host(points, "the points").astype(np.float64)
        if not (isinstance(corrsize, int | np.integer) and 1 <= corrsize <= MAX_CORRSIZE):
            raise BadInput(f"corrsize {corrsize!r} is not a whole number from 1 to {MAX_CORRSIZE}")
        objections = {
            "base": base_misfit(self._image.shape, corrsize),
            "its pixels": None if np.isfinite(self._image).any() else "none is finite",
            "points": points_misfit(self.points.shape, corrsize),
            "refine": None if refine in REFINEMENTS else f"{refine!r} is none of {REFINEMENTS}",
        }
        if reasons := [f"{name}: {reason}" for name, reason in objections.items() if reason]:
            raise BadInput("cannot prepare the correlation", reasons)
        self._image = self._image.copy()
        self.limits = np.array([minpeak, margin], np.float64)  # may be changed in place
        self._base = describe_base(self._image, self.points, int(corrsize), refine == "gradient")
        offsets = np.zeros((len(self.points), 2), np.int64)
        self._search = cpu.Search(REFINEMENTS.index(refine), bool(track), self.limits, offsets)
        self._device, self._on_gpu = None if gpu is None else open_gpu(gpu), None
        if gpu is None:
            self._scratch = cpu.new_scratch(self._base.corrsize)
            self._spectra = cpu.spectra_of(self._base, self._scratch.transform)
            self._track = by_dtype(cpu.track_points)
        else:
            from .gpu import GpuNormXCorr

            self._on_gpu = GpuNormXCorr(self._base, self._search, self._image.dtype, self._device)
            self._card_job = functools.cache(self._on_gpu.job)

    def _checked(self, image: Any) -> Any:
        if reason := same_shape_misfit(image.shape, self._image.shape, "the base's"):
            raise BadInput(f"the image's {reason}")
        return image

    def __call__(self, image: Any) -> Tracks:
        image = within_reach(image, "the image", self._device)
        out = np.empty((len(self.points), 4), np.float32)
        self._fill(self._checked(image), out)
        return Tracks(out[:, :2], out[:, 2], out[:, 3].astype(np.uint8))

    def _fill(self, image: Any, out: NDArray[Any]) -> None:
        """Rows of dx, dy, peak and status, for an image that is known to fit."""
        if self._on_gpu:
            self._card_job(image.dtype).fill(image, out)
        else:
            known = (self._base, self._spectra, self._search, self._scratch)
            self._track(image.dtype, *known, image, 0, out)

    def job(self, image: NDArray[Any], first: int, out: NDArray[Any]) -> Bound:
        """`_fill` for compiled code: on the CPU for some points from `first`, on a GPU for all."""
        if self._on_gpu:
            return self._on_gpu.job(image.dtype).tied(image, out)
        known = (self._base, self._spectra, self._search, cpu.new_scratch(self._base.corrsize))
        return Bound(cpu.track_points, *known, image, first, out)

    def jobs(self, image: NDArray[Any], out: NDArray[Any], threads: int) -> list[Bound]:
        """A `job` for each thread, or one for the card."""
        shares = even_shares(len(out), 1 if self._on_gpu else threads)
        return [self.job(image, share.start, out[share]) for share in shares]

    def job_with_maps(
        self, image: NDArray[Any], out: NDArray[Any], maps: NDArray[Any]
    ) -> Callable[[], None]:
        def fill() -> None:
            maps[:] = self.maps(image)  # first, before the templates move
            self._fill(image, out)

        self(np.zeros_like(image))  # compiles the kernel
        return fill

    @property
    def offsets(self) -> NDArray[np.int64]:
        """Where each template will be cut next, from its point."""
        return self._on_gpu.offsets() if self._on_gpu else self._search.offsets.copy()

    def reset(self) -> None:
        """Put the templates back on their points."""
        self._search.offsets.fill(0)
        if self._on_gpu:
            self._on_gpu.reset()

    def maps(self, image: Any) -> NDArray[np.float32]:
        """`normxcorr2` of each template, cut at `offsets`, with its window: (N, 6c+1, 6c+1).

        These are the maps that the next call would search. A point whose patches are outside the
        image or not finite has zeros.
        """
        from .full_map import normxcorr2

        image, c = self._checked(on_host(image, "the image")), self._base.corrsize
        maps = np.zeros((len(self.points), 6 * c + 1, 6 * c + 1), np.float32)
        cut_at = self._base.centres + self.offsets
        for point in np.flatnonzero(self._base.statuses != OUTSIDE):
            template = _square(image, cut_at[point], c)
            window = _square(self._image, self._base.centres[point], 2 * c)
            whole = template.shape == (2 * c + 1, 2 * c + 1)
            if whole and np.isfinite(template).all() and np.isfinite(window).all():
                maps[point] = normxcorr2(template, window)
        return maps


def _square(image: NDArray[Any], centre: NDArray[Any], reach: int) -> NDArray[Any]:
    (left, top), (right, bottom) = np.maximum([centre - reach, centre + reach + 1], 0)
    return image[top:bottom, left:right]
