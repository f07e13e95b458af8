"""Figures from the timing ring."""

from collections.abc import Sequence
from typing import NamedTuple

from .record import RING_LENGTH, UNKNOWN, Record

_RATE_SPAN_NS = 10**9


class Samples(NamedTuple):
    """The latest steps, oldest first, in nanoseconds. What could not be measured is left out."""

    intervals: list[int]  # from the start of one step to that of the next
    executions: list[int]
    latencies: list[int]  # from the publication of the input to that of the output


class Spread(NamedTuple):
    """In microseconds."""

    p50: float
    p99: float
    max: float


class Timings(NamedTuple):
    rate_hz: float
    execution: Spread | None
    latency: Spread | None
    jitter: Spread | None  # how far an interval is from the median one


def samples(record: Record, steps: int = RING_LENGTH) -> Samples:
    """Only the entries asked for are touched, so a few steps cost little."""
    width, words = len(Samples._fields), memoryview(record.ring).cast("B").cast("q")
    newest = record.status.timed
    count = max(0, min(newest, steps, RING_LENGTH - 1))
    start, end = (newest - count) % RING_LENGTH * width, newest % RING_LENGTH * width
    spans = (words[start:end],) if start <= end else (words[start:], words[:end])
    copied = memoryview(b"".join(spans)).cast("q")
    # The loop went on meanwhile, perhaps over the oldest entries.
    spoilt = max(0, record.status.timed - newest + count - (RING_LENGTH - 1))
    columns = (copied[spoilt * width + column :: width].tolist() for column in range(width))
    return Samples(*([value for value in column if value != UNKNOWN] for column in columns))


def spread(nanoseconds: Sequence[int]) -> Spread | None:
    if not nanoseconds:
        return None
    ordered, count = sorted(nanoseconds), len(nanoseconds)
    return Spread(*(ordered[index] / 1000 for index in (count // 2, count * 99 // 100, -1)))


def _rate(intervals: list[int], idle_ns: int) -> float:
    """Over the last second of steps; 0 once they have plainly stopped coming."""
    count = span = 0
    for interval in reversed(intervals):
        count, span = count + 1, span + interval
        if span >= _RATE_SPAN_NS:
            break
    if span <= 0 or idle_ns > max(_RATE_SPAN_NS // 2, 3 * span // count):
        return 0.0
    return count * 1e9 / span


def timings(latest: Samples, idle_seconds: float | None) -> Timings:
    """`idle_seconds` is the time since the last step, or None if the loop is not running."""
    intervals = latest.intervals
    median = sorted(intervals)[len(intervals) // 2] if intervals else 0
    return Timings(
        0.0 if idle_seconds is None else _rate(intervals, int(idle_seconds * 1e9)),
        spread(latest.executions),
        spread(latest.latencies),
        spread([abs(interval - median) for interval in intervals]),
    )
