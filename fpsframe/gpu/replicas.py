"""A calibration's copy on the card, which a compiled step keeps up to date."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..native.bound import Bound
from ..native.compiler import compiled
from ..streams.port import Stamp
from .queues import Queue, check, copy, drain, enter, new_queue
from .uploads import page_lock

Count = NDArray[np.int64]  # of one element


@compiled
def _send_if_new(queue: Queue, target: int, array: NDArray[Any], counts: Any, sent: Any) -> None:
    version = 0
    for count in counts:
        version += count[0]
    if sent[0] != version:
        check(enter(queue) or copy(queue, target, array.ctypes.data, array.nbytes) or drain(queue))
        sent[0] = version


def refills(stamp: Stamp) -> Count:
    """How often an array from `Run.input` has been filled, given its stamp."""
    return np.frombuffer(memoryview(stamp).cast("B"), np.int64, 1, Stamp.refills.offset)


class Replica(Bound):
    """Invoking it brings `on_card` up to date with an array, if one of the counts has grown."""

    def __init__(self, array: NDArray[Any], device: Any, *counts: Count) -> None:
        import cupy

        with device:
            page_lock(array)
            self.on_card = cupy.empty(array.shape, array.dtype)
            cupy.cuda.get_current_stream().synchronize()  # that memory may have been in use
            target, sent = self.on_card.data.ptr, np.full(1, -1)
            super().__init__(_send_if_new, new_queue(), target, array.ravel(), counts, sent)
            self()
        sent[0] = -1  # a running loop may have been filling the array just then
