"""What the compiled loop knows of a module: addresses, filled in by Python."""

import ctypes
from ctypes import c_double, c_int64

from ..native.memory import viewer
from ..parameters.schema import record_type
from ..processinfo.record import Progress, Status, Timing
from ..processinfo.settings import SETTINGS


class Feed(ctypes.Structure):
    """An input."""

    _fields_ = (
        ("port", c_int64),
        ("target", c_int64),  # where a frame is copied to; 0 for a trigger that is not read
        ("convert", c_int64),  # a Bound from there to the step's array; 0 if that is the target
        ("every_step", c_int64),  # copied even if its count has not moved
        ("in_order", c_int64),  # no frame is passed over while it can still be had
        ("stamp", c_int64),
        ("loan", c_int64),  # 0 unless the step can read a frame in its stream
    )


class Sink(ctypes.Structure):
    """An output."""

    _fields_ = (("port", c_int64), ("source", c_int64))


class Stage(ctypes.Structure):
    _fields_ = (
        ("status", c_int64),
        ("ring", c_int64),
        # Parameters: the block's two copies, and the record that the step reads.
        ("copies", c_int64),
        ("copy_stride", c_int64),
        ("record", c_int64),
        ("number_bytes", c_int64),
        ("generation", c_int64),
        ("returns_on_change", c_int64),
        ("pace", c_int64),  # the parameter that gives the least period, or 0
        ("pace_is_real", c_int64),
        ("pace_nanoseconds", c_double),
        ("rate", c_int64),  # the parameter that stands for the trigger's delay, or 0
        ("job", c_int64),  # the Progress that ends the loop, or 0
        ("wakes_on_any_change", c_int64),
        ("own_trigger", c_int64),  # a Bound that waits in place of the loop, or 0
        # Streams. The first feed is the trigger.
        ("feeds", c_int64),
        ("feed_count", c_int64),
        ("sinks", c_int64),
        ("sink_count", c_int64),
        # Written by other threads while the loop runs.
        ("calls", c_int64),  # the addresses of the step's Bound, of those that follow it, and 0
        ("interrupt", c_int64),
        ("may_spin", c_int64),
        # The loop's own.
        ("passes", c_int64),
        ("follows", c_int64),  # in a chain, but not its first: it never waits
        ("mode", c_int64),
        ("triggered", c_int64),
        ("paused", c_int64),
        ("due", c_int64),
        ("silent_since", c_int64),
        ("stirred", c_int64),  # when something other than the trigger last woke it
        ("stepped_generation", c_int64),  # of the parameters at the last step
        ("last_owed", c_int64),  # the trigger's count, and the time, when it was told to exit
        ("told_at", c_int64),
        ("after_break", c_int64),  # the next frame may have waited through no fault of the loop
    )


class _Integer(ctypes.Structure):
    _fields_ = (("value", c_int64),)


class _Real(ctypes.Structure):
    _fields_ = (("value", c_double),)


stage_at = viewer(Stage)
feed_at = viewer(Feed)
sink_at = viewer(Sink)
status_at = viewer(Status)
progress_at = viewer(Progress)
timing_at = viewer(Timing)
settings_at = viewer(record_type(SETTINGS))
integer_at = viewer(_Integer)
real_at = viewer(_Real)
