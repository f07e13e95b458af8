"""The `send` module's RUN: from the source stream to the server."""

import ctypes
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np
import zmq
from numpy.typing import NDArray

from fpsframe import BadInput, Run, Step
from fpsframe.processinfo.record import ACTIVE
from fpsframe.streams.keywords import settled
from fpsframe.streams.layout import KEYWORD_BYTES, Header
from fpsframe.streams.port import Port

from . import wire
from .in_stream import capture, copy_keywords
from .server import Server


class _Slot(NamedTuple):
    message: zmq.Frame
    pixels: NDArray[np.uint8]  # the message's own


def _new_slot(size: int) -> _Slot:
    message = zmq.Frame(np.empty(size, np.uint8), copy_threshold=zmq.COPY_THRESHOLD)
    return _Slot(message, np.frombuffer(message.buffer, np.uint8))


class _Source:
    """Each frame is copied once. While the receivers keep up, two slots take turns to hold it."""

    def __init__(self, run: Run, server: Server) -> None:
        self._run, self._stamp, self._server = run, run.follow("sname_in"), server
        room = wire.DESCRIPTION_BYTES + wire.MOST_KEYWORDS * KEYWORD_BYTES
        self._room = np.zeros(room, np.uint8).data
        self._now = wire.Description.from_buffer(self._room)
        self._target = ctypes.addressof(self._now)
        self._address = self._inode = self._created = self._cnt0 = 0
        self._description, self._newest = b"", _new_slot(1)

    def _note_form(self) -> None:
        """At the start, and when the loop has followed a re-created stream."""
        self._address = self._stamp.port
        self._port = Port.from_address(self._address)
        if reason := wire.why_too_large(self._port.frame_bytes):
            raise BadInput(reason)
        self._inode, self._frame_bytes = self._port.inode, self._port.frame_bytes
        header, now = Header.from_address(self._port.header), self._now
        now.datatype = header.datatype
        now.size_x, now.size_y, now.size_z = (*header.size[: header.naxis], 0, 0)[:3]
        self._spare = _new_slot(self._frame_bytes)

    def _describe_again(self) -> bytes:
        return self._room[: copy_keywords(self._address, self._target)].tobytes()

    def step(self, p: Any) -> bool:
        return self._offer(p.maxrate)

    def close(self) -> None:
        """A frame that was written just before the stop is sent too."""
        with closing(self._server):
            # The port is gone if the loop has followed a new stream, but done no step on it.
            source = self._run.stream("sname_in")
            if source and source.inode == self._inode and self._run.status.loopstat == ACTIVE:
                self._offer(self._run.current("maxrate"))

    def _offer(self, rate: float) -> bool:
        if self._stamp.port != self._address or self._port.inode != self._inode:
            self._note_form()
        if not (length := capture(self._address, self._target, self._spare.pixels)):
            return False
        description, now = self._room[:length].tobytes(), self._now
        slot, last = self._spare, self._newest
        if description[wire.DESCRIPTION_BYTES :] != self._description[wire.DESCRIPTION_BYTES :]:
            description = settled(self._describe_again)  # a keyword may be half changed
        if description == self._description and np.array_equal(slot.pixels, last.pixels):
            return True  # no new frame: a parameter changed
        before = self._cnt0 if now.created == self._created else 0
        missed = max(now.cnt0 - before - 1, 0)
        is_last_free = self._server.offer(description, slot.message, missed, rate)
        fits = len(last.pixels) == self._frame_bytes
        self._spare = last if is_last_free and fits else _new_slot(self._frame_bytes)
        self._description, self._newest = description, slot
        self._created, self._cnt0 = now.created, now.cnt0
        return True


def set_up(run: Run) -> Step:
    server = Server(run)
    source = _Source(run, server)
    run.watch(server.raise_any_error)
    run.at_end(source.close)
    run.wake_on_any_change()  # for the frame that is there already
    return Step(source.step)
