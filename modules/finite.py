"""Keeping NaN and infinity out of whatever lasts longer than a frame."""

import math
from typing import Any

from numpy.typing import NDArray

from fpsframe import compiled


@compiled
def all_finite(values: NDArray[Any]) -> bool:
    spoilt = 0
    for k in range(values.size):  # with no early exit, this is vector code
        spoilt += not math.isfinite(values[k])
    return spoilt == 0


@compiled
def keep_if_finite(values: NDArray[Any], kept: NDArray[Any]) -> bool:
    if not all_finite(values):
        return False
    for k in range(values.size):
        kept[k] = values[k]
    return True
