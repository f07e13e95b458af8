"""A calibration's copy on the card, which a compiled step keeps up to date."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..native.bound import Bound
from ..native.compiler import compiled
from .queues import Queue, check, copy, drain, enter, new_queue
from .uploads import page_lock

_SENT = 0x7FA5E117  # a signalling NaN, which no arithmetic gives


@compiled
def _send_if_new(queue: Queue, target: int, bits: NDArray[np.uint32]) -> None:
    if bits[0] != _SENT:
        check(enter(queue) or copy(queue, target, bits.ctypes.data, bits.nbytes) or drain(queue))
        bits[0] = _SENT


class Mirror(Bound):
    """Invoking it brings `on_card` up to date with a float32 array from `Run.input`.

    The array is then of no other use: once sent, its first value is replaced by a mark. The loop
    only ever rewrites it whole, so it is new exactly when the mark is gone.
    """

    def __init__(self, array: NDArray[np.float32], device: Any) -> None:
        import cupy

        with device:
            page_lock(array)
            self.on_card = cupy.empty(array.shape, np.float32)
            cupy.cuda.get_current_stream().synchronize()  # that memory may have been in use
            bits = array.ravel().view(np.uint32)
            super().__init__(_send_if_new, new_queue(), self.on_card.data.ptr, bits)
            self()
