"""The host's side of a frame on the GPU. It calls the CUDA driver directly, with no Python.

mvm.cu describes the protocol.
"""

import ctypes
from ctypes import c_int64, c_uint32
from typing import Any, NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray

from fpsframe.gpu.queues import Queue, check, drain, enter, health, launch_graph
from fpsframe.native.compiler import compiled
from fpsframe.native.libc import MILLISECOND, monotonic
from fpsframe.native.memory import (
    CACHE_LINE,
    copy_bytes,
    copy_past_cache,
    fence,
    load,
    pointer,
    relax,
    store,
    viewer,
)

BLANK = 0xFFFFFFFF
_LINE_WORDS = CACHE_LINE // 4
_HEALTH_PERIOD = 5 * MILLISECOND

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
        ("resident_graph", c_int64),
        ("mailbox", c_int64),
        ("columns", c_int64),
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
def _launch(link: Link, queue: Queue, slots: Slots, slot: int) -> None:
    """Compute this frame by its graph and, if allowed, leave a resident kernel for the next."""
    mailbox = _mailbox_at(link.mailbox)
    check(enter(queue))
    if link.resides:
        store(mailbox, "stop", 1)
        check(drain(queue))
        _send(slots.y[slot], slots.blanks)  # it may have answered in part
    check(launch_graph(queue, slots.graphs[slot]))
    link.resides = load(link, "may_reside")
    if link.resides:
        mailbox.first_frame, mailbox.stop, mailbox.gone = link.frame + 1, 0, 0
        check(launch_graph(queue, link.resident_graph))
    _send(slots.x[slot - 1], slots.blanks)  # as a resident kernel does after a frame


@compiled
def _send_inputs(outbox: Words, inputs: Words, x: Words) -> None:
    """The end goes by way of `x`, which has whole lines and ends in zeros."""
    whole = inputs.size - inputs.size % _LINE_WORDS
    for i in range(whole, inputs.size):
        x[i] = inputs[i]
    _send(outbox[:whole], inputs)
    _send(outbox[whole:], x[whole:])


@compiled
def exchange(link: Link, queue: Queue, slots: Slots, source: Any, x: Words, y: Words) -> None:
    """Send the bits of x from the address in `source`, and wait for those of y."""
    link.frame += 1
    slot = link.frame % len(slots.graphs)
    outbox, inbox = slots.x[slot], slots.y[slot]
    inputs = numba.carray(pointer(source[0]), link.columns, np.uint32)
    _send_inputs(outbox, inputs, x)
    if not (link.resides and load(link, "may_reside")):
        _launch(link, queue, slots, slot)
    # What is left can be done while the card works.
    if not _is_complete(inputs):
        for i in range(inputs.size):
            x[i] = min(inputs[i], np.uint32(BLANK - 1))  # still a NaN
        _send(outbox, x)
    _send(slots.y[slot - 1], slots.blanks)

    next_health_check = monotonic() + _HEALTH_PERIOD
    # Watching one line at first leaves the others for the card to write.
    while inbox[0, 0] == BLANK or not _is_complete(inbox):
        if link.resides and load(_mailbox_at(link.mailbox), "gone"):
            _launch(link, queue, slots, slot)
        elif monotonic() > next_health_check:
            check(health(queue))
            next_health_check = monotonic() + _HEALTH_PERIOD
        relax()
    # In whole lines: what one block's last line has too many, the next block's first covers.
    for block in range(len(inbox)):
        rows, sent = y[block * link.block_rows :].ctypes.data, inbox[block].ctypes.data
        for at in range(0, 4 * inbox.shape[1], CACHE_LINE):
            copy_bytes(rows + at, sent + at, CACHE_LINE)
