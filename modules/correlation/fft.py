"""Sixteen complex FFTs at once, in place, for lengths of the form 2^a 3^b.

Element k of all sixteen lies at `k * ELEMENT`: the real lanes, then the imaginary ones. The forward
transform decimates in frequency and the inverse in time, so neither reorders: a spectrum is in an
order of its own, which a product of two does not mind.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fpsframe.native import lanes
from fpsframe.native.compiler import inlined, lean
from fpsframe.native.lanes import LANES, REGISTER

ELEMENT = 2 * LANES
_SINE_OF_A_THIRD = math.sqrt(3) / 2

Floats = NDArray[np.float32]
Complex = tuple[Any, Any]


class Fft(NamedTuple):
    length: int
    radices: NDArray[np.int64]
    roots: Floats  # exp(-2 pi i k / length), as real and imaginary parts in turn


def good_length(least: int, multiple_of: int = 1) -> int:
    bits = range(least.bit_length() + 5)
    lengths = (2**twos * 3**threes for twos in bits for threes in range(4))
    return int(min(n for n in lengths if n >= least and n % multiple_of == 0))


def unit_circle(turns: NDArray[Any]) -> Floats:
    return np.asarray(np.exp(2j * np.pi * turns), np.complex64).view(np.float32)


def plan_fft(length: int) -> Fft:
    radices, rest = [], length
    for radix in (4, 3, 2):
        while rest % radix == 0:
            radices.append(radix)
            rest //= radix
    # The last pass has no twiddles, so it should be the widest.
    return Fft(length, np.array(radices[::-1], np.int64), unit_circle(-np.arange(length) / length))


@inlined
def get(data: Floats, at: int) -> Complex:
    return lanes.load(data, at), lanes.load(data, at + LANES)


@inlined
def put(data: Floats, at: int, value: Complex) -> None:
    lanes.store(data, at, value[0])
    lanes.store(data, at + LANES, value[1])


@inlined
def times(a: Complex, b: Complex) -> Complex:
    return a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]


@inlined
def times_conjugate(a: Complex, b: Complex) -> Complex:
    return a[0] * b[0] + a[1] * b[1], a[1] * b[0] - a[0] * b[1]


@inlined
def root(roots: Floats, index: int) -> Complex:
    at = np.uint64(2 * index)
    return lanes.full(roots[at]), lanes.full(roots[at + np.uint64(1)])


@inlined
def _sum_and_difference(a: Complex, b: Complex) -> tuple[Complex, Complex]:
    return (a[0] + b[0], a[1] + b[1]), (a[0] - b[0], a[1] - b[1])


@inlined
def _turned(a: Complex, b: Complex, inverse: bool) -> tuple[Complex, Complex]:
    """a - ib and a + ib; the inverse transform has them the other way round."""
    minus, plus = (a[0] + b[1], a[1] - b[0]), (a[0] - b[1], a[1] + b[0])
    return (plus, minus) if inverse else (minus, plus)


@inlined
def _take(data: Floats, at: int, twiddle: Complex, twiddled: bool) -> Complex:
    real, imaginary = get(data, at)
    value = lanes.register(real), lanes.register(imaginary)
    return times_conjugate(value, twiddle) if twiddled else value


@inlined
def _give(data: Floats, at: int, value: Complex, twiddle: Complex, twiddled: bool) -> None:
    put(data, at, times(value, twiddle) if twiddled else value)


@inlined
def _butterfly(
    data: Floats, at: int, gap: int, radix: int, w: Any, twiddled: bool, inverse: bool
) -> None:
    before, after = twiddled and inverse, twiddled and not inverse
    a, b = _take(data, at, w[0], False), _take(data, at + gap, w[0], before)
    if radix == 2:
        a, b = _sum_and_difference(a, b)
    elif radix == 3:
        both, apart = _sum_and_difference(b, _take(data, at + 2 * gap, w[1], before))
        middle = a[0] - 0.5 * both[0], a[1] - 0.5 * both[1]
        b, c = _turned(middle, (_SINE_OF_A_THIRD * apart[0], _SINE_OF_A_THIRD * apart[1]), inverse)
        a = a[0] + both[0], a[1] + both[1]
        _give(data, at + 2 * gap, c, w[1], after)
    else:
        even, even_apart = _sum_and_difference(a, _take(data, at + 2 * gap, w[1], before))
        odd, odd_apart = _sum_and_difference(b, _take(data, at + 3 * gap, w[2], before))
        a, c = _sum_and_difference(even, odd)
        b, d = _turned(even_apart, odd_apart, inverse)
        _give(data, at + 2 * gap, c, w[1], after)
        _give(data, at + 3 * gap, d, w[2], after)
    put(data, at, a)
    _give(data, at + gap, b, w[0], after)


@inlined
def _butterflies(
    data: Floats, at: int, gap: int, radix: int, w: Any, twiddled: bool, inverse: bool
) -> None:
    for part in range(0, LANES, REGISTER):
        _butterfly(data, at + part, gap, radix, w, twiddled, inverse)


@inlined
def _pass(
    fft: Fft, data: Floats, start: int, step: int, groups: int, radix: int, inverse: bool
) -> None:
    """`groups` transforms of `radix * step` elements each take one step."""
    gap, roots = step * ELEMENT, fft.roots
    unused = root(roots, 0)
    for group in range(groups):
        at = start + group * radix * gap
        _butterflies(data, at, gap, radix, (unused, unused, unused), False, inverse)
        for j in range(1, step):
            k = j * groups
            w = (root(roots, k), root(roots, k * min(2, radix - 1)), root(roots, k * (radix - 1)))
            _butterflies(data, at + j * ELEMENT, gap, radix, w, True, inverse)


@inlined
def _any_pass(fft: Fft, data: Floats, start: int, index: int, inverse: bool) -> None:
    groups = step = 1
    for other in range(len(fft.radices)):
        groups *= fft.radices[other] if other < index else 1
        step *= fft.radices[other] if other > index else 1
    # Spelt out, so that each radix gets code of its own.
    if fft.radices[index] == 4:
        _pass(fft, data, start, step, groups, 4, inverse)
    elif fft.radices[index] == 3:
        _pass(fft, data, start, step, groups, 3, inverse)
    else:
        _pass(fft, data, start, step, groups, 2, inverse)


@lean
def forward(fft: Fft, data: Floats, start: int) -> None:
    for index in range(len(fft.radices)):
        _any_pass(fft, data, start, index, False)


@lean
def backward(fft: Fft, data: Floats, start: int) -> None:
    """Undoes `forward`, but for a factor of the length."""
    for index in range(len(fft.radices) - 1, -1, -1):
        _any_pass(fft, data, start, index, True)
