"""The control panel on a real terminal: its load, how soon it shows things, and a loop beside it.

The terminal is a pane of a private tmux server. The 150 rows are RUN processes, five in a row.
"""

import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, suppress
from pathlib import Path
from typing import Any

import numpy as np
from fpsframe.tui.survey import RECENT_STEPS
from harness import HERE, check, drive, percentiles, private_folder, report, resident_mib, running

from fpsframe import FPS, Stream
from fpsframe.processes import cpu_seconds
from fpsframe.streams.waiting import SLEEP

FPS_COMMAND = Path(sys.executable).with_name("fps")
RELAY = HERE / "loops/relay.py"
CHAINS, STAGES, CROWD_HZ = 30, 5, 10
SIZES = ((80, 24), (200, 50))
TALL_ENOUGH_FOR_ALL = (200, 170)
VIEWS = ("overview", "parameters", "processes", "streams", "pipeline")
SETTLE_SECONDS, LOAD_SECONDS = 2, 5
RATE_HZ, FRAMES, ROUNDS = 1000, 1000, 16
REAL_TIME = 50
SHAPE = (64, 64)


class Terminal:
    def __init__(self, socket: str) -> None:
        self._tmux = ["tmux", "-u", "-f", os.devnull, "-S", socket]
        self.pid, self.first_screen_seconds = 0, 0.0

    def tmux(self, *words: object) -> str:
        command = [*self._tmux, *map(str, words)]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout

    def type(self, *keys: str) -> None:
        self.tmux("send-keys", *keys)

    def screen(self) -> str:
        return self.tmux("capture-pane", "-p")

    def seconds_until(self, pattern: str) -> float:
        began = time.perf_counter()
        while not re.search(pattern, self.screen()):
            if time.perf_counter() - began > 30:
                raise SystemExit(f"the panel does not show {pattern!r}:\n{self.screen()}")
            time.sleep(0.02)
        return time.perf_counter() - began


@contextmanager
def panel(size: tuple[int, int]) -> Iterator[Terminal]:
    with tempfile.TemporaryDirectory() as home:
        terminal, began = Terminal(f"{home}/socket"), time.perf_counter()
        command = "env", "-u", "LINES", "-u", "COLUMNS", "COLORTERM=truecolor", FPS_COMMAND, "tui"
        window = "-d", "-x", size[0], "-y", size[1], "-P", "-F", "#{pane_pid}"
        terminal.pid = int(terminal.tmux("new-session", *window, "--", *command))
        try:
            terminal.seconds_until("▌.*● running")
            terminal.first_screen_seconds = time.perf_counter() - began
            yield terminal
        finally:
            with suppress(subprocess.CalledProcessError):
                terminal.type("x")
                while cpu_seconds(terminal.pid) and terminal.screen():
                    time.sleep(0.05)


def _run_quietly(name: str) -> None:
    with open(os.devnull, "w") as nowhere, redirect_stderr(nowhere):
        FPS(name).run()


@contextmanager
def crowd() -> Iterator[None]:
    """Forked from a warm process, so that they share its memory and start in moments."""
    values = {"sname_in": "cam", "sname_out": "warm", "procinfo.loopcntMax": 0}
    FPS.create("warm", RELAY, values)
    _run_quietly("warm")
    FPS("warm").remove()
    Stream("warm").remove()
    loops, children = [], []
    try:
        for chain in range(CHAINS):
            for stage in range(STAGES):
                name = f"loop{chain:02}_{stage}"
                source = f"loop{chain:02}_{stage - 1}" if stage else "cam"
                values = {"sname_in": source, "sname_out": name, "procinfo.wait": "sleep"}
                loops.append(FPS.create(name, RELAY, values))
                child = multiprocessing.get_context("fork").Process(None, _run_quietly, args=[name])
                child.start()
                children.append(child)
                while loops[-1].processinfo.state != "running":
                    if not child.is_alive():
                        raise SystemExit(f"{name}: {loops[-1].processinfo.message}")
                    time.sleep(0.005)
        yield
    finally:
        for child in children:
            child.terminate()
        for child in children:
            child.join()
        for loop in loops:
            loop.remove()


def _watch(terminal: Terminal, cam: Stream, seconds: float) -> tuple[float, float]:
    """Feed noise, the costliest picture. Gives the share of a core, and screens a second."""
    rng, screens = np.random.default_rng(0), []
    began, spent = time.perf_counter(), cpu_seconds(terminal.pid) or 0
    for count in range(round(seconds * CROWD_HZ)):
        time.sleep(max(began + count / CROWD_HZ - time.perf_counter(), 0))
        cam.write(rng.random(SHAPE, np.float32))
        screens.append(terminal.tmux("capture-pane", "-p", "-e"))
    elapsed = time.perf_counter() - began
    changes = sum(map(str.__ne__, screens, screens[1:]))
    return ((cpu_seconds(terminal.pid) or np.nan) - spent) / elapsed, changes / elapsed


def _load(cam: Stream) -> None:
    rows = []
    for size in (*SIZES, TALL_ENOUGH_FOR_ALL):
        with panel(size) as terminal:
            for number, view in enumerate(VIEWS if size in SIZES else VIEWS[:1], 1):
                terminal.type(str(number))
                _watch(terminal, cam, SETTLE_SECONDS)
                share, changes = _watch(terminal, cam, LOAD_SECONDS)
                memory = resident_mib(terminal.pid)
                rows.append(["{}x{}".format(*size), view, f"{share:.1%}", changes, memory])
    columns = ("terminal", "view", "of a core", "screen changes/s", "RSS MiB")
    report(f"The panel beside {CHAINS * STAGES} running loops.", columns, rows)


