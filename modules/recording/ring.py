"""Frames on their way between a compiled step and a thread that does the slow work with files."""

import ctypes
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

from numpy.typing import NDArray

from fpsframe import Run
from fpsframe.native.memory import aligned_zeros, viewer

_NAP_SECONDS = 0.02


class Counts(ctypes.Structure):
    """Of frames. Each side writes only one, and only after it is done with the slot."""

    _fields_ = (("put", ctypes.c_int64), ("taken", ctypes.c_int64))


counts_at = viewer(Counts)


class Addresses(NamedTuple):
    """A ring as a step sees it. Frames are copied as bytes, so it is compiled once for all."""

    counts: int
    frames: int
    frame_bytes: int
    length: int


class Ring:
    def __init__(self, length: int, like: NDArray[Any]) -> None:
        self.frames, self.counts = aligned_zeros((length, *like.shape), like.dtype), Counts()
        self.addresses = Addresses(
            ctypes.addressof(self.counts), self.frames.ctypes.data, like.nbytes, length
        )
        self._closing = threading.Event()
        self._error: Exception | None = None

    @property
    def waiting(self) -> int:
        return int(self.counts.put - self.counts.taken)

    def serve(self, run: Run, work: Callable[[], object], last_work: Callable[[], object]) -> None:
        """Do `work` again and again in a thread. If that raises, RUN fails."""

        def keep_working() -> None:
            try:
                while not self._closing.wait(_NAP_SECONDS):
                    work()
            except Exception as error:
                self._error = error

        self._last_work = last_work
        self._thread = threading.Thread(target=keep_working, daemon=True)
        self._thread.start()
        run.watch(self._raise_any_error)

    def _raise_any_error(self) -> None:
        if self._error:
            raise self._error

    def close(self) -> None:
        self._closing.set()
        self._thread.join()
        self._last_work()
