"""What the kernel tells of any process, ours or not; and the signals that ask one to stop."""

import ctypes
import signal
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_libc = ctypes.CDLL(None)


class KernelView(NamedTuple):
    state: str
    start_ticks: int
    cpu: int  # where its main thread ran last


def kernel_view(pid: int) -> KernelView | None:
    """None if there is no such process, or only a zombie that holds nothing any more."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            fields = file.read().rpartition(b")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return None
    state, threads = fields[0].decode(), int(fields[17])
    # The main thread turns zombie first; files and locks go with the last thread.
    if state in "ZX" and threads <= 1:
        return None
    return KernelView(state, int(fields[19]), int(fields[36]))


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
