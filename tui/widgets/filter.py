"""The line in which a view's filter is typed."""

from collections.abc import Callable
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal
from textual.widgets import Input, Label


class FilterBar(Horizontal):
    """It shows while it is typed in, and for as long as it holds anything."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("enter,up,down,tab", "leave", show=False)]

    def __init__(self, changed: Callable[[str], None], left: Callable[[], None]) -> None:
        super().__init__()
        self._changed, self._left = changed, left
        self._input = Input(compact=True, select_on_focus=False)
        self.display = self._input.can_focus = False

    def compose(self) -> ComposeResult:
        yield Label("/")
        yield self._input

    def enter(self) -> None:
        self.display = self._input.can_focus = True
        self.screen.set_focus(self._input)

    def hold(self, words: str) -> None:
        """Show these words, and hand back the keyboard."""
        self._input.value = words
        self.action_leave()

    def action_leave(self) -> None:
        self._left()
        self.display, self._input.can_focus = bool(self._input.value), False

    def on_input_changed(self) -> None:
        self._changed(self._input.value)

    def on_input_submitted(self) -> None:
        self.action_leave()
