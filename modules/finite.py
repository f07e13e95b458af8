"""Keeping NaN and infinity out of whatever lasts longer than a frame."""

import numpy as np
from numpy.typing import NDArray

from fpsframe import compiled

Floats = NDArray[np.float32]
_EXPONENT_BITS = 0x7F800000  # all are set in NaN and infinity


@compiled
def all_finite(values: Floats) -> bool:
    largest, bits = np.uint32(0), values.view(np.uint32)
    for k in range(bits.size):  # with no early exit, this is vector code
        largest = max(largest, np.uint32(bits[k] & _EXPONENT_BITS))
    return bool(largest != _EXPONENT_BITS)


@compiled
def copy_and_check(values: Floats, copy: Floats) -> bool:
    """`all_finite` and a copy, in one pass."""
    largest, bits, copied = np.uint32(0), values.view(np.uint32), copy.view(np.uint32)
    for k in range(bits.size):
        copied[k] = bits[k]
        largest = max(largest, np.uint32(bits[k] & _EXPONENT_BITS))
    return bool(largest != _EXPONENT_BITS)


@compiled
def keep_if_finite(values: Floats, kept: Floats) -> bool:
    if not all_finite(values):
        return False
    for k in range(values.size):
        kept[k] = values[k]
    return True
