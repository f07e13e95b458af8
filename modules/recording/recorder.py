"""The `recorder` module's RUN. The step only fills a ring, from which a thread saves cubes."""

import time
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fpsframe import FpsError, Run, Step, compiled, stream_details
from fpsframe.native.libc import tai
from fpsframe.native.memory import copy_frame, load, store
from fpsframe.processinfo.record import Progress

from .cubes import COLUMNS, write_cube
from .ring import Addresses, Ring, counts_at

_USUAL_CUBE_FRAMES, _USUAL_CUBE_BYTES = 1000, 64 * 2**20
# The ring holds two cubes or, for a disk that halts for seconds, this much if that is more.
_RING_FRAMES, _RING_BYTES = 20_000, 256 * 2**20


@compiled
def _record(
    p: Any, ring: Addresses, stamps: Any, overflow: Any, progress: Any, frame: int, stamp: Any
) -> None:
    if not p.saveON:
        return
    progress.done += 1
    counts = counts_at(ring.counts)
    if counts.put - load(counts, "taken") == ring.length:
        overflow[0] += 1
        return
    slot = counts.put % ring.length
    copy_frame(ring.frames + slot * ring.frame_bytes, frame, ring.frame_bytes)
    for column, value in enumerate((stamp.cnt0, stamp.atime, stamp.writetime, tai())):
        stamps[slot, column] = value
    store(counts, "put", counts.put + 1)


class _Losses:
    """They outlast a set-up, since a resized stream brings another."""

    def __init__(self) -> None:
        self.overflow, self.unsaved, self.failure = np.zeros(1, np.int64), 0, ""


class _Saver:
    def __init__(self, run: Run, frame: NDArray[Any]) -> None:
        usual = min(max(_USUAL_CUBE_BYTES // frame.nbytes, 1), _USUAL_CUBE_FRAMES)
        self._run, self._cube_frames = run, run["cubesize"] or usual
        length = max(2 * self._cube_frames, min(_RING_BYTES // frame.nbytes, _RING_FRAMES))
        self.ring = Ring(min(length, run["maxframes"] or length), frame)
        self.stamps = np.zeros((len(self.ring.frames), len(COLUMNS)), np.int64)
        self.losses: _Losses = run.kept.setdefault(_Losses, _Losses())

    def _add(self, key: str, count: int) -> None:
        self._run.report(key, self._run.current(key) + count)

    def _is_cube_due(self) -> bool:
        ring, run = self.ring, self._run
        if not ring.waiting:
            return False
        oldest = self.stamps[ring.counts.taken % len(self.stamps), -1]
        waited = (time.clock_gettime_ns(time.CLOCK_TAI) - oldest) / 1e9
        is_old = bool(abs(waited) >= run.current("cubetime"))
        return ring.waiting >= self._cube_frames or is_old or not run.current("saveON")

    def _save_cube(self) -> None:
        ring, run, name = self.ring, self._run, self._run["sname_in"]
        count = min(ring.waiting, self._cube_frames)
        slots = (ring.counts.taken + np.arange(count)) % len(self.stamps)
        keywords = {}
        with suppress(FpsError, OSError):
            keywords = dict(stream_details(name).keywords)
        try:
            write_cube(Path(run["dirname"]), name, ring.frames[slots], self.stamps[slots], keywords)
        except OSError as error:
            # It goes on: the disk may be freed, and in a chain an end would stop the others too.
            self.losses.failure = f"cannot save in {run['dirname']}: {error.strerror or error}"
            self.losses.unsaved += count
        else:
            self._add("status.recorded", count)
            self._add("status.cubes", 1)
        ring.counts.taken += count

    def _account(self) -> None:
        run, losses = self._run, self.losses
        lost = run.status.missed + run.status.ignored + int(losses.overflow[0]) + losses.unsaved
        if lost > run.current("status.lost"):
            run.say(f"{lost} frames lost: {losses.failure or 'it was held up, or fell behind'}")
        run.report("status.lost", lost)
        run.report("status.waiting", self.ring.waiting)

    def save_what_is_due(self) -> None:
        self._account()
        while self._is_cube_due():
            self._save_cube()
            self._account()

    def save_all(self) -> None:
        while self.ring.waiting:
            self._save_cube()
        self._account()

    def last_word(self) -> str:
        self.ring.close()
        recorded, lost = (self._run.current(f"status.{key}") for key in ("recorded", "lost"))
        summary = f"{recorded} frames recorded in {self._run['dirname']}, {lost} lost"
        if self.losses.failure:
            raise FpsError(f"{summary}: not every cube could be saved", [self.losses.failure])
        return summary


def set_up(run: Run) -> Step:
    warnings.filterwarnings("ignore", module="astropy")  # of comments that a card cuts short
    frame = run.input("sname_in")
    saver, total = _Saver(run, frame), run["maxframes"]
    progress = run.job(total, lambda: "maxframes was reached") if total else Progress()
    run.at_end(saver.last_word)
    ring, stamp = saver.ring, run.stamp("sname_in")
    ring.serve(run, saver.save_what_is_due, saver.save_all)
    tallies = saver.stamps, saver.losses.overflow, progress
    return Step(_record, ring.addresses, *tallies, frame.ctypes.data, stamp).holding(ring)
