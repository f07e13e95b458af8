"""The rest of the loop: its stages, the simulator, the recorder, and the demo's start."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from harness import HERE, check, drive, percentiles, private_folder, report, resident_mib, running

from fpsframe import Stream
from fpsframe.processes import cpu_seconds
from fpsframe.streams.waiting import SPIN
from tui import Terminal

FPS_COMMAND = Path(sys.executable).with_name("fps")
STREAMS: dict[str, object] = {"sname_in": "in", "sname_out": "out"}
STAGES: dict[str, tuple[list[tuple[int, int]], dict[str, object]]] = {
    "acquire": ([(37, 41), (120, 120), (240, 240)], {"sname_dark": "a", "sname_ref": "b"}),
    "modalfilter": ([(1, 97), (1, 1377), (1, 5316)], {"loopON": 1, "loopgain": 1, "loopmult": 0}),
    "dmcomb": ([(12, 12), (50, 50), (97, 97)], {"sname_flat": "a", "sname_poke": "b"}),
}
RECORDINGS = [((120, 120), 2000), ((240, 240), 2000), ((16, 16), 10000)]
RECORDING_SECONDS = 10


def _stage_row(stage: str, shape: tuple[int, int], values: dict[str, object]) -> list[object]:
    rng = np.random.default_rng(0)
    frames: Any = rng.normal(0, 0.6, (8, *shape)).astype(np.float32)
    exact = np.clip(frames, -1, 1) * (-1 if stage == "modalfilter" else 1)
    if stage == "acquire":
        frames = rng.integers(0, 4000, (8, *shape), np.uint16)
        exact = frames / frames.sum(axis=(1, 2), keepdims=True)
    Stream.create("in", data=frames[0])
    for name in "ab":
        Stream.create(name, data=np.zeros(shape, np.float32))
    medians = []
    for module, own in ((stage, values), (HERE / "loops/numpy_stages.py", {"stage": stage})):
        with running(module, STREAMS | own):
            outputs, latencies, _ = drive("in", "out", frames, 1000, 1000, SPIN)
        check(outputs, exact)
        medians.append(percentiles([latencies])[0])
    return [stage, "{}x{}".format(*shape), *medians, medians[1] / medians[0]]


def _simulator_row(lenslets: int) -> list[object]:
    Stream.create("dm", (lenslets + 1, lenslets + 1))
    values = {"sname_out": "cam", "sname_dm": "dm", "n_lenslet": lenslets, "rate": 200}
    with running("simulator", values) as loop:
        loop.wait(frames=200)
        return [f"{lenslets}x{lenslets}x8", loop.processinfo.as_dict()["exec_us"]["p50"]]


def _paced_writes(cam: Stream, rate_hz: int, seconds: float) -> float:
    """As a script would: after a late wake-up it catches up in a burst. Gives a write's µs."""
    frame, began, times = cam.read(), time.monotonic(), []
    for count in range(round(rate_hz * seconds)):
        time.sleep(max(began + count / rate_hz - time.monotonic(), 0))
        before = time.perf_counter()
        cam.write(frame)
        times.append(time.perf_counter() - before)
    return 1e6 * float(np.median(times))


def _recorder_row(shape: tuple[int, int], rate_hz: int) -> list[object]:
    cam = Stream.create("cam", data=np.random.default_rng(0).integers(0, 4000, shape, np.uint16))
    alone = _paced_writes(cam, rate_hz, 1)
    with (
        tempfile.TemporaryDirectory() as cubes,
        running("recorder", {"sname_in": "cam", "dirname": cubes}) as recorder,
    ):
        pid, first = recorder.processinfo.pid or 0, cam.cnt0
        spent = cpu_seconds(pid) or 0
        beside = _paced_writes(cam, rate_hz, RECORDING_SECONDS)
        load = f"{((cpu_seconds(pid) or 0) - spent) / RECORDING_SECONDS:.0%}"
        memory = resident_mib(pid)
        recorder.run_stop()
        counts = cam.cnt0 - first, recorder["status.recorded"], recorder["status.lost"]
    return ["{}x{}".format(*shape), rate_hz, *counts, alone, beside, load, memory]


def _demo_row(which: str) -> list[object]:
    subprocess.run([FPS_COMMAND, "demo", which, "--seconds", "1"], check=True, capture_output=True)
    seconds = []
    for _ in range(5):
        with tempfile.TemporaryDirectory() as home:
            terminal = Terminal(f"{home}/socket")
            terminal.tmux("new-session", "-d", "--", FPS_COMMAND, "demo", which)
            seconds.append(terminal.seconds_until("▌"))
            terminal.type("x")
            while any("demo" in name for name in os.listdir(os.environ["MILK_SHM_DIR"])):
                time.sleep(0.05)
    return [which, float(np.median(seconds)), max(seconds)]


def main() -> None:
    rows = [
        _stage_row(name, s, values) for name, (shapes, values) in STAGES.items() for s in shapes
    ]
    title = "Stream to stream at 1 kHz, p50 in µs, beside a NumPy step in the same loop."
    report(title, ("", "shape", "ours", "NumPy", "gain"), rows)
    report(
        "The simulator's step, µs.", ("sensor", "p50"), [_simulator_row(n) for n in (10, 23, 40)]
    )
    report(
        f"The recorder, uint16 frames from Python for {RECORDING_SECONDS} s; a write's µs.",
        ("shape", "Hz", "sent", "recorded", "lost", "alone", "beside it", "of a core", "RSS MiB"),
        [_recorder_row(*case) for case in RECORDINGS],
    )
    rows = [_demo_row(which) for which in ("ao", "dic", "xcorr")]
    report("From `fps demo` to its panel, once compiled, s.", ("", "median", "longest"), rows)
    demo = [FPS_COMMAND, "demo", "--seconds", "20"]
    print(f"\n{subprocess.run(demo, check=True, capture_output=True, text=True).stdout}")


if __name__ == "__main__":
    with private_folder():
        main()
