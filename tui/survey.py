"""What is in the shared folder. Nothing here takes a lock or runs a module's code.

Every FPS's state is read in each round. Figures cost more, so they are read only when asked for,
which a table does for the rows that it shows.
"""

import time
from collections.abc import Callable
from typing import Any

import fpsframe
from fpsframe import FPS, FpsError, Snapshot, StreamDetails, StreamInfo
from fpsframe.errors import explain
from fpsframe.processinfo.view import LIVE_STATES

from . import courtesy
from .flow import Wiring
from .rates import Meter

UNREADABLE = (FpsError, OSError, ValueError, LookupError)
RECENT_STEPS = 500  # what a table's timing figures are taken over
_ROUND_SECONDS = 0.45


class Loop:
    """One FPS as it was last seen. While it is `damaged`, `trouble` says why."""

    def __init__(self, name: str) -> None:
        self.name, self.state, self.trouble = name, "damaged", ""
        self.fps: FPS | None = None
        self.snapshot: Snapshot | None = None
        self.wiring = Wiring(None, [], [])
        self._processes: dict[str, dict[str, Any] | None] = {}

    def look(self) -> None:
        self._processes = {}
        before, self.snapshot = self.snapshot, None
        try:
            self.fps = self.fps or FPS(self.name)
            now = self.snapshot = self.fps.snapshot()
            if now != before:
                self.wiring = Wiring(now.trigger, now.inputs, now.outputs)
            self.state, self.trouble = self.fps.processinfo.state, ""
        except FileNotFoundError:
            raise
        except UNREADABLE as error:
            self.state, self.trouble = "damaged", explain(error)

    @property
    def is_live(self) -> bool:
        return self.state in LIVE_STATES

    def pid(self, role: str = "run") -> int | None:
        """Of the present process, or else of the last one."""
        return self.read(lambda fps: _info(fps, role).pid)

    def process(self, role: str = "run") -> dict[str, Any] | None:
        """As `ProcessInfo.as_dict()`; None if it was never started or cannot be read."""
        if role not in self._processes:
            self._processes[role] = (
                self.read(lambda fps: _info(fps, role).as_dict(RECENT_STEPS))
                if self.pid(role)
                else None
            )
        return self._processes[role]

    def read[Answer](self, question: Callable[[FPS], Answer]) -> Answer | None:
        """None if the files went bad or away since `look`, which will report it."""
        try:
            return question(self.fps) if self.fps else None
        except UNREADABLE:
            return None


def _info(fps: FPS, role: str) -> fpsframe.ProcessInfo:
    return fps.processinfo if role == "run" else fps.conf_processinfo


class Feed:
    """One stream as it was last seen. Without `info`, `trouble` says why."""

    def __init__(self, name: str) -> None:
        self.name, self.trouble = name, ""
        self.info: StreamInfo | None = None
        self.rate: float | None = None
        self._meter = Meter()

    def look(self) -> None:
        try:
            info = fpsframe.stream_info(self.name)
        except UNREADABLE as error:
            self.info, self.rate, self.trouble = None, None, explain(error)
            return
        if not self.info or self.info.inode != info.inode:
            self._meter = Meter()
        self.info, self.trouble = info, ""
        self.rate = self._meter.rate(info.cnt0, info.writetime_ns / 1e9)

    def details(self) -> StreamDetails:
        try:
            return fpsframe.stream_details(self.name)
        except UNREADABLE:
            return StreamDetails(None, (), {})


class Survey:
    def __init__(self) -> None:
        self.loops: dict[str, Loop] = {}
        self.feeds: dict[str, Feed] = {}
        self.trouble = ""  # with the folder itself
        self._looked_at = 0.0
        self._owners: dict[int | None, str] | None = None

    def look(self, *, now: bool = False) -> None:
        """Go over every FPS, unless that was done a moment ago."""
        if not now and time.monotonic() - self._looked_at < _ROUND_SECONDS:
            return
        self._looked_at, self._owners = time.monotonic(), None
        names = self._listed(fpsframe.fps_names)
        self.loops = {name: self.loops.get(name) or Loop(name) for name in names}
        for name in names:
            self.loop(name)
        running = (loop for loop in self.loops.values() if loop.state == "running")
        courtesy.keep_off(loop.read(lambda fps: fps.processinfo.busy_cpu) for loop in running)

    def loop(self, name: str | None) -> Loop | None:
        """One FPS as it is this instant."""
        if name is None or not (loop := self.loops.get(name)):
            return None
        try:
            loop.look()
        except FileNotFoundError:
            del self.loops[name]
            return None
        return loop

    def list_feeds(self) -> None:
        """Learn which streams there are. Each is read by its own `look`."""
        names = self._listed(fpsframe.stream_names)
        self.feeds = {name: self.feeds.get(name) or Feed(name) for name in names}

    def who(self, pid: int) -> str | None:
        """The FPS whose RUN has this PID, else the program; None if it is gone."""
        if self._owners is None:
            self._owners = {}
            for name, loop in self.loops.items():
                if loop.is_live:  # the members of a chain share a process
                    others = self._owners.get(loop.pid())
                    self._owners[loop.pid()] = f"{others}+{name}" if others else name
        program = fpsframe.process_name(pid)
        return program and self._owners.get(pid, f"{program} {pid}")

    def _listed(self, names: Callable[[], list[str]]) -> list[str]:
        try:
            found, self.trouble = names(), ""
        except UNREADABLE as error:
            found, self.trouble = [], explain(error)
        return found
