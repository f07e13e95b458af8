"""The RUN and CONF processes, with the timing of the one under the cursor."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby
from typing import Any, ClassVar

import numpy as np
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Grid

from fpsframe import wording
from fpsframe.processinfo import timing
from fpsframe.processinfo.view import LIVE_STATES

from .. import look
from ..look import Line, Span
from ..rates import Meter
from ..survey import Loop
from ..widgets.chart import Chart
from ..widgets.table import Column
from .base import OPEN_PARAMETERS, View

_CONF = ".conf"  # ends the key of a CONF process; an FPS's name has no dot


def _cpu_list(cpus: list[int]) -> str:
    """As taskset writes it: 2,4-7."""
    runs = groupby(enumerate(cpus), lambda pair: pair[1] - pair[0])
    spans = ([cpu for _, cpu in run] for _, run in runs)
    return ",".join(f"{span[0]}-{span[-1]}" if span[1:] else str(span[0]) for span in spans)


def _trigger(process: dict[str, Any]) -> str:
    mode = process["triggermode"]
    if mode in (None, "immediate", "delay"):
        return mode or ""
    semaphore = "" if process["semaphore"] is None else f" {process['semaphore']}"
    return f"{process['trigger']} ({mode}{semaphore})"


def _priority(process: dict[str, Any]) -> str:
    priority = process["priority"]
    return "" if priority is None else f"RT {priority}" if priority else "normal"


class Processes(View):
    BINDINGS: ClassVar[list[BindingType]] = [
        OPEN_PARAMETERS,
        Binding("v", "rotate", "Plot", tooltip="Plot the next of latency, execution and interval"),
    ]

    def __init__(self) -> None:
        super().__init__()
        self._loads: defaultdict[int, Meter] = defaultdict(Meter)
        self._charts = [(Chart(row), Chart(row)) for row in ("first", "second")]
        self._rotation = 0
        self._drawn: object = None

    def compose(self) -> ComposeResult:
        yield self.table
        yield self.about
        yield Grid(*(chart for pair in self._charts for chart in pair), id="charts")

    @property
    def fps_name(self) -> str | None:
        return self.table.key and self.table.key.removesuffix(_CONF)

    def _process(self, key: str) -> dict[str, Any] | None:
        loop = self.survey.loops.get(key.removesuffix(_CONF))
        return loop.process("conf" if key.endswith(_CONF) else "run") if loop else None

    def show_rows(self) -> None:
        pids = {
            name + ending: pid
            for name, loop in self.survey.loops.items()
            for role, ending in (("run", ""), ("conf", _CONF))
            if (pid := loop.pid(role))
        }
        for ended in self._loads.keys() - set(pids.values()):
            del self._loads[ended]
        columns = (
            Column("process", self.name_width(pids)),
            Column("PID", 7, right=True),
            Column("state", 10),
            Column("Hz", 6, right=True),
            Column("exec µs", 7, right=True, needs=100),
            Column("jitter µs", 9, right=True, needs=120),
            Column("missed", 6, right=True, needs=110),
            Column("CPU %", 5, right=True),
            Column("priority", 8),
            Column("CPUs", 8, needs=90),
            Column("waits by", 13, needs=135),
            Column("trigger"),
        )
        keys = [key for key, pid in pids.items() if self.matching(key, str(pid))]
        self.table.show(columns, keys, self.why_empty("No process has been started."))

    def cells(self, key: str) -> Sequence[Line]:
        if not (process := self._process(key)):
            raise KeyError(key)
        seconds, is_live = process["cpu_s"], process["state"] in LIVE_STATES
        style = look.INK if is_live else look.DIM
        load = None if seconds is None else self._loads[process["pid"]].rate(seconds)
        return (
            Span(key, f"bold {look.INK}"),
            Span(str(process["pid"]), style),
            look.state(process["state"]),
            look.measured(process["rate_hz"] if is_live and process["role"] == "run" else None),
            look.percentile(process["exec_us"], "p50", style),
            look.percentile(process["jitter_us"], "p50", style),
            look.count(process["missed"], look.AMBER),
            look.UNKNOWN if load is None else Span(f"{100 * load:.1f}"),
            Span(_priority(process), look.AMBER if process["priority"] else look.DIM),
            Span(_cpu_list(process["cpus"] or [])),
            Span(process["waiting"] or "", style),
            Span(_trigger(process), style),
        )

    def show_details(self) -> None:
        key = self.table.key or ""
        process, loop = self._process(key) or {}, self.survey.loops.get(key)
        counters = ("loopcnt", "missed", "withheld", "timeouts", "exec_overruns", "iter_overruns")
        about = {name: process.get(name) or None for name in counters}
        about |= {"CPUs": _cpu_list(process.get("cpus") or []), "waits by": process.get("waiting")}
        message = wording.situation(process) if process else ""
        self.about.say([[*look.facts(about), Span(message)]], Span(key, f"bold {look.INK}"))

        sizes = [steps.size for steps, _ in self._charts]
        subject = key, process.get("pid"), process.get("loopcnt"), self._rotation, sizes
        if subject != self._drawn:
            self._drawn = subject
            self._plot(loop)

    def _plot(self, loop: Loop | None) -> None:
        samples = loop.read(lambda fps: fps.processinfo.samples()) if loop else None
        intervals, executions, latencies = samples or ([], [], [])
        measures = [("latency", latencies), ("execution", executions), ("interval", intervals)]
        if executions and not latencies:  # a loop that keeps its own time has none
            del measures[0]
        for row, (steps, histogram) in enumerate(self._charts):
            if not steps.size.width:
                continue
            name, nanoseconds = measures[(self._rotation + row) % len(measures)]
            values, title = np.array(nanoseconds) / 1e3, Span(name, look.BLUE)
            steps.lines([title, Span(" µs, by step", look.DIM)], [values], history=True, log=True)
            histogram.histogram([title, Span(" µs, histogram", look.DIM)], values)
            figures = timing.spread(nanoseconds)
            labelled = figures._asdict().items() if figures else ()
            histogram.border_subtitle = "  ".join(f"{k} {wording.figure(v)}" for k, v in labelled)

    def action_rotate(self) -> None:
        self._rotation += 1
        self.show_details()
