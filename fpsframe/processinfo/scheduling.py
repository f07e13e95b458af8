"""Where and how urgently a loop's threads run, and whether it may spend a core on spinning."""

import ctypes
import os
import socket
from collections.abc import Iterable

_PR_SET_TIMERSLACK = 29


def sharpen_timers() -> None:
    """By default the kernel lets this thread's timers run 50 µs late."""
    ctypes.CDLL(None).prctl(_PR_SET_TIMERSLACK, ctypes.c_ulong(1))


def pin(cpus: set[int]) -> str | None:
    """Confine this thread, and those that it starts from now on. Says so if that is denied."""
    try:
        os.sched_setaffinity(0, cpus)
    except OSError:
        allowed = ",".join(map(str, sorted(os.sched_getaffinity(0))))
        return f"pinning was denied, so it runs on CPUs {allowed}: its cpuset allows no others"
    return None


def prioritise(threads: Iterable[int], priority: int) -> str | None:
    """Give these threads real-time priority. Says so if that is denied."""
    try:
        for thread in threads:
            # Threads and programs started later must not inherit it unawares.
            policy = os.SCHED_FIFO | os.SCHED_RESET_ON_FORK
            os.sched_setscheduler(thread, policy, os.sched_param(priority))
    except PermissionError:
        return (
            f"real-time priority {priority} was denied, so it runs at normal priority: "
            "raise rtprio in /etc/security/limits.conf, or grant CAP_SYS_NICE"
        )
    return None


class SpinSeat:
    """The right to spin. There is one per CPU, so spinners never outnumber the cores.

    A seat is a name in the abstract socket namespace: machine-wide, and freed when its holder dies.
    Nothing listens on it.
    """

    def __init__(self, pinned: bool) -> None:
        cpus = sorted(os.sched_getaffinity(0))
        # Unless a loop was given its own CPUs, one is left for whatever feeds it.
        self._cpus = cpus if pinned else cpus[:0:-1]
        self._held: socket.socket | None = None

    def take(self) -> bool:
        if self._held is None:
            seat = socket.socket(socket.AF_UNIX)
            for cpu in self._cpus:
                try:
                    seat.bind(f"\0fpsframe-spin-{cpu}")
                except OSError:
                    continue
                self._held = seat
                return True
            seat.close()
        return self._held is not None

    def leave(self) -> None:
        if self._held is not None:
            self._held.close()
            self._held = None
