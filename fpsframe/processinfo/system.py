"""What the kernel tells of any process, ours or not."""

import ctypes
import time
from contextlib import suppress
from pathlib import Path

from .record import kernel_view

_libc = ctypes.CDLL(None)


def process_name(pid: int) -> str | None:
    """The name of the program that holds a PID now, or None if none does."""
    with suppress(OSError):
        if kernel_view(pid):
            return Path(f"/proc/{pid}/comm").read_text(errors="replace").removesuffix("\n")
    return None


def cpu_seconds(pid: int) -> float | None:
    """The CPU time of all its threads so far, or None if it is gone."""
    clock = ctypes.c_int()
    with suppress(OSError):
        if _libc.clock_getcpuclockid(pid, ctypes.byref(clock)) == 0:
            return time.clock_gettime(clock.value)
    return None
