"""The `send` module's RUN: from the source stream to the server."""

import ctypes
from contextlib import closing
from typing import Any

import numpy as np
import zmq

from fpsframe import BadInput, Run, Step
from fpsframe.processinfo.record import ACTIVE
from fpsframe.streams.keywords import settled
from fpsframe.streams.layout import KEYWORD_BYTES, Header
from fpsframe.streams.port import Port

from . import wire
from .in_stream import capture, copy_keywords
from .server import Server


class _Source:
    """Each frame is copied once, into memory that ZeroMQ holds for as long as it needs it."""

    def __init__(self, run: Run, server: Server) -> None:
        self._run, self._stamp, self._server = run, run.follow("sname_in"), server
        room = wire.DESCRIPTION_BYTES + wire.MOST_KEYWORDS * KEYWORD_BYTES
        self._room = np.zeros(room, np.uint8).data
        self._now = wire.Description.from_buffer(self._room)
        self._target = ctypes.addressof(self._now)
        self._address = self._inode = self._created = self._cnt0 = 0
        self._description, self._message = b"", zmq.Frame(b"")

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
        pixels = np.empty(self._frame_bytes, np.uint8)
        if not (length := capture(self._address, self._target, pixels)):
            return False
        description, now = self._room[:length].tobytes(), self._now
        if description[wire.DESCRIPTION_BYTES :] != self._description[wire.DESCRIPTION_BYTES :]:
            description = settled(self._describe_again)  # a keyword may be half changed
        if description == self._description and pixels.tobytes() == self._message.bytes:
            return True  # no new frame: a parameter changed
        before = self._cnt0 if now.created == self._created else 0
        missed = max(now.cnt0 - before - 1, 0)
        message = zmq.Frame(pixels, copy_threshold=zmq.COPY_THRESHOLD)
        self._server.offer(description, message, missed, rate)
        # Letting go of the last message wakes a thread of pyzmq's, and so comes after the sending.
        self._description, self._message = description, message
        self._created, self._cnt0 = now.created, now.cnt0
        return True


def set_up(run: Run) -> Step:
    server = Server(run)
    source = _Source(run, server)
    run.watch(server.raise_any_error)
    run.at_end(source.close)
    run.wake_on_any_change()  # for the frame that is there already
    return Step(source.step)
