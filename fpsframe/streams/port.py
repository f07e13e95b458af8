"""A port: one handle's addresses into a mapped stream, and its place in the flow of frames."""

import ctypes
from ctypes import c_int32, c_int64

from ..native.memory import viewer
from .layout import Header, TraceRecord

NO_SEMAPHORE = -1


class Port(ctypes.Structure):
    _fields_ = (
        # Addresses and sizes, fixed for one mapping.
        ("header", c_int64),
        ("pixels", c_int64),
        ("frame_bytes", c_int64),
        ("semaphores", c_int64),  # followed by semlog
        ("semaphore_count", c_int64),
        ("reader_pids", c_int64),
        ("writer_pids", c_int64),
        ("trace", c_int64),
        ("trace_length", c_int64),
        ("history", c_int64),
        ("history_length", c_int64),
        ("spool", c_int64),
        ("inode", c_int64),
        ("pid", c_int64),
        # The last frame taken or published.
        ("seen", c_int64),
        ("seen_slice", c_int64),
        ("atime", c_int64),
        ("writetime", c_int64),
        # The reader's semaphore.
        ("semaphore", c_int64),
        ("preferred_semaphore", c_int64),
        ("posts_due", c_int64),  # counted frames whose post has not been consumed; < 0: the reverse
        ("linger_until", c_int64),
        ("writer_counts", c_int64),
        # The rhythm of the frames.
        ("arrival", c_int64),
        ("interval", c_int64),
        ("interval_before", c_int64),
        ("period", c_int64),
        ("jitter", c_int64),
        ("oversleep", c_int64),
    )


class Spool(ctypes.Structure):
    """Where a stream's spool is mapped. With a length of 0 there is none."""

    _fields_ = (
        ("length", c_int64),
        ("stamps", c_int64),
        ("pixels", c_int64),
        ("busy", c_int64),  # the writer is copying, so it must stay mapped
    )


class Stamp(ctypes.Structure):
    """Which frame an input's array holds. Times are ns on CLOCK_TAI, or 0 if they are not known."""

    _fields_ = (
        ("cnt0", c_int64),
        ("atime", c_int64),
        ("writetime", c_int64),
        ("refills", c_int64),  # how often the array has been filled anew
        ("port", c_int64),  # through which it was taken, for what else the stream says of it
    )


class _PidSlot(ctypes.Structure):
    _fields_ = (("pid", c_int32),)


port_at = viewer(Port)
spool_at = viewer(Spool)
stamp_at = viewer(Stamp)
header_at = viewer(Header)
trace_at = viewer(TraceRecord)
pid_slot_at = viewer(_PidSlot)
