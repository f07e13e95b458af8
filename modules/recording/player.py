"""The `player` module's RUN. Files are read a little ahead of the step, in another thread."""

import itertools
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from fpsframe import BadInput, Run, Step, compiled, read_image
from fpsframe.native.memory import copy_frame, load, store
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
    copy_frame(out, ring.frames + counts.taken % ring.length * ring.frame_bytes, ring.frame_bytes)
    p.status_index = counts.taken % p.status_frames
    progress.done += 1
    store(counts, "taken", counts.taken + 1)
    return True


def _is_cube(file: Path) -> bool:
    """A recorder's cube of vectors has only two axes."""
    with ExitStack() as opened:
        if cube_series(file, opened):
            return True
    data, keywords = read_image(file)
    return data.ndim > 2 or (data.ndim == 2 and keywords.get("NFRAMES", [0])[0] == len(data))


def _whole_cube(file: Path) -> NDArray[Any]:
    """Reading drops the first of four axes if it has only one frame."""
    data, keywords = read_image(file)
    return data[None] if keywords.get("NFRAMES", [0])[0] == 1 < len(data) else data


def _frames_in(file: Path, is_cube: bool) -> Iterator[NDArray[Any]]:
    with ExitStack() as opened:
        if is_cube and (cube := cube_series(file, opened)):
            yield from (frame for _, frame in cube)
        else:
            yield from _whole_cube(file) if is_cube else [read_image(file).data]


def _count(cube: Path) -> int:
    with ExitStack() as opened:
        series = cube_series(cube, opened)
        return series.count if series else len(_whole_cube(cube))


def _frames(files: list[Path], are_cubes: bool, like: NDArray[Any]) -> Iterator[NDArray[Any]]:
    for file in files:
        for frame in _frames_in(file, are_cubes):
            if (frame.shape, frame.dtype.name) != (like.shape, like.dtype.name):
                found, first = (f"{array.dtype.name} {array.shape}" for array in (frame, like))
                raise BadInput(f"a frame of {file} is {found}, but the first is {first}")
            yield frame


def set_up(run: Run) -> Step:
    path = Path(run["file"])
    files = [path / name for name in frame_files(path)] if path.is_dir() else [path]
    are_cubes = _is_cube(files[0])
    first = next(_frames_in(files[0], are_cubes))
    total = sum(map(_count, files)) if are_cubes else len(files)
    out = run.output("sname_out", first.shape, first.dtype.name)
    ring = Ring(min(total, max(_READ_AHEAD_BYTES // out.nbytes, _FEWEST_SLOTS)), out)
    holds_all = len(ring.frames) == total
    passes = itertools.count() if run["repeat"] and not holds_all else range(1)
    frames = (frame for _ in passes for frame in _frames(files, are_cubes, out))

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
