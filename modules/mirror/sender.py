"""The `send` module's RUN: from the input stream to the server."""

import ctypes
from typing import Any

import numpy as np
import zmq

from fpsframe import Run, Step
from fpsframe.streams.layout import DATATYPES

from . import wire
from .in_stream import describe
from .server import Server
from .wire import DESCRIPTION_BYTES, KEYWORD_BYTES


class _Source:
    """The last frame offered. It outlasts a set-up, since a resized stream brings another."""

    def __init__(self) -> None:
        self.description, self.pixels = b"", zmq.Frame()
        self.created = self.cnt0 = 0


def set_up(run: Run) -> Step:
    frame = run.input("sname_in", run.source("sname_in").dtype)
    run.wake_on_any_change()  # for the frame that is there already
    if Server not in run.kept:
        run.kept[Server] = Server(run)
    server, last = run.kept[Server], run.kept.setdefault(_Source, _Source())
    run.watch(server.raise_any_error)
    run.at_end(server.close)

    room = np.zeros(DESCRIPTION_BYTES + wire.MOST_KEYWORDS * KEYWORD_BYTES, np.uint8).data
    now = wire.Description.from_buffer(room)
    now.datatype = next(code for code, (name, _) in DATATYPES.items() if name == frame.dtype.name)
    now.size_x, now.size_y, now.size_z = (*reversed(frame.shape), 0, 0)[:3]
    pixels = frame.reshape(-1).view(np.uint8).data
    stamp, target = ctypes.addressof(run.stamp("sname_in")), ctypes.addressof(now)

    def step(p: Any) -> None:
        description = room[: describe(stamp, target)].tobytes()
        if description == last.description and pixels.tobytes() == last.pixels.bytes:
            return  # it was a parameter that changed
        before = last.cnt0 if now.created == last.created else 0
        missed = max(now.cnt0 - before - 1, 0) if last.description else 0
        copy = zmq.Frame(pixels, copy=True)  # shared by all receivers, and kept for late ones
        server.offer(p, description, copy, missed)
        last.description, last.pixels = description, copy
        last.created, last.cnt0 = now.created, now.cnt0

    return Step(step)
