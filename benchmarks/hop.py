"""One hop between processes: our whole loop beside a bare POSIX-semaphore hand-over.

A 64x64 float32 frame goes to a second process and back, at 2 kHz. A hop is half the round trip,
so it has one copy into shared memory, one signal and one copy out.
"""

import ctypes
import mmap
import multiprocessing
import os
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from harness import (
    HERE,
    WARM_UP_FRAMES,
    check,
    drive,
    percentiles,
    pinned,
    private_folder,
    report,
    running,
    wait_for_turn,
)

from fpsframe import Stream, compiled
from fpsframe.native.libc import (
    SECOND,
    monotonic,
    sem_init,
    sem_post,
    sem_wait_until,
)
from fpsframe.native.memory import aligned_zeros, copy_bytes, load, relax, store, viewer
from fpsframe.processes import cpu_seconds
from fpsframe.streams.waiting import SLEEP, SPIN

RATE_HZ, FRAMES, ROUNDS = 2000, 1000, 20
SHAPE, FRAME_BYTES = (64, 64), 64 * 64 * 4
PIXELS = 128  # in a box, after a semaphore or a counter
BOX_BYTES = PIXELS + FRAME_BYTES


class _Counter(ctypes.Structure):
    _fields_ = (("frames", ctypes.c_int64),)


_counter_at = viewer(_Counter)


@compiled(checked=False)
def _send(box: int, spin: int, count: int, frame: Any) -> None:
    copy_bytes(box + PIXELS, frame.ctypes.data, frame.nbytes)
    if spin:
        store(_counter_at(box), "frames", count + 1)
    else:
        sem_post(box)


@compiled(checked=False)
def _receive(box: int, spin: int, count: int, frame: Any) -> None:
    if spin:
        while load(_counter_at(box), "frames") <= count:
            relax()
    elif not sem_wait_until(box, monotonic() + 5 * SECOND):
        raise TimeoutError("the peer gave no frame")
    copy_bytes(frame.ctypes.data, box + PIXELS, frame.nbytes)


@compiled(checked=False)
def _bare_relay(there: int, back: int, spin: int, frame: Any, frames: int) -> None:
    for count in range(frames):
        _receive(there, spin, count, frame)
        _send(back, spin, count, frame)


@compiled(checked=False)
def _open(box: int) -> None:
    sem_init(box, 1, 0)


@compiled(checked=False)
def _bare_drive(there: int, back: int, spin: int, frames: Any, outputs: Any, times: Any) -> None:
    start = monotonic()
    for count in range(len(times)):
        start = max(start + SECOND // RATE_HZ, monotonic())
        wait_for_turn(start)
        began = monotonic()
        _send(there, spin, count, frames[count % len(frames)])
        _receive(back, spin, count, outputs[count % len(frames)])
        times[count] = monotonic() - began


def bare(frames: Any, cpus: tuple[int | None, int | None], spin: bool) -> tuple[Any, float]:
    memory = np.frombuffer(mmap.mmap(-1, 2 * BOX_BYTES), np.uint8)
    boxes = (memory.ctypes.data, memory.ctypes.data + BOX_BYTES)
    for box in boxes:
        _open(box)
    private = aligned_zeros(SHAPE, np.float32)
    _bare_relay(*boxes, int(spin), private, 0)
    outputs, times = np.zeros_like(frames), np.zeros(FRAMES + WARM_UP_FRAMES, np.int64)
    _bare_drive(*boxes, int(spin), frames, outputs, times[:0])
    relay = multiprocessing.get_context("fork").Process(
        target=_bare_relay, args=(*boxes, int(spin), private, len(times))
    )
    before, began = os.times(), time.monotonic()
    with pinned(cpus[1]):
        relay.start()
    with pinned(cpus[0]):
        _bare_drive(*boxes, int(spin), frames, outputs, times)
    relay.join()
    check(outputs, frames, 0)
    used = sum(os.times()[2:4]) - sum(before[2:4])
    return times[WARM_UP_FRAMES:] / 2000, used / (time.monotonic() - began)


def ours(frames: Any, cpus: tuple[int | None, int | None], wait: str) -> tuple[Any, float]:
    taskset = "" if cpus[1] is None else str(cpus[1])
    values = {"sname_in": "in", "sname_out": "out", "procinfo.wait": wait}
    with running(HERE / "loops/relay.py", values | {"procinfo.taskset": taskset}) as loop:
        pid, manner = loop.processinfo.pid or 0, SLEEP if wait == "sleep" else SPIN
        before, began = cpu_seconds(pid), time.monotonic()
        with pinned(cpus[0]):
            outputs, _, round_trips = drive("in", "out", frames, FRAMES, RATE_HZ, manner)
        share = (cpu_seconds(pid) - before) / (time.monotonic() - began)
    check(outputs, frames, 0)
    return round_trips / 2, share


def main() -> None:
    frames = np.random.default_rng(0).random((8, *SHAPE), np.float32)
    Stream.create("in", data=frames[0])
    first, *_, last = sorted(os.sched_getaffinity(0))
    apart, anywhere = (first, last), (None, None)
    contenders: dict[str, Callable[[], tuple[Any, float]]] = {
        "semaphores, pinned": partial(bare, frames, apart, spin=False),
        "fpsframe, wait=sleep, pinned": partial(ours, frames, apart, "sleep"),
        "fpsframe, wait=spin, pinned": partial(ours, frames, apart, "spin"),
        "fpsframe, wait=auto, pinned": partial(ours, frames, apart, "auto"),
        "bare spinning, no checks, pinned": partial(bare, frames, apart, spin=True),
        "semaphores, not pinned": partial(bare, frames, anywhere, spin=False),
        "fpsframe, all defaults": partial(ours, frames, anywhere, "auto"),
    }
    rounds = [{name: run() for name, run in contenders.items()} for _ in range(ROUNDS)]
    rows, peer = [], np.ones(3)
    for name in contenders:
        times, loads = zip(*(results[name] for results in rounds), strict=True)
        figures = percentiles(times)
        peer = figures if name.startswith("semaphores") else peer
        rows.append([name, *figures, *(peer / figures)[:2], f"{np.mean(loads):.0%}"])
    columns = ("", "p50", "p99", "p99.9", "gain p50", "gain p99", "relay's load")
    report("One hop, µs. The sender waits for the answer as the relay does.", columns, rows)


if __name__ == "__main__":
    with private_folder():
        main()
