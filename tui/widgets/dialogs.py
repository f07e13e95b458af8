"""Screens that lie over the views: a confirmation, the log, and a sheet of text."""

from collections.abc import Sequence
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical, VerticalScroll
from textual.screen import ModalScreen
from textual.widgets import Button, Log, Static

from fpsframe import FPS, FpsError
from fpsframe.wording import printable

from .. import look
from ..jobs import in_thread
from ..look import Line, Span

_LOG_LINES = 2000
_LOG_SECONDS = 0.5


class Confirm(ModalScreen[bool]):
    AUTO_FOCUS = "#no"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("y", "dismiss(True)", "Yes"),
        Binding("n,escape", "dismiss(False)", "No"),
        Binding("left,right", "app.focus_next", "The other button"),
    ]

    def __init__(self, question: str, consequence: str) -> None:
        super().__init__()
        self._lines = [Span(question, f"bold {look.INK}"), Span(consequence, look.DIM)]

    def compose(self) -> ComposeResult:
        with Vertical(classes="dialog"):
            yield Static(look.text(self._lines))
            with Horizontal():
                yield Button("y  Remove", "error", id="yes", compact=True)
                yield Button("n  Keep", id="no", compact=True)

    def on_button_pressed(self, event: Button.Pressed) -> None:
        self.dismiss(event.button.id == "yes")


class LogScreen(ModalScreen[None]):
    """Follows the end of an FPS's log, unless it is scrolled back."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape,l,q,x", "dismiss", "Close")]

    def __init__(self, name: str) -> None:
        super().__init__()
        self._fps_name = name
        self._text: str | None = None
        self._log = Log(auto_scroll=False, classes="sheet")

    def compose(self) -> ComposeResult:
        self._log.border_title = look.text([Span(f"Log of {self._fps_name}", f"bold {look.BLUE}")])
        self._log.border_subtitle = "Esc closes"
        yield self._log

    def on_mount(self) -> None:
        self.set_interval(_LOG_SECONDS, self._follow)
        self.call_after_refresh(self._follow)

    async def _follow(self) -> None:
        try:
            text = await in_thread(lambda: FPS(self._fps_name).log())
        except FpsError as error:
            text = str(error)
        if text != self._text and self._log.is_vertical_scroll_end:
            self._text, lines = text, text.splitlines()[-_LOG_LINES:] or ["The log is empty."]
            self._log.clear()
            self._log.write_lines((printable(line.expandtabs()) for line in lines), scroll_end=True)


class Sheet(ModalScreen[None]):
    """Text that may be longer than the screen."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape,h,i,question_mark,f1,q,x", "dismiss", "Close")
    ]

    def __init__(self, heading: Line, lines: Sequence[Line]) -> None:
        super().__init__()
        self._heading, self._lines = heading, lines

    def compose(self) -> ComposeResult:
        with VerticalScroll(classes="sheet") as sheet:
            sheet.border_title = look.text([self._heading])
            sheet.border_subtitle = "↑↓ scroll, Esc closes"
            yield Static(look.text(self._lines))
