"""The host's side of a frame on the GPU. It calls the CUDA driver directly, with no Python.

mvm.cu describes the protocol.
"""

import ctypes
from ctypes import c_int64, c_uint32
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fpsframe.native.compiler import compiled
from fpsframe.native.libc import MILLISECOND, monotonic
from fpsframe.native.memory import call_c, copy_past_cache, fence, load, relax, store, viewer

BLANK = 0xFFFFFFFF
_NOT_READY = 600
_HEALTH_PERIOD = 5 * MILLISECOND
DRIVER_CALLS = ("cuCtxSetCurrent", "cuGraphLaunch", "cuStreamQuery", "cuStreamSynchronize")

Words = NDArray[np.uint32]


class Mailbox(ctypes.Structure):
    """Pinned memory that a resident kernel reads and writes."""

    _fields_ = (
        ("first_frame", c_uint32),
        ("stop", c_uint32),
        ("_apart", ctypes.c_byte * 56),
        ("gone", c_uint32),
    )


class Link(ctypes.Structure):
    _fields_ = (
        *((name, c_int64) for name in DRIVER_CALLS),
        ("context", c_int64),
        ("stream", c_int64),
        ("resident_graph", c_int64),
        ("mailbox", c_int64),
        ("block_rows", c_int64),
        ("frame", c_int64),
        ("may_reside", c_int64),
        ("resides", c_int64),
    )


class Slots(NamedTuple):
    x: Words  # (slot, input)
    y: Words  # (slot, block, row)
    graphs: NDArray[np.int64]  # each computes one frame in its slot
    blanks: Words  # enough for either kind of slot


_mailbox_at = viewer(Mailbox)


@compiled
def _check(status: int) -> None:
    if status:
        raise RuntimeError("the GPU failed with CUDA error", status)


@compiled
def _send(pinned: Words, source: Words) -> None:
    """An ordinary store must first win each line back from the card that polls it."""
    copy_past_cache(pinned.ctypes.data, source.ctypes.data, pinned.nbytes)
    fence()


@compiled
def _is_complete(words: Words) -> bool:
    # One sweep with no early exit keeps many cache misses in flight.
    flat, largest = words.reshape(words.size), np.uint32(0)
    for i in range(flat.size):
        largest = max(largest, flat[i])
    return bool(largest != BLANK)


@compiled
def _launch(link: Link, slots: Slots, slot: int) -> None:
    """Compute this frame by its graph and, if allowed, leave a resident kernel for the next."""
    mailbox = _mailbox_at(link.mailbox)
    _check(call_c(link.cuCtxSetCurrent, (link.context,)))
    if link.resides:
        store(mailbox, "stop", 1)
        _check(call_c(link.cuStreamSynchronize, (link.stream,)))
        _send(slots.y[slot], slots.blanks)  # it may have answered in part
    _check(call_c(link.cuGraphLaunch, (slots.graphs[slot], link.stream)))
    link.resides = load(link, "may_reside")
    if link.resides:
        mailbox.first_frame, mailbox.stop, mailbox.gone = link.frame + 1, 0, 0
        _check(call_c(link.cuGraphLaunch, (link.resident_graph, link.stream)))


@compiled
def exchange(link: Link, slots: Slots, x: Words, y: Words) -> None:
    """Send the bits of x, and wait for those of y."""
    link.frame += 1
    slot, previous = link.frame % len(slots.graphs), (link.frame - 1) % len(slots.graphs)
    outbox, inbox = slots.x[slot], slots.y[slot]
    for i in range(x.size):
        x[i] = min(x[i], np.uint32(BLANK - 1))  # still a NaN
    _send(outbox, x)
    if not (link.resides and load(link, "may_reside")):
        _launch(link, slots, slot)
    _send(slots.x[previous], slots.blanks)
    _send(slots.y[previous], slots.blanks)

    next_health_check = monotonic() + _HEALTH_PERIOD
    # Watching one line at first leaves the others for the card to write.
    while inbox[0, 0] == BLANK or not _is_complete(inbox):
        if link.resides and load(_mailbox_at(link.mailbox), "gone"):
            _launch(link, slots, slot)
        elif monotonic() > next_health_check:
            status = call_c(link.cuStreamQuery, (link.stream,))
            _check(0 if status == _NOT_READY else status)
            next_health_check = monotonic() + _HEALTH_PERIOD
        relax()
    for block in range(len(inbox)):
        rows = y[block * link.block_rows :]
        for row in range(link.block_rows):
            rows[row] = inbox[block, row]
