"""Clocks, sleeps and POSIX semaphores for compiled code. Times are in nanoseconds."""

import ctypes
import time
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from .compiler import compiled
from .memory import Typing, load, primitive, relax, viewer

SECOND = 1_000_000_000
MILLISECOND = 1_000_000
MICROSECOND = 1_000
SEMAPHORE_BYTES = 32

_MONOTONIC = time.CLOCK_MONOTONIC
_TAI = time.CLOCK_TAI
_ABSOLUTE = 1
_SPINS_BEFORE_NAPPING = 200
_NAP = 10 * MICROSECOND


def _external(name: str, *arguments: Any) -> Any:
    # Linked by name, which numba can cache. A missing symbol would crash, so look it up first.
    getattr(ctypes.CDLL(None), name)
    return types.ExternalFunction(name, types.int32(*arguments))


_address, _int = types.int64, types.int32
sem_init = _external("sem_init", _address, _int, _int)
sem_post = _external("sem_post", _address)
sem_trywait = _external("sem_trywait", _address)
getpid = _external("getpid")
getpgid = _external("getpgid", _int)
_sem_clockwait = _external("sem_clockwait", _address, _int, _address)
_clock_gettime = _external("clock_gettime", _int, _address)
_clock_nanosleep = _external("clock_nanosleep", _int, _int, _address, _address)


class _Timespec(ctypes.Structure):
    _fields_ = (("seconds", ctypes.c_int64), ("nanoseconds", ctypes.c_int64))


class _Semaphore(ctypes.Structure):
    _fields_ = (("value", ctypes.c_uint32),)


_timespec_at = viewer(_Timespec)
_semaphore_at = viewer(_Semaphore)


@primitive
def _timespec_on_stack(_: Any) -> Typing:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        word = ir.IntType(64)
        return builder.ptrtoint(cgutils.alloca_once(builder, ir.ArrayType(word, 2)), word)

    return types.int64(), emit


@compiled
def _read_clock(clock: int) -> int:
    address = _timespec_on_stack()
    _clock_gettime(clock, address)
    now = _timespec_at(address)
    return int(now.seconds * SECOND + now.nanoseconds)


@compiled
def monotonic() -> int:
    return _read_clock(_MONOTONIC)


@compiled
def tai() -> int:
    """The clock of milk's frame times."""
    return _read_clock(_TAI)


@compiled
def _fill_timespec(address: int, moment: int) -> int:
    spec = _timespec_at(address)
    spec.seconds, spec.nanoseconds = divmod(moment, SECOND)
    return address


@compiled
def sleep_until(moment: int) -> None:
    """A signal may end the sleep early."""
    _clock_nanosleep(_MONOTONIC, _ABSOLUTE, _fill_timespec(_timespec_on_stack(), moment), 0)


@compiled
def sem_wait_until(semaphore: int, moment: int) -> bool:
    deadline = _fill_timespec(_timespec_on_stack(), moment)
    return bool(_sem_clockwait(semaphore, _MONOTONIC, deadline) == 0)


@compiled
def sem_value(semaphore: int) -> int:
    return int(load(_semaphore_at(semaphore), "value"))


@compiled
def back_off(attempt: int) -> None:
    """Wait for a peer that is nearly done: spin at first, then nap in case it needs this core."""
    if attempt < _SPINS_BEFORE_NAPPING:
        relax()
    else:
        sleep_until(monotonic() + _NAP)
