"""`C[k] = sum(reference[x + k] * patch[x])` in two dimensions, from the reference's spectrum.

Along y, 2R real rows become R complex ones, `(row[n] + i row[n + R]) exp(i pi n / 2R)`: the right-
angle convolution, which halves the work and needs no untangling of the spectrum. Its only effect is
that lags which wrap around along y change sign. Columns go through the FFT sixteen at a time; then
sixteen rows at a time are turned on their side, transformed, multiplied and brought back.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fpsframe.native import lanes
from fpsframe.native.compiler import inlined, lean
from fpsframe.native.lanes import LANES, whole_vectors
from fpsframe.native.memory import aligned_zeros

from . import fft
from .fft import ELEMENT, Complex, Fft, Floats, get, put, root, times, times_conjugate


class Transform(NamedTuple):
    """A plan with its scratch memory, for one thread."""

    down: Fft  # of R elements
    across: Fft
    twist: Floats
    strips: Floats  # (16 columns, R elements)
    line: Floats  # the elements of 16 rows

    @property
    def spectrum_size(self) -> int:
        return 2 * self.down.length * self.across.length


def transform_size(rows: int, columns: int) -> tuple[int, int]:
    """R and the width, for at least so many rows and columns, padding included."""
    return fft.good_length(-(-rows // 2), multiple_of=LANES), fft.good_length(columns)


def plan_transform(rows: int, columns: int) -> Transform:
    half, width = transform_size(rows, columns)
    return Transform(
        fft.plan_fft(half),
        fft.plan_fft(width),
        fft.unit_circle(np.arange(half) / (4 * half)),
        aligned_zeros(2 * half * whole_vectors(width), np.float32),
        aligned_zeros(whole_vectors(width) * ELEMENT, np.float32),
    )


def level_gain(image: NDArray[Any]) -> float:
    """A power of two that brings an image's contrast near 1, so that its squares fit float32."""
    finite = image[np.isfinite(image)] if image.dtype.kind == "f" else image
    contrast = float(finite.max()) - float(finite.min()) if finite.size else 0.0
    return 2.0 ** -min(max(math.frexp(contrast)[1], -120), 120)


@inlined
def pixels(image: NDArray[Any], at: int) -> Any:
    """Sixteen pixels from a flat index, or those that there are before the array ends."""
    if at + LANES <= image.size:
        return lanes.load(image, at)
    return lanes.load_first(image, at, image.size - at)


@lean
def cut_centred(
    image: NDArray[Any], top: int, left: int, columns: int, gain: float, patch: Floats
) -> float:
    """Fill `patch` with a part of the image less its mean, times `gain`; give its sum of squares.

    The patch's rows are whole vectors, and end in zeros. A flat part gives exactly 0.
    """
    rows, stride = patch.shape
    corner = top * image.shape[1] + left
    # Taking out one pixel's value first is exact, and keeps a large offset from costing digits.
    pivot, total = lanes.full(image[top, left]), 0.0
    for column in range(0, columns, LANES):
        sums = lanes.full(0)
        for row in range(rows):
            value = pixels(image, corner + row * image.shape[1] + column) - pivot
            value = lanes.first(value * gain, columns - column, 0)
            lanes.store(patch, row * stride + column, value)
            sums += value
        total += lanes.total(sums)
    mean, energy = total / (rows * columns), 0.0
    for column in range(0, columns, LANES):
        squares = lanes.full(0)
        for row in range(rows):
            value = lanes.first(
                lanes.load(patch, row * stride + column) - mean, columns - column, 0
            )
            lanes.store(patch, row * stride + column, value)
            squares += value * value
        energy += lanes.total(squares)
    return energy


@lean
def transform_columns(plan: Transform, patch: Floats) -> None:
    rows, stride = patch.shape
    half, zero = plan.down.length, lanes.full(0)
    for strip in range(stride // LANES):
        start = strip * half * ELEMENT
        for n in range(half):
            at = n * stride + strip * LANES
            low = lanes.load(patch, at) if n < rows else zero
            high = lanes.load(patch, at + half * stride) if n + half < rows else zero
            put(plan.strips, start + n * ELEMENT, times((low, high), root(plan.twist, n)))
        fft.forward(plan.down, plan.strips, start)


@inlined
def _turn(source: Floats, start: int, target: Floats, to: int) -> None:
    for part in (0, LANES):
        lanes.transpose(source, start + part, ELEMENT, target, to + part, ELEMENT)


@inlined
def _transform_rows(plan: Transform, first_row: int, strips: int) -> None:
    for strip in range(strips):
        start = (strip * plan.down.length + first_row) * ELEMENT
        _turn(plan.strips, start, plan.line, strip * LANES * ELEMENT)
    for at in range(strips * LANES * ELEMENT, plan.across.length * ELEMENT, LANES):
        lanes.store(plan.line, at, lanes.full(0))
    fft.forward(plan.across, plan.line, 0)


@lean
def fill_spectrum(plan: Transform, reference: Floats, spectrum: Floats) -> None:
    """`reference` has rows of whole vectors. The inverse transform's scale is folded in."""
    transform_columns(plan, reference)
    scale = 1 / (plan.down.length * plan.across.length)
    fill_rows_spectrum(plan, reference.shape[1] // LANES, scale, spectrum)


@lean
def fill_rows_spectrum(plan: Transform, filled: int, scale: float, spectrum: Floats) -> None:
    """The second pass, over the `filled` strips that the first has left."""
    width = plan.across.length * ELEMENT
    for band in range(plan.down.length // LANES):
        _transform_rows(plan, band * LANES, filled)
        for at in range(0, width, LANES):
            lanes.store(spectrum, band * width + at, lanes.load(plan.line, at) * scale)


@inlined
def correlate(plan: Transform, spectrum: Floats, patch: Floats, columns: int) -> None:
    """Leave the first `columns` lags along x in the plan, for `lags` to read."""
    transform_columns(plan, patch)
    strips = (columns + LANES - 1) // LANES
    multiply_rows(plan, spectrum, patch.shape[1] // LANES, strips)
    restore_columns(plan, strips)


@inlined
def multiply_rows(plan: Transform, spectrum: Floats, filled: int, strips: int) -> None:
    """The second pass, the product and the way back, from `filled` strips to `strips`."""
    half, width = plan.down.length, plan.across.length * ELEMENT
    for band in range(half // LANES):
        _transform_rows(plan, band * LANES, filled)
        for at in range(0, width, ELEMENT):
            # The next band's, or the next point's, arrives while the transforms run.
            lanes.prefetch(spectrum, (band + 1) * width + at)
            lanes.prefetch(spectrum, (band + 1) * width + at + LANES)
            put(
                plan.line, at, times_conjugate(get(spectrum, band * width + at), get(plan.line, at))
            )
        fft.backward(plan.across, plan.line, 0)
        for strip in range(strips):
            start = (strip * half + band * LANES) * ELEMENT
            _turn(plan.line, strip * LANES * ELEMENT, plan.strips, start)


@inlined
def restore_columns(plan: Transform, strips: int) -> None:
    for strip in range(strips):
        fft.backward(plan.down, plan.strips, strip * plan.down.length * ELEMENT)


@inlined
def lags(plan: Transform, row: int, column: int) -> Complex:
    """Sixteen lags from `column`, a multiple of 16: at `row` along y, and at `row - R`."""
    at = (column // LANES * plan.down.length + row) * ELEMENT
    ahead, wrapped = times_conjugate(get(plan.strips, at), root(plan.twist, row))
    return ahead, 0 - wrapped
