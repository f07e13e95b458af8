"""A box of live text."""

from collections.abc import Sequence

from textual.widgets import Static

from .. import look
from ..look import Line, Span


class Note(Static):
    """Its size comes from the stylesheet, so new text costs no new layout."""

    _lines: Sequence[Line] = ()
    _title: Line = Span()

    def say(self, lines: Sequence[Line], title: Line | None = None) -> None:
        if title is not None and title != self._title:
            self._title, self.border_title = title, look.text([title])
        if lines != self._lines:
            self._lines = lines
            self.update(look.text(lines), layout=False)
