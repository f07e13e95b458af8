"""What all views have: a table, a box of details, a filter, and the FPS that keys act on."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, ClassVar, cast

from textual.binding import Binding
from textual.widget import Widget

from .. import look
from ..look import Line, Span
from ..widgets.note import Details
from ..widgets.table import Table, widest

if TYPE_CHECKING:
    from ..app import Panel

NO_FPS = "There is no FPS yet. Press n to create one."
OPEN_PARAMETERS = Binding("enter", "open", "Open", tooltip="Open the FPS's parameters")


class View(Widget):
    PERIOD: ClassVar[float] = 0.5  # seconds between two looks, while that is cheap
    LONGEST_PERIOD: ClassVar[float] = 1.5

    def __init__(self) -> None:
        super().__init__()
        self.panel = cast("Panel", self.app)
        self.survey = self.panel.survey
        self.table, self.about = Table(self._row), Details()
        self.filter = ""

    def cells(self, key: str) -> Sequence[Line]:
        raise NotImplementedError

    def show_rows(self) -> None:
        raise NotImplementedError

    def show_details(self) -> None:
        """Of the cursor's row."""

    @property
    def fps_name(self) -> str | None:
        """The FPS that the control keys act on."""
        return self.table.key

    def go_to(self, name: str | None) -> None:
        """Put the cursor on an FPS or, among the streams, on a stream."""
        self.table.go_to(name)

    def action_open(self) -> None:
        if name := self.fps_name:
            self.panel.open("parameters", name)

    def _row(self, key: str) -> Sequence[Line]:
        try:
            return self.cells(key)
        except KeyError:  # it vanished between the listing and the painting
            return [Span("gone", look.DIM), *[Span()] * 20]

    def matching(self, *words: str) -> bool:
        haystack = " ".join(words).lower()
        return all(needle in haystack for needle in self.filter.lower().split())

    def why_empty(self, otherwise: str) -> str:
        filtered = self.filter and f"Nothing matches {self.filter!r}. Esc clears the filter."
        return self.survey.trouble or filtered or otherwise

    def name_width(self, names: Iterable[str]) -> int:
        return widest(list(names), 8, self.size.width // 4)

    def on_table_moved(self, event: Table.Moved) -> None:
        self.show_details()

    def on_table_chosen(self) -> None:
        self.action_open()

    def on_resize(self) -> None:
        self.call_after_refresh(self.panel.look)
