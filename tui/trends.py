"""The recent course of the real numbers that one running FPS puts out."""

import math
import time
from collections import defaultdict, deque
from collections.abc import Mapping

from fpsframe.parameters.param import REAL_TYPES, Value

from . import look
from .look import Span
from .survey import Loop

_WIDTH, _SAMPLE_SECONDS = 20, 0.4


class Trends:
    def __init__(self) -> None:
        self._courses: defaultdict[str, deque[float]] = defaultdict(lambda: deque(maxlen=_WIDTH))
        self._name, self._sampled_at = "", 0.0

    def note(self, loop: Loop | None, values: Mapping[str, Value]) -> None:
        if not (loop and loop.is_live and loop.name == self._name):
            self._courses.clear()
        self._name = loop.name if loop else ""
        is_due = time.monotonic() - self._sampled_at >= _SAMPLE_SECONDS
        if is_due and loop and loop.is_live and loop.snapshot:
            self._sampled_at = time.monotonic()
            for key, param in loop.snapshot.params.items():
                if param.set_by == "run" and param.type in REAL_TYPES and key in values:
                    size = abs(float(values[key]))
                    self._courses[key].append(size if math.isfinite(size) else 0)

    def drawn(self, key: str) -> list[Span]:
        if key not in self._courses:
            return []
        return [Span(f"{look.sparkline(list(self._courses[key]), _WIDTH):>{_WIDTH}} ", look.BLUE)]
