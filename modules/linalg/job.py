"""One computation: whether its arrays are NumPy's or CuPy's, and how far it has come."""

import math
import mmap
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from fpsframe.gpu.arrays import on_card, on_host, to_host
from fpsframe.gpu.devices import open_gpu

Array = Any  # NumPy's or CuPy's
Progress = Callable[[int, int], None]

_PERCENT = 100
# Multiply-adds between two reports: half a second of one core, and enough to fill a GPU.
_BLOCK_WORK = 25e9
_LARGE_BYTES, _TOUCHING_THREADS = 2**24, 8


class Job:
    """`xp` is NumPy or CuPy. Each stage says `until` what percentage it takes the job."""

    def __init__(self, xp: Any, progress: Progress | None) -> None:
        self.xp, self._progress, self._done = xp, progress, 0
        self.reach(0)

    def load(self, array: Any, what: str) -> Array:
        return on_host(array, what) if self.xp is np else on_card(array, what)

    def fetch(self, array: Array) -> NDArray[Any]:
        if self.xp is np or array.nbytes < _LARGE_BYTES:
            return to_host(array)
        # A copy from the card would spend three quarters of its time on page faults, one by one.
        out = np.empty(array.shape, array.dtype)
        pages = np.array_split(out.ravel()[:: mmap.PAGESIZE // out.itemsize], _TOUCHING_THREADS)
        with ThreadPoolExecutor(_TOUCHING_THREADS) as threads:
            list(threads.map(np.copyto, pages, [0] * len(pages)))
        self.xp.ascontiguousarray(array).get(out=out)
        return out

    def reach(self, percent: int) -> None:
        self._done = max(self._done, percent)
        if self._progress:
            self._progress(self._done, _PERCENT)

    def _blocks(self, length: int, work: int, until: int) -> Iterator[slice]:
        start, count = self._done, min(math.ceil(work / _BLOCK_WORK), length)
        for block in range(count):
            yield slice(length * block // count, length * (block + 1) // count)
            self.reach(start + (until - start) * (block + 1) // count)

    def gram(self, wide: Array, until: int) -> Array:
        """`wide @ wide.T` in float64."""
        short, long = wide.shape
        total = self.xp.zeros((short, short))
        for block in self._blocks(long, wide.size * short // 2 + 1, until):
            part = wide[:, block].astype(np.float64, copy=False)
            total += part @ part.T  # NumPy sees that it is symmetric, and does half
        return total

    def product(self, left: Array, right: Array, dtype: DTypeLike, until: int) -> Array:
        """`left @ right`, computed in the wider of their dtypes and stored as `dtype`."""
        rows, columns = len(left), right.shape[1]
        out = self.xp.empty((rows, columns), dtype)
        for block in self._blocks(max(rows, columns), left.size * columns, until):
            if rows > columns:
                self.xp.matmul(left[block], right, out=out[block])
            else:
                self.xp.matmul(left, right[:, block], out=out[:, block])
        return out


@contextmanager
def job_on(gpu: int | None, progress: Progress | None) -> Iterator[Job]:
    if gpu is None:
        job = Job(np, progress)
        yield job
    else:
        with open_gpu(gpu):
            import cupy
            import cupyx

            job = Job(cupy, progress)
            # By default CuPy does not look at whether its solvers converged.
            with cupyx.errstate(linalg="raise"):
                yield job
    job.reach(_PERCENT)
