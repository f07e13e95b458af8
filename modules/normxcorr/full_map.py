"""The normalised cross-correlation at every lag, in float64 (Lewis 1995)."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import signal

from fpsframe.errors import BadInput
from fpsframe.gpu.arrays import on_host

from ..images import image_misfit

# Below this share of the whole image's energy, the FFT's rounding would show in a coefficient.
_TRUSTED_SHARE = 1e-18


def _window_moments(image: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    """The sum of squares about its own mean of every whole window.

    Pooled from differences between near pixels, so that no offset or far bright spot costs digits,
    and a flat window gives exactly 0.
    """
    means, energies, count = image, np.zeros_like(image), 1
    for length in shape:
        kept = len(means) - length + 1
        pivot = means[:kept]
        total, squares = np.zeros_like(pivot), np.zeros_like(pivot)
        for start in range(length):
            apart = means[start : start + kept] - pivot
            total += apart
            squares += count * apart * apart + energies[start : start + kept]
        means, energies = (pivot + total / length).T, (squares - count * total**2 / length).T
        count *= length
    return energies


def normxcorr2(template: ArrayLike, image: ArrayLike) -> NDArray[np.float64]:
    """As MATLAB's: the coefficient at every overlap, with zeros around the image.

    Element [i, j] has the template's last pixel on the image's [i, j]. Values lie in [-1, 1], and
    are 0 where either patch is flat.
    """
    named = {"the template": template, "the image": image}
    patch, scene = (on_host(array, what).astype(np.float64) for what, array in named.items())
    for what, array in zip(named, (patch, scene), strict=True):
        if reason := image_misfit(array.shape):
            raise BadInput(f"{what}'s {reason}")
        if not np.isfinite(array).all():
            raise BadInput(f"{what} holds NaN or infinite values")
    patch -= patch[0, 0]
    patch -= patch.mean()
    padded = np.pad(scene, [(length - 1, length - 1) for length in patch.shape]) - np.median(scene)
    products = signal.correlate(padded, patch, mode="valid", method="fft")
    energies = _window_moments(padded, patch.shape)
    usable = energies > _TRUSTED_SHARE * np.square(padded).sum()
    norms = np.sqrt(np.where(usable, energies, 0) * np.square(patch).sum())
    coefficients = np.divide(products, norms, out=np.zeros_like(products), where=norms > 0)
    clipped: NDArray[np.float64] = coefficients.clip(-1, 1)
    return clipped
