"""Getting host memory onto the card as fast as the bus allows."""

import os
import weakref
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import FpsError
from ..native.bound import Bound
from ..native.compiler import compiled
from ..native.memory import copy_bytes
from ..native.team import Team, even_shares
from ..streams.loans import Loan
from .cards import Card
from .queues import Queue, check, copy, drain, enter, new_queue
from .tenancy import visiting

_PIECE_BYTES = 2**20
_LEAST_BYTES_PER_THREAD = 2 * 2**20
_MOST_THREADS = 4
_FOR_EVERY_DEVICE = 1

_locked: set[int] = set()


def page_lock(array: NDArray[Any]) -> None:
    """For as long as this array lives, the card reaches it with no copy in between."""
    import cupy

    while isinstance(array.base, np.ndarray):
        array = array.base
    address = array.ctypes.data
    if array.size and address not in _locked:
        with visiting(device := Card()):
            cupy.cuda.runtime.hostRegister(address, array.nbytes, _FOR_EVERY_DEVICE)
        _locked.add(address)
        weakref.finalize(array, _unlock, address, device, os.getpid()).atexit = False


def address_on_card(array: NDArray[Any]) -> np.uint64:
    """Where kernels find an array in host memory, which this locks."""
    import cupy

    page_lock(array)
    return np.uint64(cupy.cuda.runtime.pointerGetAttributes(array.ctypes.data).devicePointer)


def loan_to(device: Card) -> Loan:
    """For a step whose card reads frames in their stream. One that it cannot reach is copied."""

    def accepts(pixels: NDArray[Any]) -> bool:
        import cupy

        try:
            with device:
                return bool(address_on_card(pixels) == pixels.ctypes.data)
        except (cupy.cuda.runtime.CUDARuntimeError, FpsError):
            return False  # the pages of a file on a disk cannot be locked

    return Loan(accepts)


def _unlock(address: int, device: Any, owner: int) -> None:
    import cupy

    _locked.remove(address)
    if os.getpid() == owner:
        with visiting(device):
            cupy.cuda.runtime.hostUnregister(address)


@compiled
def _send_share(
    queue: Queue, staging: Any, target: int, source: Any, start: int, stop: int, status: Any
) -> None:
    """One half of `staging` is filled while the card reads the other."""
    failed = enter(queue)
    for turn, at in enumerate(range(start, stop, staging.shape[1])):
        half, count = staging[turn % 2].ctypes.data, min(stop - at, staging.shape[1])
        copy_bytes(half, source[0] + at, count)
        failed = failed or drain(queue) or copy(queue, target + at, half, count)
    status[0] = failed or drain(queue)


def upload_threads(size: int) -> int:
    """For so many bytes of ordinary memory. The bus is several times faster than one core."""
    return min(size // _LEAST_BYTES_PER_THREAD, _MOST_THREADS, len(os.sched_getaffinity(0)))


class Uploader:
    """Fills an array on the card from ordinary memory, which several threads pin in pieces."""

    def __init__(self, target: Any) -> None:
        import cupyx

        shares = even_shares(target.nbytes, upload_threads(target.nbytes), _PIECE_BYTES)
        self._source, self._statuses = np.zeros(1, np.int64), np.zeros((len(shares), 1), np.int64)
        jobs = []
        for share, status in zip(shares, self._statuses, strict=True):
            way = (new_queue(), cupyx.empty_pinned((2, _PIECE_BYTES), np.uint8), target.data.ptr)
            part = (self._source, share.start, min(share.stop, target.nbytes))
            jobs.append(Bound(_send_share, *way, *part, status))
        self._team = Team(jobs)

    def send(self, source: NDArray[Any]) -> None:
        self._source[0] = source.ctypes.data
        self._team.together()
        check(int(self._statuses.max()))
