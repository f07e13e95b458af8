"""The app: its frame of tabs and keys, and the pace at which it looks at the shared folder."""

import asyncio
import importlib
import io
import resource
import sys
import time
from collections import Counter
from contextlib import suppress
from typing import Any, ClassVar

from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import Container, Horizontal
from textual.widgets import Label, Tab, Tabs

from fpsframe.wording import printable

from . import keys, look
from .control import Control
from .jobs import in_thread
from .look import Span
from .ordering import OrderlyApp
from .palette import Commands
from .resuming import resume_cleanly
from .survey import Survey
from .views.base import View
from .views.overview import Overview
from .widgets.dialogs import Sheet
from .widgets.filter import FilterBar
from .widgets.keybar import KeyBar
from .widgets.note import Note

_CPU_SHARE = 0.07  # of a core: a view that would take more is drawn less often
_TICK_SECONDS = 0.05
_NOTICE_SECONDS = {"information": 3, "warning": 4, "error": 8}


class _Silence(io.TextIOBase):
    """For what modules print. Textual's stand-in has no `encoding`, which libtmux asks for."""

    encoding = "utf-8"

    def write(self, text: str) -> int:
        return len(text)


class Panel(OrderlyApp):
    """With `tmux`, processes are started in their FPS's tmux session.

    It may open at a view, an FPS or stream, and a key; show a hint; and quit after some seconds.
    """

    TITLE = "fpsframe"
    CSS_PATH = "panel.tcss"
    AUTO_FOCUS = "Input, Log, VerticalScroll"
    ALLOW_SELECT = False
    COMMANDS: ClassVar[set[Any]] = {Commands}
    BINDINGS: ClassVar[list[BindingType]] = [*keys.CONTROL, *keys.GENERAL]

    view: View

    def __init__(
        self,
        *,
        tmux: bool = False,
        opening: tuple[str, str, str | None] | None = None,
        hint: str = "",
        seconds: float | None = None,
    ) -> None:
        super().__init__()
        self._opening, self._hint, self._seconds = opening, hint, seconds
        self.register_theme(look.THEME)
        self.theme, self.animation_level = look.THEME.name, "none"
        self.HORIZONTAL_BREAKPOINTS = [(0, "narrow"), (110, "wide")]
        self.VERTICAL_BREAKPOINTS = [(0, "low"), (36, "tall")]
        self.survey, self.control = Survey(), Control(self, tmux)
        self._views: dict[str, View] = {}
        self._selected: str | None = None

    def compose(self) -> ComposeResult:
        self.view = self._views["overview"] = Overview()
        self._tabs = Tabs(
            *(Tab(f"[dim]{n}[/] {view.title()}", id=view) for n, view in enumerate(keys.VIEWS, 1))
        )
        self._tabs.can_focus = False
        self._tally, self._stage = Note(id="tally"), Container(self.view)
        self._filter_bar = FilterBar(self._set_filter, self._focus_table)
        yield Horizontal(Label("fps", id="brand"), self._tabs, self._tally, id="top")
        if self._hint:
            yield Label(self._hint, id="banner", markup=False)
        yield self._stage
        yield self._filter_bar
        yield KeyBar()

    def on_mount(self) -> None:
        sys.stdout = sys.stderr = _Silence()  # Textual puts the real ones back at the end
        resume_cleanly(self)
        self._focus_table()
        self.look()
        self.run_worker(self._keep_looking())
        if self._opening:
            self.call_next(self._open_at, *self._opening)
        if self._seconds:
            self.set_timer(self._seconds, self.exit)

    async def _open_at(self, view: str, name: str, key: str | None) -> None:
        await self.action_show(view, name)
        if key:
            self.view.table.go_to(key)

    async def _keep_looking(self) -> None:
        while True:
            began, spent = time.monotonic(), time.process_time()
            self.look(now=False)
            # The look is painted meanwhile, so its whole cost is known before the next.
            while (waited := time.monotonic() - began) < self.view.LONGEST_PERIOD:
                if waited >= max(self.view.PERIOD, (time.process_time() - spent) / _CPU_SHARE):
                    break
                await asyncio.sleep(_TICK_SECONDS)

    def look(self, *, now: bool = True) -> None:
        """Bring the screen up to date."""
        if not self.is_running or not self.view.table.is_attached:
            return
        self.survey.look(now=now)
        self.view.show_rows()
        self.view.show_details()
        self._show_tally()

    def _show_tally(self) -> None:
        counts = Counter(loop.state for loop in self.survey.loops.values())
        worded, signed = [], []
        for state, (sign, style) in look.STATES.items():
            if counts[state]:
                worded.append(Span(f"  {sign} {counts[state]} {state}", style))
                signed.append(Span(f" {sign}{counts[state]}", style))
        mode = [Span("tmux", look.CYAN)] * self.control.tmux
        fits = sum(len(span.words) for span in mode + worded) <= self._tally.size.width
        self._tally.say([mode + (worded if fits else signed)])

    def notify(self, message: str, **options: Any) -> None:
        """Only the latest notice shows, as text."""
        seconds = _NOTICE_SECONDS[options.get("severity", "information")]
        self.clear_notifications()
        options.update(markup=False, timeout=seconds)
        super().notify(printable(message, "\n"), **options)

    # Views

    def open(self, view: str, name: str) -> None:
        """Show an FPS's parameters, or a stream."""
        self.call_next(self.action_show, view, name)

    async def action_show(self, which: str, name: str | None = None) -> None:
        self._selected = self.view.fps_name or self._selected
        if which not in self._views:
            module = await in_thread(
                lambda: importlib.import_module(f".views.{which}", __package__)
            )
            self._views[which] = getattr(module, which.title())()
            await self._stage.mount(self._views[which])
        self.view = self._views[which]
        for view in self._views.values():
            view.display = view is self.view
        with self.prevent(Tabs.TabActivated):
            self._tabs.active = which
        self.view.filter = "" if name else self.view.filter
        self._filter_bar.hold(self.view.filter)
        self.look()
        self.view.go_to(name if which == "streams" else name or self._selected)
        self.look(now=False)

    async def on_tabs_tab_activated(self, event: Tabs.TabActivated) -> None:
        if (which := event.tab.id) == self._tabs.active and self._views.get(which) is not self.view:
            await self.action_show(self._tabs.active)

    # The filter

    def action_filter(self) -> None:
        self._filter_bar.enter()

    def _focus_table(self) -> None:
        self.view.table.screen.set_focus(self.view.table)

    def _set_filter(self, words: str) -> None:
        if self.view.filter != words:
            self.view.filter = words
            self.look(now=False)

    async def action_back(self) -> None:
        if self._filter_bar.display:
            self._set_filter("")
            self._filter_bar.hold("")
        else:
            await self.action_show("overview")

    # Control

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "control" or self._tabs.active != "streams"

    def action_control(self, action: str, name: str | None = None) -> None:
        if name := name or self.view.fps_name:
            getattr(self.control, action)(name)
        else:
            self.notify("Put the cursor on an FPS first", severity="warning")

    def action_undo(self) -> None:
        if name := self.view.fps_name:
            self.control.spawn(self.control.undo(name))

    def action_create(self) -> None:
        self.control.create()

    def action_toggle_tmux(self) -> None:
        self.control.tmux = not self.control.tmux
        self.notify(f"Processes will start {'in tmux' if self.control.tmux else 'detached'}")
        self._show_tally()

    def action_help(self) -> None:
        self.push_screen(Sheet(Span("Keys"), keys.manual(self.view.BINDINGS, self.get_key_display)))

    def action_details(self) -> None:
        self.push_screen(Sheet(self.view.about.heading, self.view.about.lines))


def run(**options: Any) -> int:
    """Show the panel until it is quit, and give the exit status."""
    # Each FPS in view keeps up to three files mapped, each with a descriptor.
    with suppress(ValueError, OSError):
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 16384)), hard))
    panel = Panel(**options)
    panel.run()
    return panel.return_code or 0
