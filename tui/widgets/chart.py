"""Lines and histograms, on textual-plot."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
from numpy.typing import NDArray
from textual.app import RenderResult
from textual_hires_canvas import Canvas
from textual_plot import HiResMode, NumericAxisFormatter, PlotWidget

from .. import look
from ..look import Line

COLOURS = (look.BLUE, look.AMBER, look.GREEN, look.VIOLET)
_LOG_MARGIN = 0.1  # in decades: wide enough to hold a tick
_LARGEST = 1e300  # the span between two values must still be a number


class _Axis(NumericAxisFormatter):
    """As many ticks as there is room for, with short labels."""

    def __init__(self, most: int, logarithmic: bool = False) -> None:
        self._most, self._logarithmic = max(most, 3), logarithmic

    def get_ticks(self, min_: float, max_: float, max_ticks: int = 8) -> list[float]:
        if not self._logarithmic:
            return super().get_ticks(min_, max_, self._most)
        for steps in ((1, 1.5, 2, 3, 5, 7), (1, 2, 5), (1, 3), (1,)):
            ticks = np.log10(np.outer(10.0 ** np.arange(-3, 12), steps)).ravel()
            if len(inside := ticks[(min_ <= ticks) & (ticks <= max_)]) <= self._most:
                break
        return list(inside)

    def get_labels_for_ticks(self, ticks: Sequence[float]) -> list[str]:
        values = [10**tick if self._logarithmic else tick for tick in ticks]
        return [f"{value:.6g}" if 0.01 <= abs(value) < 1e6 else f"{value:.2g}" for value in values]


def envelope(values: NDArray[Any], columns: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """Positions and values of at most two points a column, which keep every peak."""
    if len(values) <= 2 * columns:
        return np.arange(len(values)), values
    starts = np.arange(columns) * len(values) // columns
    extremes = [extreme.reduceat(values, starts) for extreme in (np.fmin, np.fmax)]
    return starts.repeat(2), np.column_stack(extremes).ravel()


class Chart(PlotWidget, can_focus=False):
    def __init__(self, classes: str = "") -> None:
        super().__init__(classes=classes, allow_pan_and_zoom=False)

    def on_mount(self) -> None:
        self.margin_top, self.margin_bottom, self.margin_left = 0, 1, 8

    def render(self) -> RenderResult:
        # Or the canvas would ask for a repaint after every point.
        with ExitStack() as batches:
            for canvas in self.query(Canvas):
                batches.enter_context(canvas.batch_refresh())
            return super().render()

    @property
    def _columns(self) -> int:
        return self.size.width - self.margin_left - 2

    def _begin(self, title: Line, *, log_x: bool = False, log_y: bool = False) -> bool:
        """False if there is no room to draw in."""
        self.clear()
        self.border_title = look.text([title])
        self.set_x_formatter(_Axis(self._columns // 7, log_x))
        self.set_y_formatter(_Axis(self.size.height // 2, log_y))
        return self._columns > 3 and self.size.height > 3

    def lines(
        self, title: Line, series: Sequence[Any], *, history: bool = False, log: bool = False
    ) -> None:
        """With `history`, the axis counts back from the last value."""
        with np.errstate(all="ignore"):
            arrays = [np.log10(values) if log else np.asarray(values, float) for values in series]
        arrays = [np.where(np.isfinite(a), a.clip(-_LARGEST, _LARGEST), np.nan) for a in arrays]
        drawn = [pair for pair in zip(arrays, COLOURS, strict=False) if np.isfinite(pair[0]).any()]
        if not self._begin(title, log_y=log) or not drawn:
            self._limit((0, 1), (0, 1), ticks=False)
            return
        for values, colour in reversed(drawn):
            x, y = envelope(values, self._columns)
            x = x - (len(values) - 1) * history
            self.plot(x, y, colour, HiResMode.BRAILLE)
            if np.isfinite(y).sum() == 1:
                self.scatter(x, y, "•", colour)
        everything = np.concatenate([values for values, _ in drawn])
        low, high = float(np.nanmin(everything)), float(np.nanmax(everything))
        least = _LOG_MARGIN if log else max(abs(high) * 1e-4, 1e-300) if low or high else 1
        margin = max((high - low) / 20, least)
        last = max(max(len(values) for values, _ in drawn) - 1, 1)
        self._limit((-last, 0) if history else (0, last), (low - margin, high + margin))

    def histogram(self, title: Line, values: NDArray[Any]) -> None:
        """On a logarithmic axis, where the bulk and the tail both show."""
        logs = np.log10(values[values > 0])
        if not self._begin(title, log_x=True) or not len(logs):
            self._limit((0, 1), (0, 1), ticks=False)
            return
        span = float(logs.min()) - _LOG_MARGIN, float(logs.max()) + _LOG_MARGIN
        counts, edges = np.histogram(logs, self._columns, span)
        centres = (edges[:-1] + edges[1:]) / 2
        # As points, in one go: the widget's own bars each cost a pass over the whole canvas.
        top = float(counts.max()) * 1.05
        levels, step = np.linspace(0, top, 2 * self.size.height, endpoint=False, retstep=True)
        bins, heights = np.nonzero(counts[:, None] > levels)
        self.scatter(centres[bins], levels[heights] + step / 2, "", look.CYAN, HiResMode.HALFBLOCK)
        self._limit(span, (0, top))

    def _limit(self, x: tuple[float, float], y: tuple[float, float], ticks: bool = True) -> None:
        self.set_xlimits(*x)
        self.set_ylimits(*y)
        self.set_xticks(None if ticks else [])
        self.set_yticks(None if ticks else [])
