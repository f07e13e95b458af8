"""A crowded system, and a long run at 2 kHz with the panel and a recorder.

An argument gives the run's minutes, in place of 20.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from itertools import count, cycle
from pathlib import Path

import numpy as np
from astropy.io import fits
from faults import check_nothing_is_left, isolate
from harness import report, resident_mib, wait_for_turn
from kills import FORKING, TAGGED, TAGS, require, seconds_until, tagging

from fpsframe import FPS, Stream
from tui import FPS_COMMAND, VIEWS, panel

BLOCKS, LOOPS = 100, 12
RATE_HZ, LENSLETS, PIXELS = 2000, 7, 6
_LOOK_SECONDS = 5


def _milliseconds(job: Callable[[], object]) -> float:
    times = []
    for _ in range(5):
        began = time.perf_counter()
        job()
        times.append(1e3 * (time.perf_counter() - began))
    return float(np.median(times))


def _film(name: str, frames: int, rate_hz: int) -> None:
    """Each frame's pixels hold its count, so that a recording can be checked."""
    cam, start = Stream(name), time.monotonic_ns()
    frame = np.empty(cam.shape, cam.dtype)
    for number in range(1, frames + 1):
        frame.fill(1 + number % 60_000)
        wait_for_turn(start + number * 10**9 // rate_hz)
        cam.write(frame)


def _command(*words: object) -> None:
    subprocess.run([FPS_COMMAND, *map(str, words)], check=True, stdout=subprocess.DEVNULL)


def crowd() -> None:
    Stream.create("source", (64, 64), np.int64)
    blocks = [
        FPS.create(f"block{n:03}", TAGGED, {"sname_in": "source", "sname_out": f"result{n}"})
        for n in range(BLOCKS)
    ]
    for block in blocks[:LOOPS]:
        block.run_start()
    camera = FORKING.Process(None, _film, args=("source", 10**9, 1000), daemon=True)
    camera.start()
    tags, result = count(1), Stream("result0")

    def set_until_used() -> None:
        blocks[0].update(tagging(tag := next(tags)))
        seconds_until(lambda: result.read()[0, 0] % TAGS == tag, "the value is used")

    jobs = {
        "fps set": lambda: _command("set", "block000.spare0", next(tags)),
        "fps list": lambda: _command("list"),
        "fps ps": lambda: _command("ps"),
        "a set in Python, until an output shows it": set_until_used,
        "runstop and runstart": lambda: (blocks[1].run_stop(), blocks[1].run_start()),
    }
    rows = [[name, _milliseconds(job)] for name, job in jobs.items()]
    with panel((120, 40)) as terminal:
        rows.append(["the panel's first screen", 1e3 * terminal.first_screen_seconds])
    camera.kill()
    camera.join()
    infos = [block.processinfo for block in blocks[:LOOPS]]
    done = sum(info.loopcnt for info in infos) / sum(info.loopcnt + info.missed for info in infos)
    title = (
        f"{BLOCKS} FPS of {len(blocks[0].params)} parameters, {LOOPS} of them looping at 1 kHz on "
        f"{len(os.sched_getaffinity(0))} cores and doing {done:.1%} of their frames, ms."
    )
    report(title, ("", "median"), rows)
    for block in blocks:
        block.remove(force=True)


def _check_cubes(folder: Path) -> int:
    """Gives how many frames they held, and removes them."""
    frames = 0
    for file in sorted(folder.glob("*.fits")):
        with fits.open(file, memmap=False) as units:
            pixels, counts = units[0].data, units["FRAMES"].data["CNT0"]
        require((pixels == 1 + counts[:, None, None] % 60_000).all(), f"{file} is wrong")
        require((np.diff(counts) > 0).all(), f"{file} repeats a frame")
        frames += len(counts)
        file.unlink()
    return frames


def _start_loops(cubes: str) -> list[FPS]:
    Stream.create("cam", (LENSLETS * PIXELS,) * 2, np.uint16)
    Stream.create("modes", data=np.ones((97, 2 * LENSLETS**2), np.float32))
    sensor = {"n_lenslet": LENSLETS, "n_pixel": PIXELS}
    settings = {
        "centroider": {"sname_in": "cam", "sname_out": "slopes", **sensor},
        "mvm": {"sname_in": "slopes", "sname_modes": "modes", "sname_outmodesval": "command"},
        "recorder": {"sname_in": "cam", "dirname": cubes},
    }
    loops = [FPS.create(module, module, values) for module, values in settings.items()]
    for loop in loops:
        loop.run_start()
    return loops


def _report_accounts(loops: list[FPS], saved: int) -> None:
    rows = []
    for loop in loops:
        info, sent = loop.processinfo, Stream(loop["sname_in"]).cnt0
        seconds_until(lambda: info.loopcnt + info.missed == sent, f"{loop.name} adds up")  # noqa: B023
        rows.append([loop.name, sent, info.loopcnt, info.missed])
    recorded, lost = loops[-1]["status.recorded"], loops[-1]["status.lost"]
    require((recorded, recorded + lost) == (saved, sent), "the recording does not add up")
    rows.append(["on the disk", sent, saved, lost])
    report("Every frame is accounted for.", ("", "sent", "done", "missed"), rows)


def long_run(minutes: float) -> None:
    with tempfile.TemporaryDirectory() as cubes:
        loops, saved, uses = _start_loops(cubes), 0, []
        frames = round(minutes * 60 * RATE_HZ)
        camera = FORKING.Process(None, _film, args=("cam", frames, RATE_HZ), daemon=True)
        with panel((120, 40)) as terminal:
            camera.start()
            pids = {loop.name: loop.processinfo.pid for loop in loops}
            pids |= {"the panel": terminal.pid, "the camera": camera.pid}
            for view in cycle(range(1, len(VIEWS) + 1)):
                use = [(resident_mib(p), len(os.listdir(f"/proc/{p}/fd"))) for p in pids.values()]
                uses.append(use)
                terminal.type(str(view))
                saved += _check_cubes(Path(cubes))
                camera.join(_LOOK_SECONDS)
                if Stream("cam").cnt0 > frames - RATE_HZ:
                    break
            camera.join()
        loops[-1].run_stop()
        _report_accounts(loops, saved + _check_cubes(Path(cubes)))
    quarters = np.array([np.median(part, axis=0) for part in np.array_split(uses, 4)])
    rows = [
        [name, *quarters[:, n, 0], " ".join(f"{files:g}" for files in quarters[:, n, 1])]
        for n, name in enumerate(pids)
    ]
    title = f"Median resident MiB and descriptors in each quarter of {minutes:g} minutes."
    report(title, ("", "1", "2", "3", "4", "descriptors"), rows)


if __name__ == "__main__":
    isolate()
    crowd()
    long_run(float(sys.argv[1]) if sys.argv[1:] else 20)
    check_nothing_is_left()
