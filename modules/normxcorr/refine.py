"""Inverse-compositional Gauss-Newton with an affine subset (Baker and Matthews 2004).

Each turn warps the image onto the base's subset f and fits it as `a (f + J step) + b`, which is
the step of the zero-mean normalised criterion. The warp is then composed with the step's inverse.
"""

import math
from typing import Any, NamedTuple

from numpy.typing import NDArray

from fpsframe.native import lanes
from fpsframe.native.compiler import inlined, lean
from fpsframe.native.lanes import LANES, REGISTER

from ..correlation.fft import Floats
from ..correlation.status import GOOD, NOT_CONVERGED, NOT_FINITE, OUTSIDE
from .base import TERMS, Base
from .spline import fill_coefficients, sample

MOST_TURNS = 20
TOLERANCE = 1e-3  # pixels, at the subset's corners
FURTHEST = 1.5  # pixels from the correlation's peak


class Warp(NamedTuple):
    """Subset pixel (x, y) lies at (u + xx x + xy y, v + yx x + yy y) from the patch's middle."""

    u: float
    xx: float
    xy: float
    v: float
    yx: float
    yy: float


@inlined
def _reach(warp: Warp, c: int) -> tuple[float, float]:
    return c * (abs(warp.xx) + abs(warp.xy)), c * (abs(warp.yx) + abs(warp.yy))


@inlined
def _strip_sums(base: Base, point: int, patch: Floats, warp: Warp, x: int, count: int) -> Any:
    """Down `count` columns from x: the warped image times 1, f, each gradient, and each times y."""
    c, middle, stride = base.corrsize, patch.shape[1] // 2, base.image.shape[1]
    x0, y0 = base.centres[point, 0], base.centres[point, 1]
    pivot, plane = base.image[y0, x0], base.image.size
    plain = with_f = along_x = along_y = x_by_y = y_by_y = lanes.register(0)
    for y in range(-c, c + 1):
        to_x = middle + warp.u + warp.xx * x + warp.xy * y
        to_y = middle + warp.v + warp.yx * x + warp.yy * y
        g = sample(patch, to_x, to_y, warp.xx - 1, warp.yx, count)
        at = (y0 + y) * stride + x0 + x
        gx, gy = g * lanes.load(base.gradients, at), g * lanes.load(base.gradients, plane + at)
        plain, with_f = plain + g, with_f + g * (lanes.load(base.image, at) - pivot)
        along_x, along_y = along_x + gx, along_y + gy
        x_by_y, y_by_y = x_by_y + gx * y, y_by_y + gy * y
    return plain, with_f, along_x, along_y, x_by_y, y_by_y


@inlined
def _projections(base: Base, point: int, patch: Floats, warp: Warp) -> Any:
    """The warped image's dot product with each of the base's terms."""
    c = base.corrsize
    count = min(int(1 / max(abs(warp.xx - 1), abs(warp.yx), 1 / LANES)) + 1, REGISTER)
    s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = lanes.register(0)
    for x in range(-c, c + 1, count):
        used, xs = min(count, c + 1 - x), lanes.numbers() + x
        plain, with_f, along_x, along_y, x_by_y, y_by_y = _strip_sums(
            base, point, patch, warp, x, used
        )
        along_x, along_y = lanes.first(along_x, used, 0), lanes.first(along_y, used, 0)
        s0, s1 = s0 + lanes.first(plain, used, 0), s1 + lanes.first(with_f, used, 0)
        s2, s3, s4 = s2 + along_x, s3 + along_x * xs, s4 + lanes.first(x_by_y, used, 0)
        s5, s6, s7 = s5 + along_y, s6 + along_y * xs, s7 + lanes.first(y_by_y, used, 0)
    t = lanes.total
    return t(s0), t(s1), t(s2), t(s3), t(s4), t(s5), t(s6), t(s7)


@inlined
def _coefficient(fit: Any, term: int, projections: Any) -> Any:
    total = 0.0
    for other in range(TERMS):
        total += fit[term, other] * projections[other]
    return total


@inlined
def _step(fit: Any, projections: Any) -> Warp:
    contrast = _coefficient(fit, 1, projections)
    scale = 1 / contrast if contrast > 0 else math.nan
    return Warp(
        _coefficient(fit, 2, projections) * scale,
        _coefficient(fit, 3, projections) * scale + 1,
        _coefficient(fit, 4, projections) * scale,
        _coefficient(fit, 5, projections) * scale,
        _coefficient(fit, 6, projections) * scale,
        _coefficient(fit, 7, projections) * scale + 1,
    )


@inlined
def _after_undoing(warp: Warp, step: Warp) -> Warp:
    scale = 1 / (step.xx * step.yy - step.xy * step.yx)
    xx, xy = warp.xx * step.yy - warp.xy * step.yx, warp.xy * step.xx - warp.xx * step.xy
    yx, yy = warp.yx * step.yy - warp.yy * step.yx, warp.yy * step.xx - warp.yx * step.xy
    xx, xy, yx, yy = xx * scale, xy * scale, yx * scale, yy * scale
    return Warp(
        warp.u - xx * step.u - xy * step.v, xx, xy, warp.v - yx * step.u - yy * step.v, yx, yy
    )


@lean
def _converge(base: Base, point: int, patch: Floats, warp: Warp) -> tuple[bool, Warp]:
    c, room = base.corrsize, patch.shape[1] // 2 - 4
    for _ in range(MOST_TURNS):
        reach_x, reach_y = _reach(warp, c)
        if not (abs(warp.u) + reach_x <= room and abs(warp.v) + reach_y <= room):
            break
        step = _step(base.fits[point], _projections(base, point, patch, warp))
        warp = _after_undoing(warp, step)
        moved_x = abs(step.u) + c * (abs(step.xx - 1) + abs(step.xy))
        moved_y = abs(step.v) + c * (abs(step.yx) + abs(step.yy - 1))
        if moved_x < TOLERANCE and moved_y < TOLERANCE:
            return True, warp
    return False, warp


@lean
def refine(
    base: Base, point: int, image: NDArray[Any], dx: float, dy: float, patch: Floats, turned: Floats
) -> tuple[int, float, float]:
    """The status and the point's shift, from a first guess at it."""
    c, (rows, columns) = base.corrsize, image.shape
    whole_x, whole_y = math.floor(dx + 0.5), math.floor(dy + 0.5)
    x, y = base.centres[point, 0] + whole_x, base.centres[point, 1] + whole_y
    if not (c <= x < columns - c and c <= y < rows - c):
        return OUTSIDE, dx, dy
    fill_coefficients(image, x, y, base.gain, patch, turned)
    if not math.isfinite(patch[0, 0]):  # the filter spreads one bad pixel over all of it
        return NOT_FINITE, dx, dy
    guess = Warp(dx - whole_x, 1.0, 0.0, dy - whole_y, 0.0, 1.0)
    converged, warp = _converge(base, point, patch, guess)
    # The peak belongs to the template's place in the base, so strain moves it too.
    strain = max(abs(warp.xx - 1) + abs(warp.xy), abs(warp.yx) + abs(warp.yy - 1))
    strayed = max(abs(warp.u - guess.u), abs(warp.v - guess.v)) > FURTHEST + c * strain
    if not converged or strayed:
        return NOT_CONVERGED, dx, dy
    off_x, off_y = base.remainders[point, 0], base.remainders[point, 1]
    dx = whole_x + warp.u + (warp.xx - 1) * off_x + warp.xy * off_y
    return GOOD, dx, whole_y + warp.v + warp.yx * off_x + (warp.yy - 1) * off_y
