"""The loop's delay, from a pattern whose sign changes at random with every frame."""

import numpy as np
from numpy.typing import NDArray

_SIGNIFICANT = 4.5  # standard errors
_CLEAR = 8.0
_NEGLIGIBLE = 0.01  # of the whole answer


def probe_lengths(longest: int) -> list[int]:
    """Frames after which to look. Noise, or a delay that varies, calls for the later ones."""
    return [(8 * longest + 64) * factor for factor in (1, 3, 8)]


def probe_signs(length: int) -> NDArray[np.float32]:
    return np.random.default_rng(0).choice([-1, 1], length).astype(np.float32)


def longest_lag(
    signs: NDArray[np.float32], frames: NDArray[np.float32], longest: int
) -> int | None:
    """How many frames a poke takes to show in full; None if there is no clear answer.

    `signs[t]` was sent just after `frames[t]`.
    """
    # Differences leave out the static signal, and most of any turbulence.
    changes, flips = np.diff(frames, axis=0)[longest:], np.diff(signs)
    causes = np.stack([flips[longest - lag : -lag] for lag in range(1, longest + 1)], axis=1)
    # Each half is projected on the answer that the other found, so noise cannot confirm itself.
    halves, seen = np.array_split(np.arange(len(changes)), 2), np.zeros(len(changes))
    by_lag = [np.linalg.pinv(causes[half]) @ changes[half] for half in halves]
    strongest = np.argmax(np.sum(by_lag[0] * by_lag[1], axis=1))
    for half, other in zip(halves, by_lag[::-1], strict=True):
        seen[half] = changes[half] @ other[strongest].astype(float)
    solver = np.linalg.pinv(causes.astype(float))
    answer = solver @ seen
    # Differenced noise is not white, so the errors come from the solver as it acts on the frames.
    noise = np.std(seen - causes @ answer) / np.sqrt(2)
    errors = noise * np.linalg.norm(np.diff(solver, axis=1, prepend=0, append=0), axis=1)
    if not answer[strongest] > _CLEAR * errors[strongest]:
        return None
    floor = np.maximum(_SIGNIFICANT * errors, _NEGLIGIBLE * answer[strongest])
    return int(np.flatnonzero(np.abs(answer) > floor)[-1]) + 1
