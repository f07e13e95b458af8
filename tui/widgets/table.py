"""A table of live rows, whose cursor stays with its row's key.

Textual's DataTable lays out every cell again when one changes. This one asks only for the rows in
sight, and repaints only those that differ.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import ClassVar, NamedTuple

from rich.cells import cell_len, set_cell_size
from rich.segment import Segment
from rich.style import Style
from textual import events
from textual.binding import Binding, BindingType
from textual.geometry import Region, Size
from textual.message import Message
from textual.scroll_view import ScrollView
from textual.strip import Strip

from fpsframe.wording import printable

from .. import look
from ..look import Line, Span

_GAP = 2


class Column(NamedTuple):
    title: str
    width: int = 0  # 0 takes what the others leave
    right: bool = False
    needs: int = 0  # it is left out of a table narrower than this


@cache
def _style(style: str, ground: str) -> Style:
    return Style.parse(f"{style} on {ground}")


def _fitted(cell: Line, column: Column) -> list[Span]:
    """Exactly as wide as the column."""
    room, fitted = column.width, list[Span]()
    for words, style in look.spans(cell):
        words = printable(words)
        if cell_len(words) > room:
            return [*fitted, Span(set_cell_size(words, room - 1) + "…" if room else "", style)]
        fitted.append(Span(words, style))
        room -= cell_len(words)
    return [Span(" " * room), *fitted] if column.right else [*fitted, Span(" " * room)]


class Table(ScrollView, can_focus=True, inherit_bindings=False):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up,k", "move(-1)", "Previous row", show=False),
        Binding("down,j", "move(1)", "Next row", show=False),
        Binding("pageup", "page(-1)", "Previous page", show=False),
        Binding("pagedown", "page(1)", "Next page", show=False),
        Binding("home", "move(-1000000)", "First row", show=False),
        Binding("end", "move(1000000)", "Last row", show=False),
    ]

    @dataclass
    class Moved(Message):
        """The user moved the cursor."""

        table: "Table"

    class Chosen(Message):
        """The user clicked twice on a row."""

    def __init__(self, cells: Callable[[str], Sequence[Line]]) -> None:
        super().__init__()
        self._cells, self._when_empty = cells, ""
        self._columns: Sequence[Column] = ()
        self._rows: dict[int, Sequence[Line]] = {}
        self._shown: list[tuple[int, Column]] = []
        self.keys: list[str] = []
        self._cursor = 0

    @property
    def key(self) -> str | None:
        return self.keys[self._cursor] if self.keys else None

    @property
    def in_sight(self) -> list[str]:
        return self.keys[self.scroll_offset.y :][: self._page]

    def show(self, columns: Sequence[Column], keys: list[str], when_empty: str = "") -> None:
        """Take these rows, and read again the cells of those in sight."""
        before, self._rows = self._rows, {}
        if (columns, keys, when_empty) != (self._columns, self.keys, self._when_empty):
            key, old = self.key, self._cursor
            self._columns, self.keys, self._when_empty = columns, keys, when_empty
            self._cursor = keys.index(key) if key in keys else max(min(old, len(keys) - 1), 0)
            self.virtual_size = Size(0, len(keys) + 1)
            if self.scroll_offset.y:  # the cursor's row also keeps its place on the screen
                self._scroll_top(self.scroll_offset.y + self._cursor - old)
            self._reveal()
            self._lay_out()
            return
        for index, _ in enumerate(self.in_sight, self.scroll_offset.y):
            if self._row(index) != before.get(index):
                self.refresh_line(index + 1)

    def go_to(self, key: str | None) -> None:
        if key is not None and key in self.keys:
            self._place(self.keys.index(key))

    def cell_region(self, column: int) -> Region:
        """Where on the screen a cell of the cursor's row is."""
        self._reveal()
        x = 1 + sum(shown.width + _GAP for index, shown in self._shown if index < column)
        y = 1 + self._cursor - self.scroll_offset.y
        return Region(x, y, dict(self._shown)[column].width, 1) + self.content_region.offset

    @property
    def _page(self) -> int:
        return max(self.size.height - 1, 1)

    def _row(self, index: int) -> Sequence[Line]:
        if index not in self._rows:
            self._rows[index] = self._cells(self.keys[index])
        return self._rows[index]

    def _lay_out(self) -> None:
        width = self.size.width
        shown = [pair for pair in enumerate(self._columns) if pair[1].needs <= width]
        left = max(width - sum(column.width + _GAP for _, column in shown), 1)
        self._shown = [(index, one._replace(width=one.width or left)) for index, one in shown]
        self.refresh()

    def _scroll_top(self, top: int) -> None:
        self.scroll_to(y=top, animate=False, force=True)

    def _reveal(self) -> None:
        if self.size.height:
            top = min(self.scroll_offset.y, self._cursor)
            self._scroll_top(max(top, self._cursor - self._page + 1))

    def _place(self, index: int) -> None:
        self.refresh_line(self._cursor + 1)
        self._cursor = max(min(index, len(self.keys) - 1), 0)
        self.refresh_line(self._cursor + 1)
        self._reveal()

    def action_move(self, rows: int) -> None:
        self._place(self._cursor + rows)
        self.post_message(self.Moved(self))

    def action_page(self, pages: int) -> None:
        self.action_move(pages * self._page)

    def on_resize(self) -> None:
        self._lay_out()
        self._reveal()

    def on_click(self, event: events.Click) -> None:
        at = event.get_content_offset(self)
        if at and at.y and (index := at.y - 1 + self.scroll_offset.y) < len(self.keys):
            self.action_move(index - self._cursor)
            if event.chain == 2 and self.can_focus:
                self.post_message(self.Chosen())

    def render_line(self, y: int) -> Strip:
        index, ground = y - 1 + self.scroll_offset.y, look.GROUND
        if y == 0:
            line = self._line([Span(column.title, f"bold {look.DIM}") for column in self._columns])
        elif index < len(self.keys):
            is_cursor = index == self._cursor
            line = self._line(self._row(index), "▌" if is_cursor else " ")
            ground = look.CURSOR if is_cursor else ground
        else:
            is_hint = y == 2 and not self.keys
            line = [Span(f" {printable(self._when_empty)}" if is_hint else "", look.DIM)]
        segments: list[Segment] = []
        for words, style in line:
            # Blanks take the style before them, which spares the terminal most escapes.
            if segments and not words.strip():
                segments[-1] = Segment(segments[-1].text + words, segments[-1].style)
            else:
                segments.append(Segment(words, _style(style, ground)))
        return Strip(segments).adjust_cell_length(self.size.width, _style(look.INK, ground))

    def _line(self, cells: Sequence[Line], mark: str = " ") -> list[Span]:
        line = [Span(mark, look.BLUE)]
        for index, column in self._shown:
            line += [*_fitted(cells[index], column), Span(" " * _GAP)]
        return line


def widest(words: Sequence[str], least: int, most: int) -> int:
    """A width for a column of these."""
    return min(max([least, *(cell_len(printable(word)) for word in words)]), max(most, least))
