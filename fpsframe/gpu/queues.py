"""A CUDA stream that compiled code drives through the driver, with no Python."""

import ctypes
from ctypes import c_int64

from ..native.compiler import compiled
from ..native.memory import call_c
from .devices import driver_function

_NOT_READY = 600
_DRIVER_CALLS = (
    *("cuCtxSetCurrent", "cuMemcpyAsync", "cuGraphLaunch"),
    *("cuStreamQuery", "cuStreamSynchronize", "cuEventRecord", "cuEventSynchronize"),
)


class Queue(ctypes.Structure):
    _fields_ = tuple((name, c_int64) for name in ("context", "stream", "event", *_DRIVER_CALLS))


def new_queue() -> Queue:
    """On the current device, and waiting for no other work. `owner` is its CuPy stream."""
    import cupy

    stream, event = cupy.cuda.Stream(non_blocking=True), cupy.cuda.Event(disable_timing=True)
    calls = map(driver_function, _DRIVER_CALLS)
    queue = Queue(cupy.cuda.driver.ctxGetCurrent(), stream.ptr, event.ptr, *calls)
    queue.owner, queue.event_owner = stream, event
    return queue


@compiled
def check(status: int) -> None:
    if status:
        raise RuntimeError("the GPU failed with CUDA error", status)


@compiled
def enter(queue: Queue) -> int:
    """Let this thread use the queue. This and the calls below give a status for `check`."""
    return int(call_c(queue.cuCtxSetCurrent, (queue.context,)))


@compiled
def copy(queue: Queue, target: int, source: int, count: int) -> int:
    """Bytes, between any two kinds of memory."""
    return int(call_c(queue.cuMemcpyAsync, (target, source, count, queue.stream))) if count else 0


@compiled
def launch_graph(queue: Queue, graph: int) -> int:
    return int(call_c(queue.cuGraphLaunch, (graph, queue.stream)))


@compiled
def mark(queue: Queue) -> int:
    return int(call_c(queue.cuEventRecord, (queue.event, queue.stream)))


@compiled
def await_mark(queue: Queue) -> int:
    """Wait for the work before the last `mark`, and not for what came after it."""
    return int(call_c(queue.cuEventSynchronize, (queue.event,)))


@compiled
def health(queue: Queue) -> int:
    status = call_c(queue.cuStreamQuery, (queue.stream,))
    return 0 if status == _NOT_READY else int(status)


@compiled
def drain(queue: Queue) -> int:
    return int(call_c(queue.cuStreamSynchronize, (queue.stream,)))
