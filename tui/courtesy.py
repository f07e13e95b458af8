"""Keeping the panel off the loops' CPUs: one that wakes behind a repaint waits for milliseconds."""

import os
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress

_GRANTED = frozenset(os.sched_getaffinity(0))


def keep_off(busy: Iterable[int | None]) -> None:
    """Confine this thread, and those that it starts, to the CPUs that are named least often."""
    loops = Counter(busy)
    fewest = min(loops[cpu] for cpu in _GRANTED)
    with suppress(OSError):  # our cpuset has shrunk
        os.sched_setaffinity(0, (cpu for cpu in _GRANTED if loops[cpu] == fewest))


def use_any_cpu() -> None:
    """For a thread that may start a loop, which would inherit the confinement."""
    keep_off(())
