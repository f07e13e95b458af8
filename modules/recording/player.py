"""The `player` module's RUN. Files are read a little ahead of the step, in another thread."""

import itertools
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from fpsframe import BadInput, Run, Step, compiled, read_image
from fpsframe.native.memory import copy_bytes, load, store
from fpsframe.processinfo.record import Progress
from fpsframe.streams.series import cube_series, frame_files

from ..counting import tell_when_it_grows
from .ring import Addresses, Ring, counts_at

_READ_AHEAD_BYTES, _FEWEST_SLOTS = 64 * 2**20, 4
_FIRST_FRAMES = 100  # read before the start, if they do not all fit


@compiled
def _play(p: Any, ring: Addresses, progress: Any, out: int) -> bool:
    counts = counts_at(ring.counts)
    holds_all = ring.length == p.status_frames
    if counts.taken >= load(counts, "put") and not holds_all:
        p.status_late += 1
        return False
    copy_bytes(out, ring.frames + counts.taken % ring.length * ring.frame_bytes, ring.frame_bytes)
    p.status_index = counts.taken % p.status_frames
    progress.done += 1
    store(counts, "taken", counts.taken + 1)
    return True


def _frames_in(file: Path) -> Iterator[NDArray[Any]]:
    with ExitStack() as opened:
        if cube := cube_series(file, opened):
            yield from (frame for _, frame in cube)
        else:
            whole = read_image(file).data
            yield from whole if whole.ndim > 2 else [whole]


def _count(file: Path) -> int:
    with ExitStack() as opened:
        cube = cube_series(file, opened)
        return cube.count if cube else sum(1 for _ in _frames_in(file))


def _frames(files: list[Path], counts: list[int], like: NDArray[Any]) -> Iterator[NDArray[Any]]:
    for file, count in zip(files, counts, strict=True):
        for index, frame in itertools.zip_longest(range(count), _frames_in(file)):
            if index is None or frame is None:
                raise BadInput(f"{file} does not have the {count} frames that were expected")
            if (frame.shape, frame.dtype.name) != (like.shape, like.dtype.name):
                found, first = (f"{array.dtype.name} {array.shape}" for array in (frame, like))
                raise BadInput(f"a frame of {file} is {found}, but the first is {first}")
            yield frame


def set_up(run: Run) -> Step:
    path = Path(run["file"])
    files = [path / name for name in frame_files(path)] if path.is_dir() else [path]
    first = next(_frames_in(files[0]))
    # A folder of single images is not opened file by file just to count them.
    counts = list(map(_count, files)) if _count(files[0]) > 1 else [1] * len(files)
    total, out = sum(counts), run.output("sname_out", first.shape, first.dtype.name)
    ring = Ring(min(total, max(_READ_AHEAD_BYTES // out.nbytes, _FEWEST_SLOTS)), out)
    holds_all = len(ring.frames) == total
    passes = itertools.count() if run["repeat"] and not holds_all else range(1)
    frames = (frame for _ in passes for frame in _frames(files, counts, out))

    def read_ahead(most: int) -> None:
        for frame in itertools.islice(frames, min(len(ring.frames) - ring.waiting, most)):
            ring.frames[ring.counts.put % len(ring.frames)] = frame
            ring.counts.put += 1

    first_frames = total if holds_all else min(len(ring.frames), _FIRST_FRAMES)
    for done in range(first_frames):
        run.progress(done, first_frames)
        read_ahead(1)
    run.rate("rate")
    run.report("status.frames", total)
    tell_when_it_grows(run, "status.late", "turns passed: the files are read too slowly")
    progress = Progress() if run["repeat"] else run.job(total, lambda: f"played {total} frames")
    ring.serve(run, lambda: read_ahead(len(ring.frames)), frames.close)
    return Step(_play, ring.addresses, progress, out.ctypes.data).holding(ring)
