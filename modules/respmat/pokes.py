"""The patterns to put on the mirror, and from their answers back to those of the modes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fpsframe import BadInput

Floats = NDArray[np.float32]


def hadamard_transform(rows: Floats) -> None:
    """In place, `H @ rows` for Sylvester's H. Doing it twice multiplies by the count of rows."""
    for level in range(len(rows).bit_length() - 1):
        first, second = rows.reshape(-1, 2, 2**level * rows.shape[1]).swapaxes(0, 1)
        first[...], second[...] = first + second, first - second


class Pokes:
    """`patterns` has a row for each poke, in which no value is larger than the amplitude."""

    def __init__(self, modes: NDArray[Any], amplitude: float, hadamard: bool) -> None:
        if not np.isfinite(modes).all():
            raise BadInput("the modes or the mask hold NaN or infinite values")
        peaks = np.abs(modes).max(axis=1)
        self._live, self._hadamard = np.flatnonzero(peaks), hadamard
        if not (count := len(self._live)):
            raise BadInput("there is nothing to poke: the modes or the mask are all zero")
        rows = 2 ** (count - 1).bit_length() if hadamard else count
        self.patterns = np.zeros((rows, modes.shape[1]), np.float32)
        self.patterns[:count] = modes[self._live] / peaks[self._live, None]
        if hadamard:
            hadamard_transform(self.patterns)
        scale = amplitude / float(np.abs(self.patterns).max())
        self.patterns *= scale
        self._coefficients = scale / peaks[self._live]

    def decode(self, answers: Floats, responses: Floats) -> None:
        """From the signal for each pattern, which is spoilt, to that for a unit of each mode."""
        if self._hadamard:
            hadamard_transform(answers)
            answers /= len(answers)
        responses[self._live] = answers[: len(self._live)] / self._coefficients[:, None]
