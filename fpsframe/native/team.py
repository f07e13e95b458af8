"""Threads that share one job of a frame, with no Python between the request and the result."""

import ctypes
import os
import threading
import weakref
from collections.abc import Callable, Sequence
from itertools import pairwise

from .bound import Bound, invoke
from .compiler import compiled, load_now
from .libc import (
    MICROSECOND,
    MILLISECOND,
    SECOND,
    SEMAPHORE_BYTES,
    back_off,
    monotonic,
    sem_init,
    sem_post,
    sem_value,
    sem_wait_until,
)
from .memory import CACHE_LINE, load, relax, store, swap_if, viewer

_IDLE, _ASLEEP, _OFFERED, _TAKEN, _DISMISSED = range(5)
# With cores to spare a helper stays awake from one frame to the next.
_SPIN_WITH_SPARE_CORES = 3 * MILLISECOND
_SPIN_WITHOUT = 20 * MICROSECOND


class _Share(ctypes.Structure):
    _fields_ = (
        ("alarm", ctypes.c_byte * SEMAPHORE_BYTES),
        ("state", ctypes.c_int64),
        ("job", ctypes.c_int64),
        ("_apart", ctypes.c_byte * (2 * CACHE_LINE - SEMAPHORE_BYTES - 16)),
    )


_share_at = viewer(_Share)
_SHARE_BYTES = ctypes.sizeof(_Share)


class Team:
    """Runs compiled jobs side by side: the first in the calling thread, each other in its own.

    `together` is itself a `Bound`. A job keeps its thread, and so its core's cache, from call to
    call; the caller takes over any job whose helper is late, so a busy machine only costs time.
    """

    def __init__(self, jobs: Sequence[Bound]) -> None:
        self._jobs = jobs
        self.close: Callable[[], object] = lambda: None
        self.together = jobs[0]
        if len(jobs) > 1:
            self._hire(jobs)

    def _hire(self, jobs: Sequence[Bound]) -> None:
        shares = (_Share * len(jobs))(*(_Share(job=job.address) for job in jobs))
        first = ctypes.addressof(shares)
        spare_cores = len(os.sched_getaffinity(0)) > len(jobs)
        spin = _SPIN_WITH_SPARE_CORES if spare_cores else _SPIN_WITHOUT
        load_now(_help, 2)
        _open(first, len(jobs))
        threads = [
            threading.Thread(target=_help, args=(first + index * _SHARE_BYTES, spin), daemon=True)
            for index in range(1, len(jobs))
        ]
        for thread in threads:
            thread.start()
        self.together = Bound(_run_all, first, len(jobs))
        self.close = weakref.finalize(self, _disband, shares, threads, os.getpid())


def even_shares(count: int, threads: int, unit: int = 1) -> list[slice]:
    """`count` items in at most `threads` runs, each but the last a multiple of `unit`."""
    units = -(-count // unit)
    shares = max(min(threads, units), 1)
    edges = [share * units // shares * unit for share in range(shares + 1)]
    return [slice(*pair) for pair in pairwise(edges)]


def _disband(shares: ctypes.Array[_Share], threads: list[threading.Thread], owner: int) -> None:
    if os.getpid() == owner:
        _dismiss(ctypes.addressof(shares), len(shares))
        for thread in threads:
            thread.join()


@compiled
def _open(first: int, count: int) -> None:
    for index in range(count):
        sem_init(first + index * _SHARE_BYTES, 0, 0)


@compiled
def _tell(address: int, order: int) -> None:
    share = _share_at(address)
    if not swap_if(share, "state", _IDLE, order):
        store(share, "state", order)
        if sem_value(address) == 0:
            sem_post(address)


@compiled
def _dismiss(first: int, count: int) -> None:
    for index in range(1, count):
        _tell(first + index * _SHARE_BYTES, _DISMISSED)


@compiled
def _do_if_offered(share: _Share) -> bool:
    if load(share, "state") != _OFFERED or not swap_if(share, "state", _OFFERED, _TAKEN):
        return False
    invoke(share.job)
    store(share, "state", _IDLE)
    return True


@compiled
def _help(address: int, spin: int) -> None:
    share = _share_at(address)
    awake_until = 0
    while load(share, "state") != _DISMISSED:
        if _do_if_offered(share):
            awake_until = monotonic() + spin
        elif monotonic() < awake_until:
            relax()
        elif load(share, "state") == _ASLEEP or swap_if(share, "state", _IDLE, _ASLEEP):
            if sem_wait_until(address, monotonic() + SECOND):
                awake_until = monotonic() + spin
        else:
            sem_wait_until(address, monotonic() + _SPIN_WITHOUT)


@compiled
def _run_all(first: int, count: int) -> None:
    for index in range(1, count):
        _tell(first + index * _SHARE_BYTES, _OFFERED)
    invoke(_share_at(first).job)
    for index in range(1, count):
        _do_if_offered(_share_at(first, index))
    for index in range(1, count):
        attempt = 0
        while load(_share_at(first, index), "state") == _TAKEN:
            back_off(attempt // 16)
            attempt += 1
