"""Every FPS on a line, and the whole story of the one under the cursor."""

from collections.abc import Sequence
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import Horizontal

from .. import editing, look, status
from ..look import Line, Span
from ..survey import RECENT_STEPS, Loop
from ..widgets.note import Note
from ..widgets.table import Column, widest
from .base import NO_FPS, OPEN_PARAMETERS, View

_TREND_WIDTH, _TREND_NEEDS = 16, 140


class Overview(View):
    BINDINGS: ClassVar[list[BindingType]] = [OPEN_PARAMETERS]

    def compose(self) -> ComposeResult:
        self._values = Note(id="values")
        yield self.table
        with Horizontal(id="boxes"):
            yield self.about
            yield self._values

    def show_rows(self) -> None:
        loops = self.survey.loops
        modules = {name: status.module_name(loop) for name, loop in loops.items()}
        columns = (
            Column("FPS", self.name_width(loops)),
            Column("module", widest(list(modules.values()), 6, self.size.width // 8)),
            Column("RUN", 10),
            Column("CONF", 10, needs=120),
            Column("Hz", 6, right=True),
            Column("lat µs", 6, right=True),
            Column("p99 µs", 6, right=True, needs=100),
            Column("latency trend", _TREND_WIDTH, needs=_TREND_NEEDS),
            Column("frames", 6, right=True, needs=110),
            Column("missed", 6, right=True),
            Column("message"),
        )
        names = [name for name in loops if self.matching(name, modules[name], loops[name].state)]
        self.table.show(columns, names, self.why_empty(NO_FPS))

    def cells(self, key: str) -> Sequence[Line]:
        loop = self.survey.loops[key]
        process, conf = loop.process(), loop.process("conf")
        # The timing of a loop that has ended is history, and would pass for the present here.
        live = process if process and loop.is_live else {}
        latency = live.get("latency_us")
        style = look.INK if live.get("rate_hz") else look.DIM
        return (
            Span(key, f"bold {look.INK}"),
            Span(status.module_name(loop), look.VIOLET),
            look.state(loop.state),
            look.state(conf["state"]) if conf else look.UNKNOWN,
            look.measured(live.get("rate_hz")),
            look.percentile(latency, "p50", style),
            look.percentile(latency, "p99", style),
            self._trend(loop) if latency else Span(),
            look.count(process["loopcnt"]) if process else look.UNKNOWN,
            look.count(process["missed"], look.AMBER) if process else look.UNKNOWN,
            status.on_one_line(status.remarks(loop, self.panel.control)),
        )

    def _trend(self, loop: Loop) -> Span:
        if self.table.size.width < _TREND_NEEDS:
            return Span()
        latencies = loop.read(lambda fps: fps.processinfo.samples(RECENT_STEPS).latencies)
        return Span(look.sparkline(latencies or [], _TREND_WIDTH), look.BLUE)

    def show_details(self) -> None:
        loop = self.survey.loops.get(self.table.key or "")
        if not loop:
            self.about.say([], Span())
            self._values.say([], Span())
            return
        said = status.remarks(loop, self.panel.control)
        lines = [line for words, style in said for line in look.paragraphs(words, style)]
        if snapshot := loop.snapshot:
            lines += [Span(f"note: {note}", look.CYAN) for note in snapshot.notes]
            conf = loop.process("conf")
            streams = {"reads": ", ".join(snapshot.inputs), "writes": ", ".join(snapshot.outputs)}
            running = {"PID": loop.pid() if loop.is_live else None, "CONF": conf and conf["state"]}
            lines += [
                look.facts(streams),
                look.facts(running | {"module": status.module_name(loop)}),
            ]
        self.about.say(lines, status.heading(loop))
        if self._values.size.width:
            self._values.say(_live_values(loop), Span("Live parameters and outputs", look.DIM))


def _live_values(loop: Loop) -> list[Line]:
    """The module's own values that can change while it runs."""
    snapshot, values = loop.snapshot, editing.values_of(loop)
    params = {
        key: param
        for key, param in (snapshot.params if snapshot else {}).items()
        if (param.live or param.set_by != "user") and not key.startswith("procinfo.")
        if snapshot and key in values and key not in snapshot.hidden
    }
    width = widest(list(params), 0, 30)
    return [
        [Span(f"{key:<{width}}  ", look.DIM), *editing.shown(param, values[key])]
        for key, param in params.items()
    ]
