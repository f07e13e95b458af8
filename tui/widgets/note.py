"""A box of live text."""

from collections.abc import Sequence

from textual.widgets import Static

from .. import look
from ..look import Line, Span


class Note(Static):
    """Its size comes from the stylesheet, so new text costs no new layout."""

    lines: Sequence[Line] = ()
    heading: Line = Span()

    def say(self, lines: Sequence[Line], heading: Line | None = None) -> None:
        if heading is not None and heading != self.heading:
            self.heading, self.border_title = heading, look.text([heading])
        if lines != self.lines:
            self.lines = lines
            self.update(look.text(lines), layout=False)


class Details(Note):
    """It says so when it cannot show all that it holds."""

    def say(self, lines: Sequence[Line], heading: Line | None = None) -> None:
        super().say(lines, heading)
        width, height = self.size
        wrapped = (look.text([line]).wrap(self.app.console, width) for line in lines[: height + 1])
        is_cut = width > 0 and sum(map(len, wrapped)) > height
        if is_cut != bool(self.border_subtitle):
            self.border_subtitle = "i shows the rest" if is_cut else None
