"""What it costs to look and to steer: the CLI, the Python API, and idle processes."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import count
from pathlib import Path

import fpsframe.modules
import numpy as np
from harness import private_folder, report, resident_mib, running
from mvm_loop import STREAMS, prepare

from fpsframe import Stream
from fpsframe.processes import cpu_seconds

FPS_COMMAND = Path(sys.executable).with_name("fps")
IDLE_SECONDS = 5


def _medians(jobs: dict[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    times: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(rounds):
        for name, job in jobs.items():
            began = time.perf_counter()
            job()
            times[name].append(time.perf_counter() - began)
    return {name: float(np.median(values)) for name, values in times.items()}


def _command(*words: object) -> Callable[[], object]:
    return partial(subprocess.run, list(map(str, words)), check=True, stdout=subprocess.DEVNULL)


def _seconds_to_start_cold() -> float:
    """From a copy of the package that has never been compiled."""
    with tempfile.TemporaryDirectory() as copy:
        for package in (fpsframe, fpsframe.modules):
            target = Path(copy, *package.__name__.split("."))
            shutil.copytree(package.__path__[0], target, ignore=shutil.ignore_patterns("*.nbc"))
        began = time.perf_counter()
        command = [FPS_COMMAND, "runstart", "loop"]
        subprocess.run(command, check=True, env=os.environ | {"PYTHONPATH": copy})
        return time.perf_counter() - began


def main() -> None:
    prepare(100, 256)
    values = count(1)
    with running("mvm", dict(STREAMS)) as loop:
        commands = {
            "python -c pass": _command(sys.executable, "-c", "pass"),
            "python -S -c pass": _command(sys.executable, "-S", "-c", "pass"),
            "fps get": _command(FPS_COMMAND, "get", "loop.option.twait"),
            "fps set": lambda: _command(FPS_COMMAND, "set", "loop.option.twait", next(values))(),
            "fps ps": _command(FPS_COMMAND, "ps"),
            "fps call mvm": _command(
                FPS_COMMAND, "call", "mvm", "sname_in=in", "sname_modes=modes"
            ),
            "fps runstop": _command(FPS_COMMAND, "runstop", "loop"),
            "fps runstart, warm": _command(FPS_COMMAND, "runstart", "loop"),
        }
        seconds = _medians(commands, 15)
        rows = [[name, 1e3 * s, s / seconds["python -c pass"]] for name, s in seconds.items()]
        loop.run_stop()
        cold = _seconds_to_start_cold()
        rows.append(["fps runstart, cold", 1e3 * cold, cold / seconds["python -c pass"]])
        report("Commands, ms.", ("", "median", "times a bare interpreter"), rows)

        loop.run_stop()  # it ran from the copy
        loop.run_start()
        image = np.ones((64, 64), np.float32)
        stream = Stream.create("image", data=image)
        calls: dict[str, Callable[[], object]] = {
            "fps[key] = value, running": lambda: loop.update({"option.twait": next(values)}),
            "fps[key]": lambda: loop["option.twait"],
            "Stream.write, 64x64 float32": lambda: stream.write(image),
            "Stream.read, 64x64 float32": stream.read,
        }
        rows = [[name, 1e6 * s] for name, s in _medians(calls, 5000).items()]
        report("Python API, µs.", ("", "median"), rows)

        loop.conf_start()
        pids = {"RUN": loop.processinfo.pid or 0, "CONF": loop.conf_processinfo.pid or 0}
        before = {role: cpu_seconds(pid) for role, pid in pids.items()}
        time.sleep(IDLE_SECONDS)
        rows = [
            [role, f"{(cpu_seconds(pid) - before[role]) / IDLE_SECONDS:.2%}", resident_mib(pid)]
            for role, pid in pids.items()
        ]
        report("Idle processes.", ("", "of a core", "RSS MiB"), rows)


if __name__ == "__main__":
    with private_folder():
        main()
