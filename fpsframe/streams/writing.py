"""Publishing a frame, in the order that lets readers tell a whole frame from a torn one."""

import ctypes
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from ..native.compiler import compiled
from ..native.libc import SECOND, SEMAPHORE_BYTES, sem_init, sem_post, sem_value, tai
from ..native.memory import copy_bytes, copy_frame, fence, pointer, store
from .backlog import add_to_spool
from .layout import SEMAPHORE_CAP, TraceRecord
from .port import NO_SEMAPHORE, Port, header_at, pid_slot_at, port_at, trace_at

_TRACE_BYTES = ctypes.sizeof(TraceRecord)
_RECEIVED = 2  # milk's trigger status


@compiled
def open_semaphores(address: int) -> None:
    """Ready a new stream's semaphores, semlog too, for use between processes."""
    port = port_at(address)
    for index in range(port.semaphore_count + 1):
        sem_init(port.semaphores + index * SEMAPHORE_BYTES, 1, 0)
    for index in range(port.semaphore_count):
        pid_slot_at(port.reader_pids, index).pid = -1
        pid_slot_at(port.writer_pids, index).pid = -1
    for index in range(port.trace_length):
        trace_at(port.trace, index).trigsemindex = NO_SEMAPHORE


@compiled
def raise_flag(address: int) -> None:
    store(header_at(port_at(address).header), "write", 1)
    fence()


@compiled
def _extend_trace(address: int, cause_address: int, mode: int, started: int, now: int) -> None:
    """Put this writer at the head of the chain of writers behind the frame that triggered it."""
    port = port_at(address)
    if port.trace_length == 0:
        return
    own = trace_at(port.trace)
    own.triggermode, own.procwrite_PID, own.triggerstatus = mode, port.pid, _RECEIVED
    own.procstart_s, own.procstart_ns = divmod(started or now, SECOND)
    own.streamupdate_s, own.streamupdate_ns = divmod(now, SECOND)
    own.trigger_inode, own.trigsemindex, own.cnt0 = 0, NO_SEMAPHORE, 0
    length = 1
    if cause_address:
        cause = port_at(cause_address)
        own.trigger_inode, own.trigsemindex, own.cnt0 = cause.inode, cause.semaphore, cause.seen
        longest = min(port.trace_length, cause.trace_length + 1)
        while length < longest and trace_at(cause.trace, length - 1).procwrite_PID:
            length += 1
        copy_bytes(port.trace + _TRACE_BYTES, cause.trace, (length - 1) * _TRACE_BYTES)
    while length < port.trace_length and trace_at(port.trace, length).procwrite_PID:
        trace_at(port.trace, length).procwrite_PID = 0
        length += 1


@compiled
def _count_and_post(port: Port, count: int, atime: int) -> None:
    header = header_at(port.header)
    header.writetime_s, header.writetime_ns = divmod(port.writetime, SECOND)
    header.atime_s, header.atime_ns = divmod(atime, SECOND)
    has_gone_back = bool(count < np.int64(header.cnt0))
    store(header, "cnt0", count)
    store(header, "write", 0)
    for index in range(port.semaphore_count + 1):
        semaphore = port.semaphores + index * SEMAPHORE_BYTES
        if sem_value(semaphore) < SEMAPHORE_CAP:
            sem_post(semaphore)
    for index in range(port.semaphore_count):
        writer = pid_slot_at(port.writer_pids, index)
        if writer.pid != port.pid:  # a needless store would take the line from the readers
            writer.pid = port.pid
    add_to_spool(port, count, atime, has_gone_back)


@compiled
def announce_copy(address: int, count: int, atime: int, writetime: int) -> None:
    """As `announce`, for a frame that keeps the count and times that it had in another stream."""
    port = port_at(address)
    port.writetime = writetime
    _extend_trace(address, 0, 0, 0, tai())
    _count_and_post(port, count, atime)


@compiled
def announce(address: int, atime: int, cause: int, mode: int, started: int) -> None:
    """Count the frame now in the stream, lower the flag and wake the readers.

    `atime` is when it was acquired, or 0 for now. `cause` is the port that triggered it, or 0.
    """
    port = port_at(address)
    header = header_at(port.header)
    if port.history_length:
        slot = (np.int64(header.CBindex) + 1) % port.history_length
        copy_frame(port.history + slot * port.frame_bytes, port.pixels, port.frame_bytes)
        header.CBcycle += np.uint64(slot == 0)
        header.CBindex = slot
    now = port.writetime = tai()
    _extend_trace(address, cause, mode, started, now)
    _count_and_post(port, int(np.int64(header.cnt0) + 1), atime or now)


@compiled
def publish(address: int, source: int, atime: int, cause: int, mode: int, started: int) -> None:
    port = port_at(address)
    raise_flag(address)
    copy_frame(port.pixels, source, port.frame_bytes)
    announce(address, atime, cause, mode, started)


@compiled
def begin_update(outlet: int, shape: tuple[int, ...]) -> NDArray[np.float32]:
    """Raise an outlet's write flag and give its pixels, to change in place until `end_update`."""
    raise_flag(outlet)
    pixels: NDArray[Any] = numba.carray(pointer(port_at(outlet).pixels), shape, np.float32)
    return pixels


@compiled
def end_update(outlet: int, cnt1: int) -> None:
    """Publish an outlet. `cnt1` tells readers which part of it is the newest."""
    header_at(port_at(outlet).header).cnt1 = cnt1
    announce(outlet, 0, 0, 0, 0)
