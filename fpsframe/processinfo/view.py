"""`ProcessInfo`: the true state of an FPS's RUN or CONF process, seen from outside."""

import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from ..processes import cpu_seconds
from . import record as layout
from . import timing
from .record import RING_LENGTH, Record
from .settings import TRIGGER_NAMES

Role = Literal["run", "conf"]
ProcessState = Literal["starting", "running", "paused", "stalled", "stopped", "failed", "crashed"]
LIVE_STATES = ("starting", "running", "paused", "stalled")
_STALLED_AFTER_NS = 800_000_000
_BUSY_FOR_NS = 2_000_000_000
_MANNERS = ("sleep", "spin", "spin when due")


def record_path(block: Path, role: Role) -> Path:
    return block.with_name(f"{block.name}-{role}")


def state_of(record: Record) -> ProcessState:
    # In this order, a process that ends cleanly in between is not taken for crashed.
    process, now = record.process(), time.monotonic_ns()
    loopstat = record.status.loopstat
    if loopstat in (layout.STOPPED, layout.FAILED):
        return "stopped" if loopstat == layout.STOPPED else "failed"
    if process is None:
        return "crashed"
    if process.state in "Tt":
        return "stalled"
    if loopstat == layout.INIT:
        return "starting"
    if now - record.status.heartbeat > _STALLED_AFTER_NS:
        return "stalled"
    return "paused" if loopstat == layout.PAUSED else "running"


def _is_sound(record: Record, size: int, found: os.stat_result) -> bool:
    """False once its file is replaced, overwritten, or cut short: a read would be a SIGBUS."""
    is_whole = (found.st_ino, found.st_size) == (record.inode, size)
    return is_whole and bytes(record.status.preamble) == layout.FORMAT.preamble


class ProcessInfo:
    """Every attribute is read afresh from shared memory, and follows restarts."""

    def __init__(self, block: Path, role: Role) -> None:
        self.name = block.stem if role == "run" else f"{block.stem}.conf"
        self.role = role
        self.path = record_path(block, role)
        self._record: Record | None = None
        self._size = 0

    @property
    def record(self) -> Record:
        with suppress(FileNotFoundError):
            found = os.stat(self.path)
            if self._record and _is_sound(self._record, self._size, found):
                return self._record
            if opened := Record.open(self.path):
                self._record, self._size = opened, found.st_size
                return opened
        if self._record is None or self._record.inode:
            self._record = Record.blank()
        return self._record

    @property
    def state(self) -> ProcessState:
        return state_of(self.record)

    @property
    def is_live(self) -> bool:
        return self.state in LIVE_STATES

    @property
    def pid(self) -> int | None:
        """Of the present process, or else of the last one."""
        return int(self.record.status.pid) or None

    @property
    def busy_cpu(self) -> int | None:
        """The CPU that the loop was last on, unless it has had nothing to do for a while."""
        record = self.record
        is_busy = time.monotonic_ns() - record.status.last_step < _BUSY_FOR_NS
        return process.cpu if is_busy and (process := record.process()) else None

    @property
    def message(self) -> str:
        return self.record.message

    @property
    def loopcnt(self) -> int:
        return int(self.record.status.loopcnt)

    @property
    def missed(self) -> int:
        """Frames that were overwritten before the loop came to them, other than in a pause."""
        return int(self.record.status.missed)

    @property
    def withheld(self) -> int:
        """Steps that published nothing, such as for a frame that was not finite."""
        return int(self.record.status.withheld)

    @property
    def timeouts(self) -> int:
        return int(self.record.status.timeouts)

    @property
    def progress(self) -> tuple[int, int] | None:
        """How much of a job is done, and its total; for one that has ended, how far it came."""
        job = self.record.status.progress
        return (job.done, job.total) if job.total > 0 else None

    @property
    def idle_seconds(self) -> float | None:
        """For how long a running loop has had nothing to do."""
        record = self.record
        return self._idle_seconds(record, state_of(record))

    def _idle_seconds(self, record: Record, state: ProcessState) -> float | None:
        if self.role != "run" or state != "running":
            return None
        latest: int = max(record.status.last_step, record.status.looping_since)
        return (time.monotonic_ns() - latest) / 1e9

    def samples(self, steps: int = RING_LENGTH) -> timing.Samples:
        return timing.samples(self.record, steps)

    def timings(self) -> timing.Timings:
        return timing.timings(self.samples(), self.idle_seconds)

    def as_dict(self, steps: int = RING_LENGTH) -> dict[str, Any]:
        """Everything, as `fps ps --json` gives it. Timing over fewer `steps` is cheaper."""
        record = self.record
        status, state = record.status, state_of(record)
        idle = self._idle_seconds(record, state)
        figures = timing.timings(timing.samples(record, steps), idle)
        cpus = priority = cpu_time = None
        if state in LIVE_STATES:
            cpu_time = cpu_seconds(status.pid)
            with suppress(ProcessLookupError):
                cpus = sorted(os.sched_getaffinity(status.pid))
                priority = os.sched_getparam(status.pid).sched_priority
        looped = self.role == "run" and status.looping_since
        spreads = {"exec": figures.execution, "latency": figures.latency, "jitter": figures.jitter}
        counters = ("loopcnt", "missed", "withheld", "timeouts", "exec_overruns", "iter_overruns")
        return {
            "name": self.name,
            "role": self.role,
            "pid": status.pid or None,
            "state": state,
            "message": record.message,
            "skipping": status.loopstat == layout.SKIPPING and state == "running",
            "step_pending": status.control == layout.ORDER_STEP and state == "paused",
            **{counter: getattr(status, counter) for counter in counters},
            "progress": job[0] / job[1] if (job := self.progress) else None,
            "idle_s": idle,
            "rate_hz": figures.rate_hz,
            **{f"{name}_us": spread and spread._asdict() for name, spread in spreads.items()},
            "triggermode": dict(enumerate(TRIGGER_NAMES)).get(status.triggermode)
            if looped
            else None,
            "trigger": status.trigger.decode(errors="replace") or None,
            "semaphore": status.semaphore if status.semaphore >= 0 else None,
            "waiting": dict(enumerate(_MANNERS)).get(status.manner) if looped else None,
            "cpu_s": cpu_time,
            "cpus": cpus,
            "priority": priority,
        }
