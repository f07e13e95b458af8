"""A kernel between a copy to the card and copies back, for Python and compiled steps alike."""

import functools
import weakref
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ..native.bound import Bound
from ..native.compiler import compiled
from .cards import Card
from .launches import KernelCall, Launch, launch_kernel
from .queues import Queue, check, copy, drain, enter, new_queue
from .tenancy import Tenant
from .uploads import Uploader, page_lock, upload_threads

_TARGET, _SOURCE, _BYTES = range(3)

Shape = tuple[int, ...]


@compiled
def _run(queue: Queue, call: KernelCall, copies: Any) -> None:
    """The first of the copies comes before the kernel."""
    check(enter(queue))
    check(copy(queue, copies[0, _TARGET], copies[0, _SOURCE], copies[0, _BYTES]))
    check(launch_kernel(queue, call))
    for back in copies[1:]:
        check(copy(queue, back[_TARGET], back[_SOURCE], back[_BYTES]))
    check(drain(queue))


class CardJob(Bound):
    """`kernel(frames, *results, *arguments)` on the current device.

    like: the shape and dtype of the frames.
    results: the shapes of float32 arrays that the kernel fills.
    arguments: as for `KernelCall`.
    """

    def __init__(
        self, launch: Launch, like: tuple[Shape, Any], results: Sequence[Shape], *arguments: Any
    ) -> None:
        import cupy

        self._like, self._device = like, Card()
        # A resident kernel in this process would leave no room for this one.
        weakref.finalize(self, Tenant(self._device, None, insists=False).leave)
        self._results = [cupy.empty(shape, np.float32) for shape in results]
        self._frames = np.zeros(1, np.int64)
        call = KernelCall(launch, self._frames, *self._results, *arguments)
        self._in_use: list[Any] = []
        copies = [(0, 0, 0), *((0, result.data.ptr, result.nbytes) for result in self._results)]
        self._copies = np.array(copies, np.int64)
        super().__init__(_run, new_queue(), call, self._copies)

    @functools.cached_property
    def _landing(self) -> Any:
        import cupy

        landing = cupy.zeros(*self._like)
        cupy.cuda.get_current_stream().synchronize()
        return landing

    @functools.cached_property
    def _uploader(self) -> Uploader:
        return Uploader(self._landing)

    def _point_at(self, frames: Any, outputs: Sequence[NDArray[Any]]) -> None:
        if isinstance(frames, np.ndarray):
            self._frames[0] = self._landing.data.ptr
            self._copies[0] = self._landing.data.ptr, frames.ctypes.data, frames.nbytes
        else:
            self._frames[0], self._copies[0, _BYTES] = frames.data.ptr, 0
        for index, output in enumerate(outputs, 1):
            self._copies[index, _TARGET] = output.ctypes.data

    def fill(self, frames: Any, *outputs: NDArray[Any]) -> None:
        """From contiguous frames, NumPy's or CuPy's, into contiguous arrays for the results."""
        import cupy

        with self._device:
            if not isinstance(frames, np.ndarray):
                cupy.cuda.get_current_stream().synchronize()  # it may still be making them
            elif upload_threads(frames.nbytes) > 1:
                self._uploader.send(frames)
                frames = self._landing
            self._point_at(frames, outputs)
            self()

    def tied(self, frames: NDArray[Any], *outputs: NDArray[Any]) -> Self:
        """Make a new job work on these arrays whenever it is invoked. Zeros warm it up first."""
        with self._device:
            self.fill(self._landing, *map(np.empty_like, outputs))
            for array in (frames, *outputs):
                page_lock(array)
        self._in_use += [frames, outputs]
        self._point_at(frames, outputs)
        return self
