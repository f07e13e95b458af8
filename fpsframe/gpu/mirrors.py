"""A calibration's copy on the card, which a compiled step keeps up to date."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..native.bound import Bound
from ..native.compiler import compiled
from .queues import Queue, check, copy, drain, enter, new_queue
from .uploads import page_lock


@compiled
def _send_if_new(queue: Queue, target: int, array: NDArray[Any], stamp: Any, sent: Any) -> None:
    if sent[0] != stamp.refills:
        check(enter(queue) or copy(queue, target, array.ctypes.data, array.nbytes) or drain(queue))
        sent[0] = stamp.refills


class Mirror(Bound):
    """Invoking it brings `on_card` up to date with an array from `Run.input`, given its stamp."""

    def __init__(self, array: NDArray[Any], stamp: object, device: Any) -> None:
        import cupy

        with device:
            page_lock(array)
            self.on_card = cupy.empty(array.shape, array.dtype)
            cupy.cuda.get_current_stream().synchronize()  # that memory may have been in use
            target, sent = self.on_card.data.ptr, np.full(1, -1)
            super().__init__(_send_if_new, new_queue(), target, array.ravel(), stamp, sent)
            self()
