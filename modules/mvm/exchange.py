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
    swap_if,
    viewer,
)

BLANK = 0xFFFFFFFF
_LINE_WORDS = CACHE_LINE // 4
_QUAD_BYTES = 16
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
        ("pulls", c_int64),
        ("lent", c_int64),  # the address of a frame that the card can reach, or 0
        ("frame", c_int64),
        ("may_reside", c_int64),
        ("resides", c_int64),
    )


class Slots(NamedTuple):
    x: Words  # (slot, input), or notes
    y: Words  # (slot, block, row)
    graphs: NDArray[np.int64]  # each computes one frame in its slot
    blanks: Words  # enough for either kind of slot
    note: NDArray[np.int64]  # a slot's worth of the address that the card is to pull x from


_mailbox_at = viewer(Mailbox)


@compiled
def send(pinned: Words, source: NDArray[Any]) -> None:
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
        send(slots.y[slot], slots.blanks)  # it may have answered in part
    check(launch_graph(queue, slots.graphs[slot]))
    link.resides = load(link, "may_reside")
    if link.resides:
        mailbox.first_frame, mailbox.stop, mailbox.gone = link.frame + 1, 0, 0
        check(launch_graph(queue, link.resident_graph))
    send(slots.x[slot - 1], slots.blanks)  # as a resident kernel does after a frame


@compiled
def _send_inputs(outbox: Words, inputs: Words, x: Words) -> None:
    """The end goes by way of `x`, which has whole lines and ends in zeros."""
    whole = inputs.size - inputs.size % _LINE_WORDS
    for i in range(whole, inputs.size):
        x[i] = inputs[i]
    send(outbox[:whole], inputs)
    send(outbox[whole:], x[whole:])


@compiled
def _send_address(link: Link, outbox: Words, note: Any, inputs: Words, x: Words) -> None:
    """The card reads the inputs where they lie if it can, and else in `x`."""
    address = np.int64(inputs.ctypes.data)
    if address != link.lent or address % _QUAD_BYTES:
        if inputs.ctypes.data != x.ctypes.data:
            copy_bytes(x.ctypes.data, address, inputs.nbytes)
        address = np.int64(x.ctypes.data)
    if note[0] != address:
        note[:] = address
    swap_if(link, "frame", 0, 0)  # only as a full barrier, or the note could overtake x
    send(outbox, note)


@compiled
def has_answered(inbox: Words) -> bool:
    # Watching one line at first leaves the others for the card to write.
    return bool(inbox[0, 0] != BLANK and _is_complete(inbox))


@compiled
def wait_a_turn(queue: Queue, health_check_due: int) -> int:
    """One turn of a wait for the card. Gives when its health is next to be checked."""
    relax()
    now = monotonic()
    if health_check_due > now:
        return health_check_due
    if health_check_due:
        check(health(queue))
    return now + _HEALTH_PERIOD


@compiled
def unpack(inbox: Words, block_rows: int, y: Words) -> None:
    # In whole lines: what one block's last line has too many, the next block's first covers.
    for block in range(len(inbox)):
        rows, sent = y[block * block_rows :].ctypes.data, inbox[block].ctypes.data
        for at in range(0, 4 * inbox.shape[1], CACHE_LINE):
            copy_bytes(rows + at, sent + at, CACHE_LINE)


@compiled
def exchange(link: Link, queue: Queue, slots: Slots, source: Any, x: Words, y: Words) -> None:
    """Send the bits of x from the address in `source`, and wait for those of y."""
    link.frame += 1
    slot = link.frame % len(slots.graphs)
    outbox, inbox = slots.x[slot], slots.y[slot]
    inputs = numba.carray(pointer(source[0]), link.columns, np.uint32)
    if link.pulls:
        _send_address(link, outbox, slots.note, inputs, x)
    else:
        _send_inputs(outbox, inputs, x)
    if not (link.resides and load(link, "may_reside")):
        _launch(link, queue, slots, slot)
    # What is left can be done while the card works.
    if not (link.pulls or _is_complete(inputs)):
        for i in range(inputs.size):
            x[i] = min(inputs[i], np.uint32(BLANK - 1))  # still a NaN
        send(outbox, x)
    send(slots.y[slot - 1], slots.blanks)

    due = 0
    while not has_answered(inbox):
        if link.resides and load(_mailbox_at(link.mailbox), "gone"):
            _launch(link, queue, slots, slot)
        due = wait_a_turn(queue, due)
    unpack(inbox, link.block_rows, y)
