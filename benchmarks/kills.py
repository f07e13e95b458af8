"""Signals to every kind of process of a running pipeline, and what must hold after each.

Half come at a random moment. The others are aimed at the worst one: while the victim holds the
writers' lock, or has the write flag up.
"""

import itertools
import multiprocessing
import os
import random
import subprocess
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from signal import SIGCONT, SIGKILL, SIGSTOP, SIGTERM, Signals

import numpy as np
import sysv_ipc
from harness import HERE, report

from fpsframe import FPS, ProcessInfo, Stream, Timeout
from fpsframe.parameters.block import block_path
from fpsframe.parameters.lock import lock_key
from fpsframe.processes import kernel_view
from fpsframe.streams.mapping import open_mapping
from fpsframe.waits import wait_until

TAGGED, TAGS = HERE / "loops/tagged.py", 2**20
FORKING = multiprocessing.get_context("fork")
_FPS = [sys.executable, "-P", "-m", "fpsframe"]
_SHAPE = (256, 512)
_PATIENCE_SECONDS = 60
_STATE_AFTER = {SIGKILL: "crashed", SIGSTOP: "stalled", SIGTERM: "stopped"}


def require(holds: object, what: str) -> None:
    if not holds:
        raise SystemExit(f"fault: {what}")


def seconds_until(condition: Callable[[], object], what: str) -> float:
    began = time.monotonic()
    require(wait_until(condition, _PATIENCE_SECONDS), f"it never came true that {what}")
    return time.monotonic() - began


def tagging(tag: int) -> dict[str, object]:
    return {"tag": tag, "label": str(tag) * (tag % 500) if tag else ""}


def _be_camera() -> None:
    cam, frames = Stream("cam"), [np.full(_SHAPE, n, np.int64) for n in range(1, 6)]
    for frame in itertools.cycle(frames):
        cam.write(frame)
        time.sleep(0.002)


def _keep_setting(first: int, acknowledged: "multiprocessing.sharedctypes.Synchronized") -> None:
    stage = FPS("stage")
    for tag in itertools.count(first):
        stage.update(tagging(tag))
        acknowledged.value = tag


def _is_held_up(pid: int) -> bool:
    return not (view := kernel_view(pid)) or view.state == "T"


