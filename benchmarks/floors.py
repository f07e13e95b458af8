"""The least that one core needs to read some bytes, or to do some FFTs."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fpsframe import compiled
from fpsframe.native import lanes
from fpsframe.native.memory import aligned_zeros

_FLOPS_A_TURN = 8 * 2 * lanes.REGISTER


@compiled(checked=False)
def _add(flat: Any, at: int, ahead: int, sums: Any) -> Any:
    lanes.prefetch(flat, at + ahead)
    return sums + lanes.load(flat, at)


@compiled(checked=False)
def read(flat: Any, out: Any, repeats: int) -> None:
    """Every byte is read, and no more is done. Past the cache, four places at once are quicker."""
    turns = flat.size // 64
    gap, step = (16 * turns, 16) if flat.nbytes >= 2**24 else (16, 64)
    ahead = 16 * step
    for _ in range(repeats):
        a = b = c = d = lanes.full(0)
        for at in range(0, turns * step, step):
            a, b = _add(flat, at, ahead, a), _add(flat, at + gap, ahead, b)
            c, d = _add(flat, at + 2 * gap, ahead, c), _add(flat, at + 3 * gap, ahead, d)
        out[0] += lanes.total(a) + lanes.total(b) + lanes.total(c) + lanes.total(d)


def reading(size: int, repeats: int) -> Callable[[], None]:
    return partial(read, aligned_zeros(size // 4, np.float32), np.zeros(1, np.float32), repeats)


@compiled(checked=False)
def _multiply_and_add(turns: int, x: float) -> Any:
    factor = lanes.register(x)
    a, b, c, d = factor + 1, factor + 2, factor + 3, factor + 4
    e, f, g, h = factor + 5, factor + 6, factor + 7, factor + 8
    for _ in range(turns):
        a, b, c, d = a * factor + 1, b * factor + 1, c * factor + 1, d * factor + 1
        e, f, g, h = e * factor + 1, f * factor + 1, g * factor + 1, h * factor + 1
    return lanes.total(a + b + c + d + e + f + g + h)


def correlating(count: int, pixels: int) -> Callable[[], Any]:
    """The textbook's 2.5 N log2 N operations for a real FFT, each way, at the core's peak rate."""
    flops = count * 2 * 2.5 * pixels * math.log2(pixels)
    return partial(_multiply_and_add, int(flops / _FLOPS_A_TURN), 0.5)
