"""Which lenslets and actuators a pupil lights, in Fried's geometry."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fpsframe.errors import BadInput
from fpsframe.gpu.arrays import on_host

from .geometry import pupil_misfit


class FriedMasks(NamedTuple):
    lenslets: NDArray[np.bool_]  # (n, n)
    actuators: NDArray[np.bool_]  # (n + 1, n + 1): the corners of the valid lenslets


def fried_masks(pupil: ArrayLike, n_lenslet: int, fraction: float = 0.5) -> FriedMasks:
    """A lenslet is valid when more than `fraction` of its pixels are above 0 in the pupil."""
    lit = on_host(pupil, "the pupil") > 0
    if n_lenslet < 1 or not 0 <= fraction <= 1:
        raise BadInput("n_lenslet must be at least 1, and fraction from 0 to 1")
    if reason := pupil_misfit(lit.shape, n_lenslet):
        raise BadInput(f"the pupil's {reason}")
    side = len(lit) // n_lenslet
    lenslets = lit.reshape(n_lenslet, side, n_lenslet, side).sum(axis=(1, 3)) > fraction * side**2
    around = np.pad(lenslets, 1)
    return FriedMasks(
        lenslets, around[1:, 1:] | around[1:, :-1] | around[:-1, 1:] | around[:-1, :-1]
    )
