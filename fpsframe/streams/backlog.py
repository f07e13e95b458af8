"""Frames that are no longer the newest, for a reader that wants every one.

They are in the stream's own circular buffer, if it has one, or in its spool: see spool.py.
"""

import ctypes
from ctypes import c_int64

import numpy as np

from ..native.compiler import compiled
from ..native.memory import copy_frame, fence, load, store, swap_if, viewer
from .port import Port, header_at, port_at, spool_at
from .reading import note_taken, take


class SlotStamp(ctypes.Structure):
    """The frame in one slot of a spool. Its count is 0 while it is being replaced."""

    _fields_ = (("cnt0", c_int64), ("atime", c_int64), ("writetime", c_int64))


_stamp_at = viewer(SlotStamp)


@compiled
def add_to_spool(port: Port, count: int, atime: int, has_gone_back: bool) -> None:
    """For the writer, once that frame is published."""
    spool = spool_at(port.spool)
    if not load(spool, "length"):
        return
    swap_if(spool, "busy", 0, 1)
    length = load(spool, "length")
    if length:
        if has_gone_back:  # the old frames must not pass for new ones with the same counts
            for slot in range(length):
                store(_stamp_at(spool.stamps, slot), "cnt0", 0)
        stamp = _stamp_at(spool.stamps, count % length)
        store(stamp, "cnt0", 0)
        fence()
        copy_frame(spool.pixels + count % length * port.frame_bytes, port.pixels, port.frame_bytes)
        stamp.atime, stamp.writetime = atime, port.writetime
        store(stamp, "cnt0", count)
    store(spool, "busy", 0)


@compiled
def _from_spool(port: Port, count: int, target: int) -> bool:
    spool = spool_at(port.spool)
    if not spool.length:
        return False
    stamp = _stamp_at(spool.stamps, count % spool.length)
    if load(stamp, "cnt0") != count:
        return False
    copy_frame(target, spool.pixels + count % spool.length * port.frame_bytes, port.frame_bytes)
    port.atime, port.writetime = stamp.atime, stamp.writetime
    fence()
    return bool(load(stamp, "cnt0") == count)


@compiled
def from_history(address: int, count: int, target: int) -> bool:
    """Copy a frame out of the circular buffer, and say whether it was still there."""
    port = port_at(address)
    header, length = header_at(port.header), port.history_length
    newest = load(header, "cnt0")
    if not max(newest - length, 0) < count <= newest:
        return False
    # A writer that counts without filling the buffer leaves other frames in these slots.
    if np.int64(header.CBcycle) * length + np.int64(header.CBindex) < newest:
        return False
    copy_frame(target, port.history + count % length * port.frame_bytes, port.frame_bytes)
    fence()
    # A frame that is being written may already have taken the oldest slot.
    return bool(load(header, "write") + load(header, "cnt0") < count + length)


@compiled
def take_next(address: int, target: int, patience: int) -> int:
    """As `take`, but of the oldest unseen frame that can still be had."""
    port = port_at(address)
    header, seen, posts_due = header_at(port.header), port.seen, port.posts_due
    if load(header, "cnt0") <= seen + 1:
        advance = take(address, target, patience)
        if advance <= 1:
            return advance
        port.seen, port.posts_due = seen, posts_due  # more came meanwhile
    newest = load(header, "cnt0")
    kept = max(spool_at(port.spool).length, port.history_length)
    for count in range(max(seen, newest - kept) + 1, newest):
        port.atime = port.writetime = 0
        if _from_spool(port, count, target) or from_history(address, count, target):
            return note_taken(port, count)
    return take(address, target, patience)
