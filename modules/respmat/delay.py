"""The loop's delay, from a pattern whose sign changes at random with every frame."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .pokes import Floats

_SIGNIFICANT = 4.5  # standard errors
_CLEAR = 8.0
_SHIFTS = 64
_NEGLIGIBLE = 0.01  # of the whole answer


class _Fit(NamedTuple):
    answer: NDArray[np.float64]  # by lag, from 1
    errors: NDArray[np.float64]
    clarity: float  # the strongest lag's answer, in standard errors


def probe_lengths(longest: int) -> list[int]:
    """Frames after which to look. Noise, or a delay that varies, calls for the later ones."""
    return [(8 * longest + 64) * factor for factor in (1, 3, 8)]


def probe_signs(length: int) -> Floats:
    return np.random.default_rng(0).choice([-1, 1], length).astype(np.float32)


def longest_lag(signs: Floats, frames: Floats, longest: int) -> int | None:
    """How many frames a poke takes to show in full; None if there is no clear answer.

    `signs[t]` was sent just after `frames[t]`.
    """
    # The frames themselves are best in white noise, and their differences in turbulence.
    frames = frames - frames.mean(axis=0)
    fits = (_fit(np.diff(signs, n), np.diff(frames, n, axis=0), longest) for n in range(3))
    answer, errors, clarity = max(fits, key=lambda fit: fit.clarity)
    if clarity < _CLEAR:
        return None
    floor = np.maximum(_SIGNIFICANT * errors, _NEGLIGIBLE * answer.max())
    return int(np.flatnonzero(np.abs(answer) > floor)[-1]) + 1


def _fit(signs: Floats, frames: Floats, longest: int) -> _Fit:
    causes = np.stack([signs[longest - lag : -lag] for lag in range(1, longest + 1)], axis=1)
    effects = frames[longest:]
    # Each half is projected on the answer that the other found, so noise cannot confirm itself.
    halves, seen = np.array_split(np.arange(len(effects)), 2), np.zeros(len(effects))
    by_lag = [np.linalg.pinv(causes[half]) @ effects[half] for half in halves]
    strongest = np.argmax(np.sum(by_lag[0] * by_lag[1], axis=1))
    for half, other in zip(halves, by_lag[::-1], strict=True):
        seen[half] = effects[half] @ other[strongest].astype(float)
    # The mean of the frames holds some of the answer, since the signs' mean is not quite zero.
    design = np.column_stack([causes, *(np.isin(np.arange(len(seen)), half) for half in halves)])
    solver = np.linalg.pinv(design.astype(float))
    noise = seen - design @ (solver @ seen)
    # The noise is far from white: what it alone would give is found by putting it out of step.
    shifts = np.linspace(0, len(noise), _SHIFTS, endpoint=False).astype(int)
    errors = np.std([solver[:longest] @ np.roll(noise, shift) for shift in shifts], axis=0)
    errors *= np.sqrt(len(noise) / (len(noise) - longest))
    answer = solver[:longest] @ seen
    return _Fit(answer, errors, answer[strongest] / errors[strongest] if errors.all() else 0)
