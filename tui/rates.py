"""How fast a counter moves, from occasional looks at it."""

from collections import deque
from time import monotonic
from typing import NamedTuple

_WINDOW_SECONDS = 2.0
_LEAST_SECONDS = 0.2
_STILL_AFTER_SECONDS = 1.0
_FORGOTTEN_AFTER_SECONDS = 5.0


class _Look(NamedTuple):
    at: float
    total: float
    stamp: float


class Meter:
    def __init__(self) -> None:
        self._changes: deque[_Look] = deque()
        self._looked_at = 0.0

    def rate(self, total: float, stamp: float = 0.0) -> float | None:
        """Per second; None until it can be told. `stamp` is when the counter says it last moved."""
        look, changes = _Look(monotonic(), total, stamp), self._changes
        unwatched = look.at - self._looked_at > _FORGOTTEN_AFTER_SECONDS
        self._looked_at = look.at
        if changes and (unwatched or total < changes[-1].total):
            changes.clear()
        if not changes or total != changes[-1].total:
            changes.append(look)
        while len(changes) > 2 and look.at - changes[1].at > _WINDOW_SECONDS:
            changes.popleft()
        first, last = changes[0], changes[-1]
        moved, still = last.total - first.total, look.at - last.at
        stamped = 0 < first.stamp < last.stamp
        span = last.stamp - first.stamp if stamped else last.at - first.at
        if still > max(_STILL_AFTER_SECONDS, 3 * span / moved if moved >= 1 else 0):
            return 0.0
        return moved / span if moved and span > _LEAST_SECONDS else None
