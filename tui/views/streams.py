"""The streams, milk's too, with a live picture of the one under the cursor."""

import time
from collections import deque
from collections.abc import Sequence
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Container, Vertical

from fpsframe import FpsError, StreamDetails, wording

from .. import frames, look
from ..jobs import in_thread
from ..look import Line, Span
from ..survey import Feed
from ..widgets.chart import Chart
from ..widgets.heatmap import HeatMap
from ..widgets.note import Note
from ..widgets.table import Column, widest
from .base import View

_ROWS_SECONDS = 0.45  # the table is read less often than the picture
_RETAKE_SECONDS = 2
_HISTORY = 240


class Streams(View):
    PERIOD = 0.2
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding(
            "enter", "open", "Enlarge", tooltip="Give the picture the whole screen, or undo it"
        ),
        Binding("left_square_bracket", "plane(-1)", "Previous slice of a cube", show=False),
        Binding("right_square_bracket", "plane(1)", "Next slice of a cube", show=False),
        Binding("ctrl+e,delete", "remove", "Remove", tooltip="Remove the stream, if confirmed"),
    ]

    def __init__(self) -> None:
        super().__init__()
        self._picture = Container(id="picture")
        self._heat_map, self._chart, self._excuse = HeatMap(), Chart(), Note()
        self._plane: int | None = None
        self._subject: str | None = None
        self._frame: frames.Frame | None = None
        self._history: deque[float] = deque(maxlen=_HISTORY)
        self._asked: object = None
        self._taking = False
        self._listed = 0.0, ""

    def compose(self) -> ComposeResult:
        self._heat_map.display = self._chart.display = False
        with Vertical(id="facts"):
            yield self.table
            yield self.about
        with self._picture:
            yield from (self._heat_map, self._chart, self._excuse)

    @property
    def fps_name(self) -> None:
        return None

    def go_to(self, name: str | None) -> None:
        self._listed = 0.0, ""
        self.show_rows()
        self.table.go_to(name)

    def show_rows(self) -> None:
        if time.monotonic() - self._listed[0] < _ROWS_SECONDS and self._listed[1] == self.filter:
            return
        self._listed = time.monotonic(), self.filter
        self.survey.list_feeds()
        names = [name for name in self.survey.feeds if self.matching(name)]
        name_width = widest(names, 8, max(self.table.size.width // 4, 14))
        columns = (
            Column("stream", name_width),
            Column("shape", 11, right=True),
            Column("dtype", 10, needs=name_width + 35),
            Column("Hz", 6, right=True),
            Column("cnt0", 6, right=True, needs=name_width + 70),
            Column("writer", 14, needs=name_width + 50),
            Column("readers", needs=name_width + 60),
        )
        self.table.show(columns, names, self.why_empty("There is no stream yet."))

    def _writer(self, details: StreamDetails) -> Span:
        who = details.writer and self.survey.who(details.writer)
        return (
            Span(who) if who else Span(f"{details.writer} (gone)" * bool(details.writer), look.DIM)
        )

    def _readers(self, name: str, details: StreamDetails) -> str:
        """A loop holds a semaphore on its trigger at most, so its parameters are asked too."""
        loops = [
            loop.name
            for loop in self.survey.loops.values()
            if loop.is_live and name in loop.wiring.inputs
        ]
        others = (who for pid in details.readers if (who := self.survey.who(pid)))
        return ", ".join(dict.fromkeys([*loops, *others]))

    def cells(self, key: str) -> Sequence[Line]:
        feed = self.survey.feeds[key]
        feed.look()
        name = Span(key, f"bold {look.INK}")
        if not (info := feed.info):
            return name, look.state("damaged"), *[Span()] * 5
        details = feed.details()
        return (
            name,
            Span(wording.shape(info.shape)),
            Span(info.dtype, look.VIOLET),
            look.measured(feed.rate, look.GREEN),
            look.count(info.cnt0),
            self._writer(details),
            Span(self._readers(key, details)),
        )

    def show_details(self) -> None:
        feed = self.survey.feeds.get(self.table.key or "")
        if (name := feed.name if feed else None) != self._subject:
            self._subject, self._plane, self._asked = name, None, None
            self._history.clear()
            self._show_instead("")
        if not feed:
            self.about.say([], Span())
            return
        feed.look()
        self.about.say(self._facts(feed), Span(feed.name, f"bold {look.INK}"))
        if not feed.info:
            self._asked = None
            self._show_instead(feed.trouble)
        elif not self._taking and self._asked != (
            wanted := (feed.info, self._plane, self._circumstances)
        ):
            self._asked, self._taking = wanted, True
            self.run_worker(self._take(feed))

    @property
    def _circumstances(self) -> object:
        """Some writers never count their frames, so the time is part of it too."""
        return self._heat_map.size, self._chart.size, time.monotonic() // _RETAKE_SECONDS

    def _facts(self, feed: Feed) -> list[Line]:
        if not (info := feed.info):
            return [Span(feed.trouble, look.RED)]
        details, frame = feed.details(), self._frame
        age = (time.clock_gettime_ns(time.CLOCK_TAI) - info.writetime_ns) / 1e9
        is_old = info.writetime_ns and age > wording.IDLE_SECONDS
        statistics = [(name, f"{n:.5g}") for name, n in (frame.statistics if frame else {}).items()]
        written = f"{wording.figure(age)} s ago" if is_old else None
        pairs: list[dict[str, object]] = [
            {"dtype": info.dtype, "cnt0": info.cnt0},
            {"writer": self._writer(details).words or "unknown", "last": written},
            {"readers": self._readers(feed.name, details) or "none known"},
            dict(statistics[:2]),
            dict(statistics[2:]),
        ]
        lines: list[Line] = [look.facts(line) for line in pairs if line]
        if frame and frame.not_finite:
            lines.append(Span(f"{frame.not_finite} values are not finite", look.AMBER))
        return lines + [
            [Span(f"{key} ", look.BLUE), Span(str(value)), Span(f"  {comment}", look.DIM)]
            for key, (value, comment) in details.keywords.items()
        ]

    async def _take(self, feed: Feed) -> None:
        name, plane = feed.name, self._plane
        try:
            frame = await in_thread(lambda: frames.take(name, plane))
        except FpsError as error:
            self._asked = None
            if name == self._subject:
                self._show_instead(str(error))
        else:
            if name == self._subject:
                self._draw(frame)
                self.about.say(self._facts(feed))
        finally:
            self._taking = False

    def _use(self, widget: HeatMap | Chart | Note, title: str) -> None:
        for other in (self._heat_map, self._chart, self._excuse):
            other.display = other is widget
        if self._picture.border_title != (title or None):
            self._picture.border_title = look.text([Span(title, look.DIM)]) if title else None

    def _show_instead(self, reason: str) -> None:
        self._frame = None
        self._use(self._excuse, "")
        self._excuse.say([Span(reason, look.AMBER)])

    def _draw_again(self) -> None:
        if self._frame:
            self._draw(self._frame)

    def _draw(self, frame: frames.Frame) -> None:
        is_new = not self._frame or self._frame.cnt0 != frame.cnt0
        self._frame = frame
        title = ", ".join(filter(None, (self._subject, frame.remark)))
        widget = self._heat_map if frame.kind == "image" else self._chart
        if not widget.display:  # it has no size to draw to until it is laid out
            self.call_after_refresh(self._draw_again)
        if frame.kind == "image":
            self._use(self._heat_map, title)
            low, high = (frame.statistics.get(end, 0.0) for end in ("min", "max"))
            self._heat_map.draw(frame.values, low, high)
        elif frame.kind == "lines":
            self._use(self._chart, title)
            self._chart.lines(Span(), list(frame.values))
        else:
            self._history.extend([float(frame.values.flat[0])] * is_new)
            self._use(self._chart, f"{title}, as sampled here")
            self._chart.lines(Span(), [self._history], history=True)

    def action_open(self) -> None:
        self.toggle_class("enlarged")
        self.call_after_refresh(self.panel.look)

    def action_plane(self, slices: int) -> None:
        if self._frame and self._frame.plane is not None:
            self._plane = (self._frame.plane if self._plane is None else self._plane) + slices
            self.show_details()

    def action_remove(self) -> None:
        if name := self.table.key:
            self.panel.control.remove_stream(name)
