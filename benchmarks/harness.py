"""What the benchmarks share: a private folder, a paced source and sink, and the table."""

import math
import os
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import fpsframe
from fpsframe import FPS, compiled
from fpsframe.cli.output import print_table
from fpsframe.native.libc import MICROSECOND, SECOND, monotonic, sleep_until, tai
from fpsframe.streams.catalog import stream_path
from fpsframe.streams.mapping import open_mapping
from fpsframe.streams.port import port_at
from fpsframe.streams.reading import take
from fpsframe.streams.waiting import ON_SEMAPHORE, await_frame
from fpsframe.streams.writing import publish

HERE = Path(__file__).parent
WARM_UP_FRAMES = 100
PERCENTILES = (50, 99, 99.9)


@contextmanager
def private_folder() -> Iterator[None]:
    with tempfile.TemporaryDirectory(dir="/dev/shm", prefix="fpsframe-benchmark-") as folder:
        os.environ["MILK_SHM_DIR"] = folder
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installation has its bytecode
        try:
            yield
        finally:
            for name in fpsframe.fps_names():
                fpsframe.remove_fps(name, force=True)


@contextmanager
def running(module: str | Path, values: dict[str, object], name: str = "loop") -> Iterator[FPS]:
    fps = FPS.create(name, module, values)
    try:
        fps.run_start()
        yield fps
    finally:
        fps.remove(force=True)


@contextmanager
def pinned(cpu: int | None) -> Iterator[None]:
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, before if cpu is None else {cpu})
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def resident_mib(pid: int) -> float:
    return (
        int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 2**20
    )


@compiled(checked=False)
def wait_for_turn(moment: int) -> None:
    """As a camera driver would: asleep, but on time."""
    sleep_until(moment - 150 * MICROSECOND)
    while monotonic() < moment:
        pass


@compiled(checked=False)
def _drive(
    source: int, sink: int, frames: Any, outputs: Any, period: int, manner: int, times: Any
) -> None:
    start = monotonic()
    for count in range(len(times)):
        start = max(start + period, monotonic())
        wait_for_turn(start)
        began = tai()
        publish(source, frames[count % len(frames)].ctypes.data, 0, 0, 0, 0)
        if not await_frame(sink, ON_SEMAPHORE, manner, monotonic() + 5 * SECOND):
            raise TimeoutError("the loop gave no output")
        arrived = tai()
        take(sink, outputs[count % len(frames)].ctypes.data, SECOND)
        times[count, 0], times[count, 1] = arrived - port_at(source).writetime, tai() - began


def drive(
    source: str, sink: str, frames: NDArray[Any], count: int, rate_hz: float, manner: int
) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """Send `frames` in turn. Gives each one's output, and two times in µs for each sending.

    The first runs from the input's publication to the output's arrival here. The second is the
    round trip, with this side's two copies.
    """
    writer, reader = open_mapping(stream_path(source)), open_mapping(stream_path(sink))
    outputs = np.full((len(frames), *reader.shape), np.nan, reader.dtype)
    times = np.zeros((count + WARM_UP_FRAMES, 2), np.int64)
    flat = (frames.reshape(len(frames), -1), outputs.reshape(len(frames), -1))
    _drive(writer.address, reader.address, *flat, int(SECOND / rate_hz), manner, times)
    latencies, round_trips = times[WARM_UP_FRAMES:].T / 1000
    return outputs, latencies, round_trips


def check(outputs: NDArray[Any], exact: NDArray[Any], tolerance: float = 1e-5) -> None:
    error = np.abs(outputs.reshape(exact.shape) - exact).max() / np.abs(exact).max()
    if not error <= tolerance:
        raise SystemExit(f"wrong result: {error:.1e} from float64, where {tolerance:g} is allowed")


def median_seconds(jobs: dict[str, Callable[[], object]], rounds: int = 9) -> NDArray[Any]:
    """For one call of each job. They take turns, in bursts of about 20 ms."""

    def seconds(job: Callable[[], object], calls: int) -> float:
        job()
        began = time.perf_counter()
        for _ in range(calls):
            job()
        return (time.perf_counter() - began) / calls

    bursts = [(job, math.ceil(0.02 / seconds(job, 1))) for job in jobs.values()]
    return np.median([[seconds(*burst) for burst in bursts] for _ in range(rounds)], axis=0)


def percentiles(times: Sequence[NDArray[Any]]) -> NDArray[Any]:
    return np.percentile(np.concatenate(times), PERCENTILES)


def histogram(title: str, microseconds: NDArray[Any]) -> None:
    """In octaves, with bars on a logarithmic scale so that the tail shows."""
    octaves, counts = np.unique(np.floor(np.log2(microseconds)), return_counts=True)
    rows = [
        [f"{2**octave:g} to {2 ** (octave + 1):g}", count, "#" * int(1 + 3 * math.log2(count))]
        for octave, count in zip(octaves, counts, strict=True)
    ]
    report(title, ("µs", "frames", ""), rows)


def report(title: str, columns: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    print(f"\n{title}\n", flush=True)
    print_table(columns, [[_shown(cell) for cell in row] for row in rows])


def _shown(cell: object) -> object:
    if isinstance(cell, float):
        return f"{cell:.2f}" if cell < 10 else f"{cell:.1f}" if cell < 100 else f"{cell:.0f}"
    return cell
