"""The `receive` module's RUN: from the client to the mirror, which is a stream like the source."""

import ctypes
import time
from typing import Any

import numpy as np

from fpsframe import Refused, Run, Step
from fpsframe.native.libc import SECOND
from fpsframe.processinfo.record import ORDER_PAUSE
from fpsframe.streams.catalog import stream_path
from fpsframe.streams.layout import Header
from fpsframe.streams.port import Port

from . import wire
from .client import Client
from .in_stream import publish


class _Mirror:
    """It outlasts a set-up, which is done again whenever a frame needs another stream."""

    def __init__(self, run: Run) -> None:
        self.client = Client(run)
        self._run, self._rate = run, run.current("maxrate")
        self._newest: wire.Frame | None = None
        self._spent: wire.Frame | None = None  # the one before, whose freeing waits for the step
        self._call = 0  # that brought it
        self._is_due = False  # it has yet to be published
        self._is_stale = False  # it is from before a pause
        self._continues = False  # it comes from the same stream as the mirror's last frame
        self._capped = self._lost = 0  # not yet shown
        self._form: wire.Form | None = None
        self._outlet = self._inode = self._steps = 0
        self._port = Port()  # the mirror's
        self._must_be_new = False

    def await_first_frame(self, seconds: float) -> None:
        give_up = time.monotonic() + seconds
        while not self._newest and self.client.state != "refused" and time.monotonic() < give_up:
            self._receive()

    def declare(self, run: Run) -> None:
        """With no frame yet, a stream from before is claimed as it is."""
        self._run, frame, old = run, self._newest, run.stream("sname_out")
        if self._must_be_new:
            stream_path(run["sname_out"]).unlink(missing_ok=True)
        if frame:
            self._form = frame.form
        elif old:
            self._form = wire.Form(old.shape, old.dtype, old.nbytes)
        if self._form:
            shape, dtype, _ = self._form
            self._outlet = run.outlet("sname_out", "", shape, dtype, frame.keywords if frame else 0)
            self._port = Port.from_address(self._outlet)
        self._inode, self._must_be_new = 0, False

    def _receive(self) -> None:
        frame, last = self.client.receive(self._rate), self._newest
        if frame is None:
            return
        is_same_source = last is not None and last.created == frame.created
        if last and (is_same_source or self._call == self.client.calls):
            gap = max(frame.cnt0 - (last.cnt0 if is_same_source else 0) - 1, 0)
            capped = min(frame.capped, gap)
            self._capped += capped
            is_overtaken = self._is_due and last.cnt0 not in (0, frame.cnt0)
            self._lost += gap - capped + is_overtaken
        self._continues = is_same_source and (self._continues or not self._is_due)
        self._newest, self._call, self._is_due = frame, self.client.calls, True
        self._is_stale, self._spent = False, last

    def wait(self) -> bool:
        """The loop's trigger."""
        if self._run.status.loopcnt != self._steps:  # an order may come between trigger and step
            self._steps, self._is_due = self._run.status.loopcnt, False
        if self._port.inode != self._inode:  # the mirror was made anew
            self._inode = self._port.inode
            self._is_due, self._continues = self._newest is not None, False
        if not self._is_due or self._is_stale or self._run.is_outdated:
            self._receive()
        frame = self._newest
        if not (frame and self._is_due) or self._is_stale or self._run.is_outdated:
            return False
        header = Header.from_address(self._port.header) if frame.form == self._form else None
        if header is None or frame.keywords > header.NBkw:
            self._run.again()
            return False
        return (self._continues and frame.cnt0 != header.cnt0) or self._is_news(frame, header)

    def _is_news(self, frame: wire.Frame, header: Header) -> bool:
        """A sender begins with its newest frame, which the mirror may have already."""
        if header.creationtime_s * SECOND + header.creationtime_ns == frame.created:
            raise Refused(f"{self._run['sname_out']!r} is the sender's own source: name another")
        if not (frame.cnt0 or np.any(frame.pixels)):  # the source was never written
            self._is_due = False
        elif frame.cnt0 == header.cnt0:
            held = ctypes.string_at(self._port.pixels, self._port.frame_bytes)
            writetime = header.writetime_s * SECOND + header.writetime_ns
            self._is_due = (held, writetime) != (frame.pixels.tobytes(), frame.writetime)
            if self._is_due and frame.cnt0 and not self._continues:
                # Readers that go by the count could not tell this frame from the one before.
                self._must_be_new = True
                self._run.again()
        return self._is_due and not self._must_be_new

    def step(self, p: Any) -> None:
        """It counts first, so that whoever sees the frame finds it counted."""
        assert self._newest
        p.status_received += 1
        if self._capped or self._lost:
            p.status_capped += self._capped
            p.status_lost += self._lost
            self._run.status.missed += self._lost
            self._capped = self._lost = 0
        publish(self._outlet, self._newest.head, self._newest.pixels)
        self._spent = None

    def look_around(self) -> None:
        self._rate = self._run.current("maxrate")
        if self._run.status.control == ORDER_PAUSE:
            self._is_stale = True
            self.client.hold()


def set_up(run: Run) -> Step:
    if _Mirror not in run.kept:
        run.kept[_Mirror] = _Mirror(run)
        run.kept[_Mirror].await_first_frame(run["timeout"])
    mirror: _Mirror = run.kept[_Mirror]
    mirror.declare(run)
    run.trigger(mirror.wait)
    run.watch(mirror.look_around)
    run.at_end(mirror.client.close)
    return Step(mirror.step)