def _cursor(terminal: Terminal) -> tuple[int, str]:
    lines = enumerate(terminal.screen().splitlines())
    return next((number, line.split()[0]) for number, line in lines if line.startswith("▌"))


def _promptness() -> None:
    first_screens, changes, kept = [], [], []
    for _ in range(7):
        with panel(SIZES[1]) as terminal:
            first_screens.append(terminal.first_screen_seconds)
    with panel(SIZES[0]) as terminal:
        terminal.type(*["Down"] * 75, *["Up"] * 5)
        terminal.seconds_until("▌loop14_0")
        place = _cursor(terminal)
        for count in range(10):
            newcomer = FPS.create(f"a{count}", RELAY)
            terminal.seconds_until("○1")
            kept.append(_cursor(terminal) == place)
            newcomer.remove()
            terminal.seconds_until("150 running")
            kept.append(_cursor(terminal) == place)
        terminal.type("Enter")
        for count in range(20):
            time.sleep(0.037 * count % 0.2)  # at every phase of the panel's own rhythm
            FPS("loop14_0")["procinfo.triggertimeout"] = 100 + count
            changes.append(terminal.seconds_until(f" {100 + count}.0 s"))
    times = {"from the command to the first screen": first_screens, "until a change shows": changes}
    rows = [[what, 1e3 * np.median(s), 1e3 * max(s)] for what, s in times.items()]
    report("With the same loops, ms.", ("", "median", "longest"), rows)
    print(f"\nThe cursor kept its row and its place through {sum(kept)} of {len(kept)} changes.")
    if not all(kept):
        raise SystemExit("the cursor lost its row")


@contextmanager
def _prioritised(priority: int) -> Iterator[None]:
    """This thread only, and not the panel that it started."""
    os.sched_setscheduler(
        0, os.SCHED_FIFO if priority else os.SCHED_OTHER, os.sched_param(priority)
    )
    try:
        yield
    finally:
        os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))


def _beside_each_view(measure: Callable[[], Any]) -> dict[str, list[Any]]:
    """In many short rounds, with no panel first and last to show the machine's own spread."""
    results: dict[str, list[Any]] = defaultdict(list)
    for _ in range(ROUNDS):
        results["no panel"].append(measure())
        with panel(SIZES[1]) as terminal:
            for view in ("overview", "processes", "streams"):
                terminal.type(str(VIEWS.index(view) + 1))
                time.sleep(0.6)
                results[view].append(measure())
        results["no panel, again"].append(measure())
    return results


def _report_pairs(title: str, results: dict[str, list[Any]]) -> None:
    rows = [
        [case, *(cell for times in zip(*rounds, strict=True) for cell in percentiles(times))]
        for case, rounds in results.items()
    ]
    report(title, ("beside it", *["p50", "p99", "p99.9"] * 2), rows)


def _disturbance_of_a_chain() -> None:
    """The whole loop is on one core, so that even two cores leave one for the panel."""
    camera = FPS.create("camera", "simulator", {"sname_out": "a"})
    values = {"sname_in": "a", "sname_out": "b", "n_lenslet": 10, "n_pixel": 8}

    def measure() -> tuple[Any, Any]:
        time.sleep(FRAMES / RATE_HZ)
        intervals = np.array(camera.processinfo.samples(FRAMES).intervals) / 1000
        latencies = np.array(loop.processinfo.samples(FRAMES).latencies) / 1000
        return latencies, np.abs(intervals - 1e6 / RATE_HZ)

    with running("centroider", values | {"procinfo.after": "camera"}) as loop:
        results = _beside_each_view(measure)
    camera.remove()
    _report_pairs("A simulator and a centroider as a chain. µs of latency, then jitter.", results)


def _disturbance(priority: int) -> None:
    """On two cores, the panel shares one with the camera's process."""
    frames = np.random.default_rng(0).random((8, *SHAPE), np.float32)

    def measure() -> tuple[Any, Any]:
        with _prioritised(priority):
            outputs, latencies, _ = drive("cam", "out", frames, FRAMES, RATE_HZ, SLEEP)
        check(outputs, frames)
        return np.array(loop.processinfo.samples(FRAMES).latencies) / 1000, latencies

    values = {"sname_in": "cam", "sname_out": "out", "procinfo.RTprio": priority}
    with running(RELAY, values) as loop:
        if denial := loop.processinfo.message:
            print(f"\nNot measured: {denial}")
            return
        results = _beside_each_view(measure)
    title = f"A camera and a loop at RTprio {priority}. µs to the output, then to its arrival."
    _report_pairs(title, results)


def main() -> None:
    cam = Stream.create("cam", SHAPE, "float32")
    with crowd():
        # Timing figures cost more once there are steps to take them over.
        while FPS(f"loop00_{STAGES - 1}").processinfo.loopcnt < 2 * RECENT_STEPS:
            cam.write(cam.read())
            time.sleep(0.005)
        _load(cam)
        _promptness()
    _disturbance_of_a_chain()
    for priority in (0, REAL_TIME):
        _disturbance(priority)


if __name__ == "__main__":
    with private_folder():
        main()