class Campaign:
    """cam -> stage -> out -> witness. The witness is never hit, and checks each frame it gets."""

    def __init__(self, seed: int) -> None:
        self._random = random.Random(seed)
        self._cam = Stream.create("cam", _SHAPE, np.int64)
        self._stage = FPS.create("stage", TAGGED, {"sname_in": "cam", "sname_out": "out"})
        self._stage.run_start()
        self._stage.conf_start()
        self._witness = FPS.create("witness", TAGGED, {"sname_in": "out", "sname_out": "end"})
        self._witness.run_start()
        self._out, self._camera = Stream("out"), self._forked(_be_camera)
        self._mappings = {one.name: open_mapping(one.path) for one in (self._cam, self._out)}
        self._tag = 0
        self._seen: Counter[str] = Counter()
        self._seconds: dict[tuple[str, str], list[float]] = defaultdict(list)

    def _forked(self, function: Callable[..., None], *arguments: object) -> multiprocessing.Process:
        process = FORKING.Process(target=function, args=arguments, daemon=True)
        process.start()
        return process

    def _holds_lock(self, pid: int) -> bool:
        lock = sysv_ipc.Semaphore(lock_key(block_path("stage")))
        return lock.last_pid == pid and lock.value == 0

    def _is_in_mid_frame(self, stream: str) -> bool:
        return bool(self._mappings[stream].header.write)

    def _strike(self, pid: int, signal: Signals, within: float, worst: Callable[[], bool]) -> None:
        is_aimed, delay = self._random.random() < 0.5, self._random.random() * within
        if is_aimed:
            give_up = time.monotonic() + within
            while not worst() and time.monotonic() < give_up:
                pass
        else:
            time.sleep(delay)
        os.kill(pid, signal)

    def _time(self, figure: str, condition: Callable[[], object], what: str) -> None:
        self._seconds[self._victim, figure].append(seconds_until(condition, what))

    def _set(self) -> None:
        """Some other key, which shows that the lock can be had."""
        began, value = time.monotonic(), self._stage["spare0"] + 1
        self._stage["spare0"] = value
        self._seconds[self._victim, "set"].append(time.monotonic() - began)

    def _note_if_held(self, pid: int) -> None:
        seconds_until(lambda: _is_held_up(pid), f"{pid} stopped")
        self._seen["stopped while holding the lock"] += self._holds_lock(pid)

    def _recover(self, info: ProcessInfo, signal: Signals, *also: str) -> None:
        pid, states = info.pid or 0, (_STATE_AFTER[signal], *also)
        self._time("shown", lambda: info.state in states, f"{info.name} is {states[0]}")
        if signal == SIGSTOP:
            self._note_if_held(pid)
        self._set()
        choice = self._random.random()
        if signal == SIGSTOP and choice < 0.5:
            os.kill(pid, SIGCONT)
            self._time("shown", lambda: info.state != "stalled", f"{info.name} goes on")
        elif signal == SIGSTOP:
            (self._stage.run_stop if info.role == "run" else self._stage.conf_stop)()
            require(info.state == "stopped", f"{info.name} is {info.state} after a stop")
        elif signal == SIGKILL and choice < 0.5:
            self._reuse_pid(info)
        elif signal == SIGKILL:
            self._seen["restarts beside a zombie"] += Path(f"/proc/{pid}").exists()

    def _reuse_pid(self, info: ProcessInfo) -> None:
        pid = info.pid or 0
        seconds_until(lambda: not kernel_view(pid), f"{pid} is gone")
        with suppress(ChildProcessError):
            os.waitpid(pid, 0)
        Path("/proc/sys/kernel/ns_last_pid").write_text(str(pid - 1))  # of our own namespace
        with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as stranger:
            self._seen["PIDs given to a stranger"] += stranger.pid == pid
            require(info.state == "crashed", f"a stranger makes {info.name} {info.state}")
            (self._stage.run_stop if info.role == "run" else self._stage.conf_stop)()
            require(stranger.poll() is None, "a stop ended a stranger")

    def _hit_run(self, signal: Signals) -> None:
        info = self._stage.processinfo
        self._strike(info.pid or 0, signal, 0.02, lambda: self._is_in_mid_frame("out"))
        seconds_until(lambda: signal != SIGKILL or info.state == "crashed", "RUN is dead")
        is_cut_short = signal == SIGKILL and self._is_in_mid_frame("out")
        self._seen["writers killed in mid-frame"] += is_cut_short
        self._recover(info, signal)
        if is_cut_short:  # with no new frame to hide what the restart leaves there
            os.kill(self._camera.pid or 0, SIGSTOP)
            self._stage.run_start()
            require(np.ptp(self._out.read()) == 0, "a restart laid a torn frame open")
            os.kill(self._camera.pid or 0, SIGCONT)

    def _hit_starting_run(self, signal: Signals) -> None:
        self._stage.run_stop()
        info = self._stage.processinfo
        last = info.record
        with subprocess.Popen([*_FPS, "runstart", "stage"], stderr=subprocess.DEVNULL):
            seconds_until(lambda: info.record is not last, "RUN has begun")
            pid = info.pid or 0
            self._strike(pid, signal, 0.45, lambda: self._holds_lock(pid))
            # So early, a process may not have its handlers yet.
            self._recover(info, signal, *["crashed"] * (signal == SIGTERM))

    def _hit_conf(self, signal: Signals) -> None:
        pid = self._stage.conf_processinfo.pid or 0
        self._strike(pid, signal, 0.32, lambda: self._holds_lock(pid))
        self._recover(self._stage.conf_processinfo, signal)

    def _hit_camera(self, signal: Signals) -> None:
        pid, info = self._camera.pid or 0, self._stage.processinfo
        self._strike(pid, signal, 0.02, lambda: self._is_in_mid_frame("cam"))
        seconds_until(lambda: _is_held_up(pid), "the camera is held up")
        if self._is_in_mid_frame("cam"):
            self._seen["writers killed in mid-frame"] += signal != SIGSTOP
            self._time("shown", lambda: "stuck" in info.message, "the flag is reported")
            with suppress(Timeout):
                require(self._cam.read(0.01) is None, "a frame was read in mid-write")
        else:
            self._time("shown", lambda: (info.idle_seconds or 0) > 0.05, "the silence shows")
        self._set()
        if signal == SIGSTOP:
            os.kill(pid, SIGCONT)
        else:
            self._camera.join()
            self._camera = self._forked(_be_camera)
        seconds_until(lambda: "stuck" not in info.message, "the report is withdrawn")

    def _hit_setter(self, pid: int, signal: Signals, within: float) -> None:
        self._strike(pid, signal, within, lambda: self._holds_lock(pid))
        self._note_if_held(pid)
        self._set()
        if signal == SIGSTOP:
            os.kill(pid, SIGCONT)

    def _hit_fps_set(self, signal: Signals) -> None:
        words = [f"{key}={value}" for key, value in tagging(self._tag + 1).items()]
        with subprocess.Popen([*_FPS, "set", "stage", *words]) as command:
            self._hit_setter(command.pid, signal, 0.2)
        require(command.returncode in (0, -signal), f"`fps set` gave {command.returncode}")
        self._check_tag(self._tag + (command.returncode == 0), self._tag + 1)

    def _hit_python_setter(self, signal: Signals) -> None:
        acknowledged = FORKING.RawValue("q", self._tag)
        setter = self._forked(_keep_setting, self._tag + 1, acknowledged)
        self._hit_setter(setter.pid or 0, signal, 0.05)
        setter.kill()
        setter.join()
        self._check_tag(acknowledged.value, acknowledged.value + 1)

    def _check_tag(self, least: int, most: int) -> None:
        self._tag = self._stage["tag"]
        require(least <= self._tag <= most, f"the tag is {self._tag}, not {least} to {most}")

    def _check_all(self) -> None:
        self._stage.run_start()
        self._stage.conf_start()
        stored, wanted = FPS("stage").as_dict(), tagging(self._tag)
        require(stored.items() >= wanted.items(), "the block lost a value, or mixes two changes")

        def is_current() -> bool:
            frame = self._out.wait(_PATIENCE_SECONDS)
            require(np.ptp(frame) == 0, "an output is torn")
            return bool(frame[0, 0] > TAGS and frame[0, 0] % TAGS == self._tag)

        seconds_until(is_current, "the loop uses the value")
        require(self._witness.processinfo.state != "crashed", "the witness crashed")
        require(self._stage["torn"] + self._witness["torn"] == 0, "a loop was given a torn frame")

    def run(self, kills: int) -> None:
        victims = {
            "RUN": self._hit_run,
            "RUN as it starts": self._hit_starting_run,
            "CONF": self._hit_conf,
            "a stream's writer": self._hit_camera,
            "fps set": self._hit_fps_set,
            "a Python setter": self._hit_python_setter,
        }
        pairs = itertools.cycle(itertools.product(_STATE_AFTER, victims))
        plan = list(itertools.islice(pairs, kills))
        self._random.shuffle(plan)
        try:
            for signal, self._victim in plan:
                victims[self._victim](signal)
                self._check_all()
        finally:
            self._camera.kill()
            self._camera.join()
        hits = Counter(victim for _, victim in plan)
        rows = [
            [name, hits[name], *(self._longest_ms(name, figure) for figure in ("shown", "set"))]
            for name in victims
        ]
        columns = ("victim", "signals", "longest to show, ms", "longest next set, ms")
        report(f"{kills} of KILL, STOP and TERM, with no fault.", columns, rows)
        print(*(f"{what}: {count}" for what, count in sorted(self._seen.items())), sep="\n")

    def _longest_ms(self, victim: str, figure: str) -> float | None:
        return 1e3 * max(seconds) if (seconds := self._seconds[victim, figure]) else None
