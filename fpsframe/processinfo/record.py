"""A process's file, `NAME.fpsf-run` or `NAME.fpsf-conf`. docs/formats.md gives its bytes."""

import ctypes
import mmap
import os
import threading
import time
from ctypes import c_int64
from pathlib import Path

from .. import drafts, folder
from ..errors import Refused
from ..formats import Format, OtherVersion, TwoCopies
from ..processes import KernelView, kernel_view

FORMAT = Format("an fpsframe process record", b"FPSF-PRC", 2)
RING_LENGTH = 4096
UNKNOWN = -1
_MESSAGE_BYTES = 4096

# milk's CTRLval and loopstat.
ORDER_RUN, ORDER_PAUSE, ORDER_STEP, ORDER_EXIT, ORDER_SKIP = 0, 1, 2, 3, 5
INIT, ACTIVE, PAUSED, STOPPED, FAILED, SKIPPING = range(6)


class Progress(ctypes.Structure):
    """How far a job has come. With a total of 0 there is none."""

    _fields_ = (("done", c_int64), ("total", c_int64))


class Status(ctypes.Structure):
    """Times are nanoseconds on CLOCK_MONOTONIC. Others write only `control` and `called_off`."""

    _fields_ = (
        ("preamble", ctypes.c_byte * 16),
        ("pid", c_int64),  # every version has this and the next word here
        ("start_ticks", c_int64),  # tells this process from a later one with its PID
        ("control", c_int64),
        ("loopstat", c_int64),
        ("released", c_int64),  # the process has let go of everything, and lives on for other work
        ("keeper_pid", c_int64),  # of the process that restarts this one, or 0
        ("keeper_start_ticks", c_int64),
        ("called_off", c_int64),  # someone has asked for a stop, so there is to be no restart
        ("closing", c_int64),  # the loop has ended, and what it leaves is being saved
        ("looping_since", c_int64),
        ("heartbeat", c_int64),
        ("last_step", c_int64),
        ("loopcnt", c_int64),
        ("missed", c_int64),
        ("ignored", c_int64),  # frames that came in a pause, or while it was skipping
        ("withheld", c_int64),
        ("timeouts", c_int64),
        ("exec_overruns", c_int64),
        ("iter_overruns", c_int64),
        ("timed", c_int64),  # entries ever written to the ring
        ("triggermode", c_int64),
        ("semaphore", c_int64),
        ("manner", c_int64),
        ("progress", Progress),
        ("trigger", ctypes.c_char * 80),
    )


class Timing(ctypes.Structure):
    """One step, in nanoseconds or UNKNOWN."""

    _fields_ = (("interval", c_int64), ("execution", c_int64), ("latency", c_int64))


_RING_AT = ctypes.sizeof(Status)
_MESSAGE_AT = _RING_AT + RING_LENGTH * ctypes.sizeof(Timing)
FILE_BYTES = _MESSAGE_AT + TwoCopies.size(_MESSAGE_BYTES)


def _if_same(pid: int, start_ticks: int) -> KernelView | None:
    view = kernel_view(pid) if pid > 0 else None
    return view if view and view.start_ticks == start_ticks else None


def _start_ticks(pid: int) -> int:
    view = kernel_view(pid)
    return view.start_ticks if view else 0


class Record:
    def __init__(self, memory: mmap.mmap, inode: int) -> None:
        self.inode = inode
        self.status = Status.from_buffer(memory)
        self.ring = (Timing * RING_LENGTH).from_buffer(memory, _RING_AT)
        self._message = TwoCopies(memory, _MESSAGE_AT, _MESSAGE_BYTES)
        self._one_writer = threading.Lock()

    @classmethod
    def open(cls, path: Path) -> "Record | None":
        """None for one of another version whose process is gone."""
        try:
            return cls(*FORMAT.open(path, FILE_BYTES))
        except OtherVersion as error:
            with folder.opened(path, os.O_RDONLY) as (descriptor, _):
                start = os.pread(descriptor, ctypes.sizeof(Status), 0)
            status = Status.from_buffer_copy(start.ljust(ctypes.sizeof(Status), b"\0"))
            if _if_same(status.pid, status.start_ticks):
                raise Refused(f"{error}; process {status.pid} still uses it") from None
            return None

    @classmethod
    def blank(cls) -> "Record":
        """The record of a process that has never been started."""
        record = cls(mmap.mmap(-1, FILE_BYTES), 0)
        record.status.loopstat, record.status.semaphore = STOPPED, UNKNOWN
        return record

    @classmethod
    def claim(cls, path: Path, keeper: int) -> "Record":
        """Make a new record for this process. The caller holds the FPS's writer lock."""
        with drafts.new_shared_file(path, FILE_BYTES, replace=True) as (memory, inode):
            memory.write(FORMAT.preamble)
            record = cls(memory, inode)
            status = record.status
            status.pid, status.start_ticks = os.getpid(), _start_ticks(os.getpid())
            status.keeper_pid, status.keeper_start_ticks = keeper, _start_ticks(keeper)
            status.heartbeat, status.semaphore = time.monotonic_ns(), UNKNOWN
        return record

    def process(self) -> KernelView | None:
        """The kernel's view of the very process that wrote this record, while it lives."""
        return _if_same(self.status.pid, self.status.start_ticks)

    def keeper(self) -> KernelView | None:
        return _if_same(self.status.keeper_pid, self.status.keeper_start_ticks)

    @property
    def message(self) -> str:
        return self._message.read()[1].decode(errors="ignore")

    @message.setter
    def message(self, text: str) -> None:
        with self._one_writer:
            self._message.commit(text.encode(errors="replace")[:_MESSAGE_BYTES])
