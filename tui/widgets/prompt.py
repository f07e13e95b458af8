"""Asking for one value: typed with completion, or picked from a list."""

import asyncio
import glob
import os
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from itertools import islice
from typing import ClassVar, NamedTuple

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical
from textual.geometry import Region
from textual.screen import ModalScreen
from textual.widgets import Input, OptionList, Static

from fpsframe import FpsError
from fpsframe.wording import printable

from .. import look
from ..jobs import in_thread
from ..look import Span

Offers = Callable[[str], Mapping[str, str]]  # from what is typed to values, each with a remark
_MOST_OFFERS = 200
_LEAST_WIDTH = 44
_QUICK_SECONDS = 0.3


class Question(NamedTuple):
    answer: Callable[[str], Awaitable[object]]  # an FpsError keeps the prompt open, with its reason
    hint: str
    title: str = ""
    initial: str = ""
    offers: Offers | None = None
    typed: bool = True  # if not, one of the offers must be picked
    then: Callable[[str], object] | None = None  # once an answer is taken and the prompt is closed


def containing(typed: str, remarks: Mapping[str, str]) -> dict[str, str]:
    """Those that hold what is typed, with those that start with it first."""
    typed = typed.lower()
    found = [word for word in remarks if typed in word.lower()]
    return {word: remarks[word] for word in sorted(found, key=lambda w: w.lower().find(typed) > 0)}


def paths(typed: str, endings: Iterable[str] = ("",)) -> dict[str, str]:
    found = islice(glob.iglob(glob.escape(os.path.expanduser(typed)) + "*"), 10 * _MOST_OFFERS)
    marked = sorted(path + "/" * os.path.isdir(path) for path in found)
    return {path: "" for path in marked if path.endswith(("/", *endings))}


class Prompt(ModalScreen[None]):
    """With `over`, it lies on that cell of a table; without, in the middle of the screen."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape", "dismiss", "Cancel"),
        Binding("enter", "answer", "Accept", priority=True),
        Binding("tab", "complete", "Complete", priority=True),
        Binding("down", "move(1)", "Next"),
        Binding("up", "move(-1)", "Previous"),
    ]

    def __init__(self, question: Question, over: Region | None = None) -> None:
        super().__init__(classes="in-place" if over else "")
        self._question, self._over = question, over
        self._input = Input(printable(question.initial), compact=True)
        self._list, self._hint = OptionList(compact=True), Static(id="hint")
        self._input.display = self._input.can_focus = question.typed
        self._list.can_focus = self._list.display = False
        self._offered: list[str] = []
        self._offered_for: str | None = None
        self._busy = False

    def compose(self) -> ComposeResult:
        with Vertical(classes="dialog") as box:
            if self._over:
                box.styles.offset = self._over.x - 1, self._over.y
                box.styles.width = max(self._over.width + 2, _LEAST_WIDTH)
            else:
                box.border_title = look.text([Span(self._question.title, f"bold {look.BLUE}")])
            yield self._input
            yield self._list
            yield self._hint

    async def on_mount(self) -> None:
        self._say(self._question.hint)
        if self._question.typed:
            self.run_worker(self._offer_for_input())
        else:
            await self._offer("")
            if self._question.initial in self._offered:
                self._list.highlighted = self._offered.index(self._question.initial)

    def _say(self, message: str, style: str = look.DIM) -> None:
        self._hint.update(look.text(look.paragraphs(message, style)))

    def on_input_changed(self) -> None:
        if self._question.typed:
            self._say(self._question.hint)
            self.run_worker(self._offer_for_input())

    async def _offer_for_input(self) -> None:
        untouched = self._input.value == self._question.initial and self._offered_for is None
        await self._offer("" if untouched else self._input.value)

    async def _offer(self, typed: str) -> None:
        if not (offers := self._question.offers) or self._offered_for == self._input.value:
            return
        value = self._input.value
        try:
            remarks = await in_thread(lambda: offers(typed))
        except FpsError:
            remarks = {}  # what cannot be listed can still be typed
        if value != self._input.value or self._offered_for == value:
            return
        self._offered_for = value
        self._offered = [word for word in remarks if word.isprintable()][:_MOST_OFFERS]
        self._list.set_options(
            look.text([[Span(word), Span(f"  {remarks[word]}", look.DIM)]])
            for word in self._offered
        )
        self._list.highlighted = None
        self._list.display = bool(self._offered)

    @property
    def _picked(self) -> str | None:
        index = self._list.highlighted
        is_current = index is not None and self._offered_for == self._input.value
        return self._offered[index or 0] if is_current else None

    async def action_move(self, rows: int) -> None:
        await self._offer_for_input()
        (self._list.action_cursor_down if rows > 0 else self._list.action_cursor_up)()

    async def action_complete(self) -> None:
        await self._offer_for_input()
        if self._question.typed and self._offered:
            self._input.value = self._picked or self._offered[0]
            self._input.cursor_position = len(self._input.value)

    async def on_option_list_option_selected(self) -> None:
        await self.action_answer()

    async def action_answer(self) -> None:
        if not self._busy:
            self._busy = True
            self._say("Working… Esc leaves it to finish", look.CYAN)
            typed = self._input.value
            # What was shown escaped, and not touched, must not be stored escaped.
            typed = self._question.initial if typed == printable(self._question.initial) else typed
            # The app's worker, since it may outlive the prompt.
            self.app.run_worker(self._answer(self._picked or typed, done := asyncio.Event()))
            # Keys typed ahead are meant for what comes after a quick answer.
            with suppress(TimeoutError):
                await asyncio.wait_for(done.wait(), _QUICK_SECONDS)

    async def _answer(self, value: str, done: asyncio.Event) -> None:
        try:
            await self._question.answer(value)
        except FpsError as error:
            self._busy = False
            if self in self.app.screen_stack:
                self._say(str(error), look.RED)
            else:
                self.app.notify(str(error), severity="error")
        else:
            if self.app.screen is self:
                self.dismiss()
                if self._question.then:
                    self._question.then(value)
        done.set()
