"""`Centroider`: Shack-Hartmann slopes from plain arrays."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numba
import numpy as np
from numpy.typing import ArrayLike, NDArray

from fpsframe.errors import BadInput
from fpsframe.gpu.arrays import on_host, within_reach
from fpsframe.gpu.devices import open_gpu
from fpsframe.native.compiler import compiled, specialised
from fpsframe.native.memory import pointer
from fpsframe.native.shortcut import no_shortcut, shortcut

from ..images import Shape, same_shape_misfit
from ..mvm.kernel import MVM
from . import cpu
from .geometry import MAX_CELL_SIDE, SCALARS, Geometry
from .slopes import Recipe, finish

_FLOAT, _BOOL = np.dtype(np.float32), np.dtype(np.bool_)
_NO_IMAGE = np.zeros((0, 0), np.float32)


class Slopes(NamedTuple):
    slopes: NDArray[np.float32]  # (2 n_source, n, n): for each source x, then y; or (2, K)
    flux: NDArray[np.float32]  # (n_source, n, n), or (K,)
    valid: NDArray[np.bool_]  # like the flux; where it is False the slope is 0


@compiled
def centroid(
    scalars: Any, cells: cpu.Cells, recipe: Recipe, frame: Any, slopes: Any, flux: Any, valid: Any
) -> bool:
    """One frame on the CPU, into contiguous arrays of any shape. See `finish`."""
    cpu.measure(cells, frame, scalars.bias, scalars.threshold, scalars.minarea > 0)
    return finish_into(scalars, recipe, cells.moments, slopes, flux, valid)


@compiled
def finish_into(
    scalars: Any, recipe: Recipe, moments: Any, slopes: Any, flux: Any, valid: Any
) -> bool:
    by_cell, by_axis = recipe.allowed.shape, recipe.centroids.shape
    outputs = slopes.reshape(by_axis), flux.reshape(by_cell), valid.reshape(by_cell)
    return finish(scalars, recipe, moments, *outputs)


@compiled
def _centroid_at(
    scalars: Any, cells: cpu.Cells, recipe: Recipe, shape: Shape, like: Any, places: Any
) -> None:
    frame = numba.carray(pointer(places[0]), shape, like.dtype)
    slopes = numba.carray(pointer(places[1]), recipe.centroids.shape, np.float32)
    flux = numba.carray(pointer(places[2]), recipe.allowed.shape, np.float32)
    valid = numba.carray(pointer(places[3]), recipe.allowed.shape, np.uint8)
    centroid(scalars, cells, recipe, frame, slopes, flux, valid)


def generator_state(seed: int | None) -> NDArray[np.uint64]:
    return np.asarray(np.random.SeedSequence(seed).generate_state(1, np.uint64), np.uint64)


class Centroider:
    """The slope of each cell: `(sum(w x) / sum(w) - c0) * units`, and likewise for y.

    A pixel's weight is `w = max((pixel - bias - dark) * flat - threshold, 0)`.
    The sources' n_lenslet² cells of n_pixel² are stacked along the frame's rows. With `centres`,
    (K, 2) as x and y, the cells lie around those instead, and `n_lenslet` is not used.

    cx0, cy0, reference: c0, in pixels within the cell; by default its centre. `reference` is
        shaped like the slopes, or like those of one source.
    mask, minflux, minarea: a cell is valid if it is not masked, has light, at least so much of it,
        and has it spread over at least so many pixels, which a hot pixel has not.
    filter: a matrix applied to each source's slopes. noise: the Gaussian sigma added last.
    swapxy: the first slope is along the rows, as in GMT's CEO.

    `scalars` holds the numbers, and may be changed. Call it from one thread at a time.
    """

    def __init__(
        self,
        n_lenslet: int | None,
        n_pixel: int,
        threshold: float = 0,
        *,
        n_source: int = 1,
        centres: ArrayLike | None = None,
        dark: ArrayLike | None = None,
        flat: ArrayLike | None = None,
        bias: float = 0,
        cx0: float | None = None,
        cy0: float | None = None,
        reference: ArrayLike | None = None,
        units: float = 1,
        mask: ArrayLike | None = None,
        minflux: float = 0,
        minarea: float = 0,
        filter: ArrayLike | None = None,
        noise: float = 0,
        seed: int | None = None,
        swapxy: bool = False,
        gpu: int | None = None,
    ) -> None:
        if dark is not None and np.shape(dark) == ():
            bias, dark = bias + float(on_host(dark, "dark")), None
        named = {"centres": centres, "dark": dark, "flat": flat}
        named |= {"reference": reference, "mask": mask, "filter": filter}
        arrays = {name: on_host(value, name) for name, value in named.items() if value is not None}
        listed = len(np.atleast_1d(arrays["centres"])) if "centres" in arrays else 0
        self.geometry = geometry = Geometry(n_lenslet or 0, n_pixel, n_source, listed)
        numbers = (threshold, bias, minflux, minarea, units, noise)
        if reasons := _objections(geometry, arrays, numbers):
            raise BadInput("cannot prepare the centroider", reasons)
        self.scalars = np.rec.array([numbers], [(name, float) for name in SCALARS])[0]

        c0 = np.full((n_source, 2, geometry.cells), (n_pixel - 1) / 2, np.float32)
        self._origins = None
        if listed:
            self._origins = np.floor(arrays["centres"] - (n_pixel - 1) / 2 + 0.5)
            c0[0] = (arrays["centres"] - self._origins).T[:: -1 if swapxy else 1]
        for axis, value in enumerate((cx0, cy0)):
            c0[:, axis] = c0[:, axis] if value is None else value
        if "reference" in arrays:
            c0[:] = arrays["reference"].reshape(-1, 2, geometry.cells)
        allowed = np.ones((n_source, geometry.cells), np.uint8)
        if "mask" in arrays:
            allowed[:] = arrays["mask"].reshape(-1, geometry.cells) != 0
        self._filter = MVM(arrays["filter"], gpu) if "filter" in arrays else None
        plan, unfiltered = self._filter.plan if self._filter else 0, np.zeros_like(c0[0])
        state = generator_state(seed)
        self.recipe = Recipe(bool(swapxy), allowed, c0, np.zeros_like(c0), plan, unfiltered, state)

        # float32 arrays are used in place, so that a running loop can rewrite them.
        self._dark, self._flat = (
            np.ascontiguousarray(arrays.get(name, _NO_IMAGE), np.float32)
            for name in ("dark", "flat")
        )
        self._device, self._shape = None if gpu is None else open_gpu(gpu), cast(Shape, ())
        self._for_card = [
            within_reach(_NO_IMAGE if image is None else image, name, self._device)
            for name, image in (("dark", dark), ("flat", flat))
            if self._device is not None
        ]
        self._slope_shape, self._flux_shape = geometry.slope_shape, geometry.flux_shape
        self._dtype: object = None  # of the frames that the shortcut takes
        self._finish: Any = None
        self._shortcut: Callable[[Any], Any] = no_shortcut
        self.lay_out(max(self._dark.shape, self._flat.shape) if listed else geometry.frame_shape)

    def lay_out(self, shape: Shape) -> cpu.Cells:
        """The cells of frames of this shape. A list of centres leaves the shape open until now."""
        if shape != self._shape:
            side, (rows, columns) = self.geometry.n_pixel, shape
            if self._origins is None:
                per_band, corners = self.geometry.n_lenslet, np.arange(0, rows, side) * columns
            else:
                inside = ((self._origins >= 0) & (self._origins + side <= (columns, rows))).all(
                    axis=1
                )
                flat_index = self._origins[:, 1] * columns + self._origins[:, 0]
                per_band, corners = 1, np.where(inside, flat_index, cpu.OUTSIDE).astype(np.int64)
            self._cells = cpu.lay_out(int(side), int(per_band), corners, self._dark, self._flat)
            self._shape, self.on_gpu = shape, None
            self._dtype, self._shortcut = None, no_shortcut
            if self._device is not None:
                from .gpu import GpuMoments

                self.on_gpu = GpuMoments(self._cells, shape, self._for_card, self._device)
                self._card_job = functools.lru_cache(2)(self.on_gpu.job)
        return self._cells

    def _check(self, shape: Shape) -> None:
        reason = self.geometry.frame_misfit(shape)
        for calibration in (self._dark, self._flat):
            if calibration.size and not reason:
                reason = same_shape_misfit(shape, calibration.shape, "the dark's or the flat's")
        if reason:
            raise BadInput(f"the frame's {reason}")
        self.lay_out(shape)

    def __call__(self, frame: Any) -> Slopes:
        """For one frame, or a batch (B, rows, columns); then each result has that axis first."""
        return self._shortcut(frame) or self._for_any(frame)

    def _for_any(self, frame: Any) -> Slopes:
        frame = within_reach(frame, "the frame", self._device)
        # A last axis of 3 or 4 is colour, unless the grid is that narrow.
        is_batch = frame.ndim == 3 and (frame.shape[2] > 4 or frame.shape[1:] == self._shape)
        frames = frame if is_batch else frame[None]
        self._check(frames.shape[1:])
        slopes = np.empty((len(frames), *self._slope_shape), _FLOAT)
        flux = np.empty((len(frames), *self._flux_shape), _FLOAT)
        valid = np.empty(flux.shape, _BOOL)
        if self.on_gpu:
            self.on_gpu.levels[:] = self.scalars["bias"], self.scalars["threshold"]
            job, moments = self._card_job(len(frames), frames.dtype)
            job.fill(frames, moments)
            for each in zip(moments, slopes, flux, valid, strict=True):
                arguments = (self.scalars, self.recipe, *each)
                self._finish = self._finish or specialised(finish_into, *arguments)
                self._finish(*arguments)
        else:
            for n, one in enumerate(frames):
                self._open_shortcut(one, slopes[n], flux[n], valid[n])
                slopes[n], flux[n], valid[n] = self._shortcut(one)
        return Slopes(slopes, flux, valid) if is_batch else Slopes(slopes[0], flux[0], valid[0])

    def _open_shortcut(self, frame: NDArray[Any], *results: NDArray[Any]) -> None:
        if frame.dtype is not self._dtype:
            fixed = (self.scalars, self._cells, self.recipe, self._shape, np.empty(0, frame.dtype))
            self._shortcut = shortcut(_centroid_at, fixed, frame, results, Slopes)
            self._dtype = frame.dtype

    def close(self) -> None:
        if self._filter:
            self._filter.close()
            self.recipe = self.recipe._replace(filter=0)
            self._dtype, self._shortcut = None, no_shortcut


def _objections(
    geometry: Geometry, arrays: dict[str, Any], numbers: tuple[float, ...]
) -> list[str]:
    counts = {"n_pixel": geometry.n_pixel, "n_source": geometry.n_source}
    counts |= {} if geometry.listed else {"n_lenslet": geometry.n_lenslet}
    reasons = [
        f"{name}: {count!r} is not a whole number from 1 to {MAX_CELL_SIDE}"
        for name, count in counts.items()
        if not (isinstance(count, int | np.integer) and 1 <= count <= MAX_CELL_SIDE)
    ]
    shapes = {name: array.shape for name, array in arrays.items()}
    if geometry.listed and (first := shapes.get("dark", shapes.get("flat"))):
        shapes["frame"] = first
    misfits = {} if reasons else geometry.misfits(shapes)
    reasons += [f"{name}: {reason}" for name, reason in misfits.items() if reason]
    scalars = dict(zip(SCALARS, numbers, strict=True))
    reasons += [f"{name}: it is not finite" for name, n in scalars.items() if not math.isfinite(n)]
    return reasons + [
        f"{name}: it holds NaN or infinite values"
        for name in ("centres", "mask", "filter")
        if name in arrays and not np.isfinite(arrays[name]).all()
    ]
