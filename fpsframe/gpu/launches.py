"""A kernel with its arguments, for compiled code to launch."""

import ctypes
from ctypes import c_int64
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..native.compiler import compiled
from ..native.memory import call_c
from .devices import driver_function
from .queues import Queue


class Launch(NamedTuple):
    kernel: Any  # a cupy.RawKernel
    grid: tuple[int, int]
    threads: int
    shared_bytes: int = 0
    together: bool = False  # the blocks wait for each other, so all must be on the card at once


def _by_value(argument: Any) -> NDArray[Any]:
    if isinstance(argument, np.ndarray | np.generic):
        return np.asarray(argument)
    arrays = argument if isinstance(argument, tuple) else (argument,)
    return np.array([array.data.ptr for array in arrays], np.int64)


class KernelCall(ctypes.Structure):
    """On the current device.

    arguments: an array on the card is a pointer, and a tuple of them a structure of pointers.
        NumPy's scalars and arrays go by value, and an array is read anew at each launch.
    """

    _fields_ = tuple(
        (name, c_int64)
        for name in ("launcher", "function", "across", "down", "threads", "shared_bytes", "values")
    )

    def __init__(self, launch: Launch, *arguments: Any) -> None:
        import cupy

        values = [_by_value(argument) for argument in arguments]
        addresses = np.array([value.ctypes.data for value in values])
        self._in_use = (launch, arguments, values, addresses)
        super().__init__(
            driver_function("cuLaunchCooperativeKernel" if launch.together else "cuLaunchKernel"),
            *(launch.kernel.kernel.ptr, *launch.grid, launch.threads, launch.shared_bytes),
            addresses.ctypes.data,
        )
        cupy.cuda.get_current_stream().synchronize()  # the arguments may still be on their way


@compiled
def launch_kernel(queue: Queue, call: KernelCall) -> int:
    shape = (call.function, call.across, call.down, 1, call.threads, 1, 1, call.shared_bytes)
    return int(call_c(call.launcher, (*shape, queue.stream, call.values, 0)))
