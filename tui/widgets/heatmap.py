"""An image in half-block characters, with its scale of colours below."""

from functools import cache
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray
from rich.color import Color
from rich.segment import Segment
from rich.style import Style
from textual.strip import Strip
from textual.widget import Widget

from .. import look

_LEVELS = 48
_NOT_FINITE, _OUTSIDE = _LEVELS, _LEVELS + 1
# From night through violet and flame to straw: the lightness rises all the way.
_ANCHORS = (
    (8, 8, 32),
    (66, 20, 110),
    (150, 40, 112),
    (226, 84, 62),
    (250, 168, 40),
    (252, 248, 180),
)
_RAMP = np.column_stack(
    [
        np.interp(np.linspace(0, len(_ANCHORS) - 1, _LEVELS), range(len(_ANCHORS)), channel)
        for channel in zip(*_ANCHORS, strict=True)
    ]
)
_COLOURS = [*(Color.from_rgb(*rgb) for rgb in _RAMP), *map(Color.parse, (look.CYAN, look.GROUND))]
_LABEL = Style.parse(f"{look.DIM} on {look.GROUND}")
_SCALE_WIDTH = 24


@cache
def _style(upper: int, lower: int) -> Style:
    return Style(color=_COLOURS[upper], bgcolor=_COLOURS[lower])


def resampled(image: NDArray[Any], width: int, height: int) -> NDArray[Any]:
    """Fitted to the room, with square pixels unless it is a mere strip.

    Where pixels merge, the brightest stands for them, so that no spot is lost.
    """
    zoom = min(height / image.shape[0], width / image.shape[1])
    zoom = int(zoom) if zoom >= 2 else zoom  # a whole number, so that all come out alike
    for axis, room in enumerate((height, width)):
        length = image.shape[axis]
        cells = max(round(length * zoom), min(length, 8, room))
        image = np.maximum.reduceat(image, np.arange(cells) * length // cells, axis)
    return image


class HeatMap(Widget):
    """Row 0 is at the top."""

    _strips: tuple[Strip, ...] = ()

    def draw(self, image: NDArray[Any], low: float, high: float) -> None:
        width, height = self.size.width, self.size.height - 1
        self._strips = ()
        if width > 0 and height > 0:
            with np.errstate(all="ignore"):
                cells = resampled(image, width, 2 * height).astype(float)
                scaled = np.nan_to_num((cells - low) / (high - low or 1)).clip(0, 1)
            levels = np.where(np.isfinite(cells), scaled * (_LEVELS - 0.5), _NOT_FINITE).astype(int)
            levels = np.pad(levels, ((0, len(levels) % 2), (0, 0)), constant_values=_OUTSIDE)
            rows = map(_half_blocks, levels[::2].tolist(), levels[1::2].tolist())
            above: list[list[Segment]] = [[]] * ((height - len(levels) // 2) // 2)
            self._strips = tuple(map(self._centred, [*above, *rows, _scale(low, high, width)]))
        self.refresh()

    def _centred(self, segments: list[Segment]) -> Strip:
        margin = max(self.size.width - Segment.get_line_length(segments), 0) // 2
        return Strip([Segment(" " * margin, _LABEL), *segments])

    def render_line(self, y: int) -> Strip:
        strip = self._strips[y] if y < len(self._strips) else Strip([])
        return strip.adjust_cell_length(self.size.width, _LABEL)


def _half_blocks(upper: list[int], lower: list[int]) -> list[Segment]:
    return [
        Segment((" " if pair[0] == pair[1] else "▀") * len(list(run)), _style(*pair))
        for pair, run in groupby(zip(upper, lower, strict=True))
    ]


def _scale(low: float, high: float, width: int) -> list[Segment]:
    left, right = f"{low:.5g} ", f" {high:.5g}"
    cells = max(min(_SCALE_WIDTH, width - len(left + right)), 2)
    levels = np.linspace(0, _LEVELS - 1, cells).astype(int).tolist()
    bar = _half_blocks([_OUTSIDE] * cells, levels)
    return [Segment(left, _LABEL), *bar, Segment(right, _LABEL)]
