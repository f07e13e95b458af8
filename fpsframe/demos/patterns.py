"""Images whose motion is known exactly."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

_WAVES = 300


def speckle(
    shape: tuple[int, int],
    shift: ArrayLike = (0, 0),
    strain: ArrayLike = ((0, 0), (0, 0)),
    grain: float = 1.5,
    seed: int = 0,
) -> NDArray[np.float64]:
    """A pattern of mean 0 and sigma 1, moved exactly: what was at p is at p + shift + strain p."""
    rng = np.random.default_rng(seed)
    waves, phases = rng.normal(0, 0.7 / grain, (_WAVES, 2)), rng.uniform(0, 2 * np.pi, _WAVES)
    waves = waves @ np.linalg.inv(np.eye(2) + np.asarray(strain))
    across, down = (
        np.exp(1j * np.outer(np.arange(length) - moved, along))
        for length, moved, along in zip(shape[::-1], np.ravel(shift), waves.T, strict=True)
    )
    return np.asarray(((down * np.exp(1j * phases)) @ across.T).real / np.sqrt(_WAVES / 2))
