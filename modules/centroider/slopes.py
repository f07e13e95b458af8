"""From the cells' moments to slopes, whichever processor measured them."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fpsframe.native.compiler import inlined, lean

from ..mvm.kernel import apply
from .cpu import FLUX, MOMENT_X, MOMENT_Y, SQUARES, Floats

_GOLDEN, _MIX_1, _MIX_2 = 0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB


class Recipe(NamedTuple):
    swapxy: bool
    allowed: NDArray[np.uint8]  # (sources, cells)
    reference: Floats  # (sources or 1, 2, cells), in pixels within the cell
    centroids: Floats  # (sources, 2, cells): of the last frame, where it was valid
    filter: int  # an MVM's plan, or 0
    unfiltered: Floats  # scratch, for one source
    random: NDArray[np.uint64]  # the generator's state


@inlined
def _uniform(state: NDArray[np.uint64]) -> Any:
    """In (0, 1], by SplitMix64."""
    state[0] += np.uint64(_GOLDEN)
    bits = (state[0] ^ state[0] >> np.uint64(30)) * np.uint64(_MIX_1)
    bits = (bits ^ bits >> np.uint64(27)) * np.uint64(_MIX_2)
    return (np.float64((bits ^ bits >> np.uint64(31)) >> np.uint64(11)) + 1) / 2.0**53


@lean
def _add_noise(state: NDArray[np.uint64], sigma: float, valid: Any, slopes: Floats) -> None:
    for cell in range(len(valid)):
        radius = sigma * math.sqrt(-2 * math.log(_uniform(state))) * valid[cell]
        angle = 2 * math.pi * _uniform(state)
        slopes[0, cell] += radius * math.cos(angle)
        slopes[1, cell] += radius * math.sin(angle)


@inlined
def _judge(scalars: Any, sums: Any, squares: Any, allowed: Any, flux: Any, valid: Any) -> bool:
    minflux, minarea, spoilt = np.float32(scalars.minflux), np.float32(scalars.minarea), False
    for cell in range(len(flux)):
        total = sums[cell]
        finite = total < np.float32(1e35)  # beyond it, the moments could overflow
        # flux² / squares is the number of pixels that the light is spread over.
        wide = (minarea == 0) | (total * total >= minarea * squares[cell])
        flux[cell] = total if finite else np.float32(0)
        valid[cell] = (allowed[cell] != 0) & finite & (total > 0) & (total >= minflux) & wide
        spoilt |= (allowed[cell] != 0) & ~finite
    return not spoilt


@inlined
def _slopes_along(
    moments: Any, flux: Any, valid: Any, reference: Any, units: float, centroids: Any, slopes: Any
) -> None:
    scale = np.float32(units)
    for cell in range(len(flux)):
        centroids[cell] = centroid = moments[cell] / flux[cell]
        slope = (centroid - reference[cell]) * scale
        slopes[cell] = slope if valid[cell] else np.float32(0)


@inlined
def _distrust_unreferenced(reference: Floats, valid: Any) -> None:
    for cell in range(len(valid)):
        valid[cell] &= math.isfinite(reference[0, cell] + reference[1, cell])


@lean
def finish(
    scalars: Any, recipe: Recipe, moments: Floats, slopes: Floats, flux: Floats, valid: Any
) -> bool:
    """Fill slopes (sources, 2, cells), flux and valid. False if a cell in use was not finite."""
    clean = True
    for source in range(len(flux)):
        first = source * flux.shape[1]
        sums, squares = moments[FLUX, first:], moments[SQUARES, first:]
        clean &= _judge(scalars, sums, squares, recipe.allowed[source], flux[source], valid[source])
        references = recipe.reference[source % len(recipe.reference)]
        _distrust_unreferenced(references, valid[source])
        plain = recipe.unfiltered if recipe.filter else slopes[source]
        for axis in range(2):
            along = moments[MOMENT_X if axis == recipe.swapxy else MOMENT_Y, first:]
            reference, centroids = references[axis], recipe.centroids[source, axis]
            _slopes_along(
                along, flux[source], valid[source], reference, scalars.units, centroids, plain[axis]
            )
        if recipe.filter:
            apply(recipe.filter, plain, 1.0, slopes[source])
        if scalars.noise:
            _add_noise(recipe.random, scalars.noise, valid[source], slopes[source])
    return bool(clean)
