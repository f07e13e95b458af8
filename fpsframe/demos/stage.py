"""What the demos share: names of their own in the shared folder, starting, and cleaning up."""

import itertools
import signal
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent import futures
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import fpsframe
from fpsframe import FPS, FpsError, Stream, wording
from fpsframe.leftovers import remove_all_named, removing_if_killed
from fpsframe.processes import STOP_SIGNALS

_LOOK_SECONDS = 0.05

Progress = Callable[[int, int], None]


class Scene(NamedTuple):
    """A demo that is up."""

    opening: tuple[str, str, str | None]  # the panel's view, the FPS or stream, and the key
    hint: str
    judge: Callable[[float], Iterator[str]]  # watches for some seconds; raises if it is not right


class Stage(ExitStack):
    """Leaving the `with` block removes every FPS and stream whose name it gave out."""

    def __init__(self, gpu: int | None, announce: Callable[[str], Progress]) -> None:
        super().__init__()
        self.gpu_index, self.announce = -1 if gpu is None else gpu, announce
        self._loops: list[FPS] = []
        self._starts: list[futures.Future[None]] = []

    def __enter__(self) -> "Stage":
        self.files = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="fpsframe-demo")))
        self._prefix, claim = self._free_prefix()
        self.enter_context(removing_if_killed(self._prefix, claim, self.files))
        self._pool = self.enter_context(futures.ThreadPoolExecutor(8))
        self.callback(self._clean_up)
        return self

    def _free_prefix(self) -> tuple[str, Path]:
        for number in itertools.count(1):
            prefix = f"demo{number}_"
            taken = [*fpsframe.fps_names(), *fpsframe.stream_names()]
            claim = fpsframe.shared_folder() / f".{prefix}claim"
            if not any(name.startswith(prefix) for name in taken):
                with suppress(FileExistsError):
                    claim.touch(exist_ok=False)  # against another demo that starts now
                    self.callback(claim.unlink)
                    break
        return prefix, claim

    def name(self, role: str) -> str:
        return self._prefix + role

    def stream(self, role: str, *shape: Any, **options: Any) -> Stream:
        return Stream.create(self.name(role), *shape, **options)

    def fps(
        self,
        role: str,
        module: str,
        streams: Mapping[str, str],
        values: Mapping[str, object],
        after: FPS | None = None,
    ) -> FPS:
        """`streams` gives their roles by key."""
        named = {key: self.name(stream) for key, stream in streams.items()}
        link = {"procinfo.after": after.name} if after else {}
        self._loops.append(FPS.create(self.name(role), module, {**named, **values, **link}))
        return self._loops[-1]

    def start(self, *heads: FPS) -> None:
        """All at once, so their inputs must exist."""
        show = self.announce("Starting the loops; the first time, they are compiled")
        self._starts = [self._pool.submit(head.run_start) for head in heads]
        while futures.wait(self._starts, _LOOK_SECONDS).not_done:
            rows = [loop.processinfo.as_dict(1) for loop in self._loops]
            show(sum(bool(row["trigger"] or row["loopcnt"]) for row in rows), len(rows))
        for start in self._starts:
            start.result()

    def _clean_up(self) -> None:
        """It is quick, and a second Ctrl-C must not leave half of it undone."""
        handlers = {number: signal.signal(number, signal.SIG_IGN) for number in STOP_SIGNALS}
        try:
            while True:  # a start that is under way may yet bring a process
                is_settled = all(start.done() for start in self._starts)
                for name in self._own(fpsframe.fps_names()):
                    with suppress(FpsError):
                        FPS(name).run_stop()
                if is_settled:
                    break
                futures.wait(self._starts, _LOOK_SECONDS)
            remove_all_named(self._prefix)
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)

    def _own(self, names: list[str]) -> list[str]:
        return [name for name in names if name.startswith(self._prefix)]


def rate_meter(loop: FPS) -> Callable[[], str]:
    """Gives what tells the loop's rate from now until it is called."""
    info = loop.processinfo
    began, steps, missed = time.monotonic(), info.loopcnt, info.missed

    def tell() -> str:
        if info.state != "running":
            raise FpsError(f"{loop.name} is {info.state}", filter(None, [info.message]))
        rate = wording.figure((info.loopcnt - steps) / (time.monotonic() - began))
        return f"Rate: {rate} Hz, {info.missed - missed} frames missed"

    return tell


def latency(what: str, microseconds: Any) -> str:
    median, tail = map(wording.figure, np.percentile(microseconds, (50, 99)))
    return f"Latency, {what}: p50 {median} µs, p99 {tail} µs"
