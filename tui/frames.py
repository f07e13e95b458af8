"""A stream's newest frame, made ready to draw. It is taken in a thread: frames can be large."""

from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

import fpsframe

_MOST_LINES = 4


class Frame(NamedTuple):
    kind: Literal["value", "lines", "image"]
    values: NDArray[Any]  # real; for lines, one in each row
    remark: str  # what part or form of the stream the values are
    plane: int | None
    cnt0: int
    statistics: dict[str, float]  # of the finite values; empty if there are none
    not_finite: int


def take(name: str, plane: int | None) -> Frame:
    pixels, cnt0, plane = fpsframe.peek_frame(name, plane)
    remarks = [] if plane is None else [f"slice {plane}"]
    statistics = {}
    with np.errstate(all="ignore"):
        if pixels.dtype.kind == "c":
            pixels = np.abs(pixels)
            remarks.append("magnitude")
        is_finite = np.isfinite(pixels)
        finite = pixels if is_finite.all() else pixels[is_finite]
        if finite.size:
            statistics = {
                "min": float(finite.min()),
                "max": float(finite.max()),
                "mean": float(finite.mean(dtype=float)),
                "std": float(finite.std(dtype=float)),
            }
    kind: Literal["value", "lines", "image"] = "image"
    short, long = sorted(np.atleast_2d(pixels).shape)
    if long == 1:
        kind = "value"
    elif short == 1 or (
        short <= _MOST_LINES and long > 2 * _MOST_LINES
    ):  # such as x and y of spots
        kind, pixels = "lines", np.atleast_2d(pixels)
        is_tall = len(pixels) == long
        remarks += [f"a line for each {'column' if is_tall else 'row'}"] * (short > 1)
        pixels = pixels.T if is_tall else pixels
    not_finite = is_finite.size - finite.size
    return Frame(kind, pixels, ", ".join(remarks), plane, cnt0, statistics, not_finite)
