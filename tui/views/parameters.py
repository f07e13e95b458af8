"""One FPS's parameters as a tree, edited in place."""

from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical

from fpsframe import Snapshot
from fpsframe.parameters.param import INTEGER_RANGES, Param, Value

from .. import editing, look, status
from ..look import Line, Span
from ..survey import Loop
from ..trends import Trends
from ..widgets.note import Note
from ..widgets.prompt import Prompt, Question
from ..widgets.table import Column, Table, widest
from .base import NO_FPS, View

_VALUE_COLUMN = 1
_NUDGE = Binding.Group("Nudge", compact=True)


def _groups_of(key: str) -> list[str]:
    """A group's row has its path, with a dot at the end."""
    return [key[: index + 1] for index, letter in enumerate(key[:-1]) if letter == "."]


def _tree(keys: list[str], prefix: str = "") -> Iterator[str]:
    """Each group's row before its members, and otherwise in the order declared."""
    branches: dict[str, list[str]] = {}
    for key in keys:
        word, dot, _ = key.removeprefix(prefix).partition(".")
        branches.setdefault(prefix + word + dot, []).append(key)
    for row, members in branches.items():
        yield row
        if row.endswith("."):
            yield from _tree(members, row)


def _label(row: str) -> str:
    return "  " * len(_groups_of(row)) + row.rstrip(".").rpartition(".")[2]


class Parameters(View):
    PERIOD = LONGEST_PERIOD = 0.1
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "open", "Edit", tooltip="Edit the value, or fold the group"),
        Binding(
            "space", "open", "Toggle", show=False, tooltip="Flip the switch, or edit the value"
        ),
        Binding("plus,equals_sign", "nudge(1)", "Up", tooltip="Nudge the number up", group=_NUDGE),
        Binding("minus", "nudge(-1)", "Down", tooltip="Nudge the number down", group=_NUDGE),
        Binding("left_square_bracket", "scale(-1)", "Nudge ten times finer", show=False),
        Binding("right_square_bracket", "scale(1)", "Nudge ten times coarser", show=False),
        Binding("z,ctrl+z", "app.undo", "Undo", tooltip="Undo the last edit or load"),
        Binding("left", "fold(True)", "Fold the group", show=False),
        Binding("right", "fold(False)", "Unfold the group", show=False),
        Binding("comma", "neighbour(-1)", "Previous FPS", show=False),
        Binding("full_stop", "neighbour(1)", "Next FPS", show=False),
        Binding("v", "reveal", "Show or hide the parameters that do not apply", show=False),
    ]

    def __init__(self) -> None:
        super().__init__()
        self._fps_name: str | None = None
        self._loop: Loop | None = None
        self._snapshot: Snapshot | None = None
        self._values: dict[str, Value] = {}
        self._folded: set[str] = set()
        self._steps: dict[tuple[str | None, str], Decimal] = {}
        self._revealed = False
        self._trends = Trends()
        self._others = Table(self._other)
        self._others.can_focus = False
        self._heading = Note(id="heading")

    def compose(self) -> ComposeResult:
        self._others.add_class("side")
        yield self._others
        with Vertical():
            yield self._heading
            yield self.table
            yield self.about

    @property
    def fps_name(self) -> str | None:
        return self._fps_name

    def go_to(self, name: str | None) -> None:
        self._fps_name = name or self._fps_name
        self.show_rows()

    def _other(self, name: str) -> Sequence[Line]:
        loop = self.survey.loops.get(name)
        sign, style = look.STATES[loop.state if loop else "damaged"]
        return [[Span(f"{sign} ", style), Span(name)]]

    def show_rows(self) -> None:
        # If its FPS goes, the view stays empty: the next key must not edit a neighbour.
        self._fps_name = self._fps_name or next(iter(self.survey.loops), None)
        loop = self._loop = self.survey.loop(self._fps_name)
        self._values = editing.values_of(loop) if loop else {}
        snapshot = self._snapshot = loop.snapshot if loop and self._values else None
        rows = self._rows(snapshot) if snapshot else []
        self._trends.note(loop, self._values)
        columns = (
            Column("parameter", widest([f"  {_label(row)}" for row in rows], 16, 32)),
            Column("value", self._value_width),
            Column("", 6),
            Column("description"),
        )
        absent = f"{self._fps_name} is gone." if self._fps_name else NO_FPS
        self.table.show(columns, rows, self.why_empty(loop.trouble if loop else absent))
        self._others.show([Column("FPS")], list(self.survey.loops))
        if self._others.key != self._fps_name:
            self._others.go_to(self._fps_name)

    def _rows(self, snapshot: Snapshot) -> list[str]:
        at_fault = {problem.key for problem in snapshot.problems}
        keys = [
            key
            for key, param in snapshot.params.items()
            if key in self._values and self.matching(key, param.description)
            if self._revealed or key in at_fault or key not in snapshot.hidden
        ]
        folded = set() if self.filter else self._folded
        return [row for row in _tree(keys) if folded.isdisjoint(_groups_of(row))]

    def _findings(self, concerns: Callable[[str], bool]) -> list[Span]:
        if not (snapshot := self._snapshot):
            return []
        kinds = (("✖", look.RED, snapshot.problems), ("!", look.AMBER, snapshot.notes))
        return [
            Span(f"{sign} {message.text}", style)
            for sign, style, messages in kinds
            for message in messages
            if concerns(message.key)
        ]

    def cells(self, key: str) -> Sequence[Line]:
        if not self._loop or not self._snapshot:
            raise KeyError(key)
        indent, _, word = _label(key).rpartition(" ")
        indent += " " * bool(indent)
        if key.endswith("."):
            is_folded = key in self._folded and not self.filter
            inside = self._findings(lambda other: is_folded and other.startswith(key))
            title = Span(f"{indent}{'▸' if is_folded else '▾'} {word}", f"bold {look.BLUE}")
            return title, Span(), Span(), status.on_one_line(inside)
        param = self._snapshot.params[key]
        is_locked = bool(editing.why_locked(param, self._loop))
        if param.set_by != "user":
            access = Span("output", look.DIM)
        else:
            access = (
                Span("locked", look.DIM) if is_locked else Span("live" * param.live, look.GREEN)
            )
        unused = "(hidden) " * (key in self._snapshot.hidden)
        return (
            Span(f"{indent}  {word}", look.DIM if unused else look.INK),
            editing.shown(param, self._values[key]),
            access,
            status.on_one_line(self._findings(key.__eq__))
            or [*self._trends.drawn(key), Span(unused + param.description, look.DIM)],
        )

    @property
    def _value_width(self) -> int:
        return max(14, self.table.size.width // 6)

    @property
    def _param(self) -> Param | None:
        return self._snapshot.params.get(self.table.key or "") if self._snapshot else None

    def _step(self, key: str, param: Param) -> Decimal:
        return self._steps.get((self._fps_name, key)) or editing.natural_step(
            param, self._values[key]
        )

    def show_details(self) -> None:
        loop, key, param = self._loop, self.table.key or "", self._param
        heading: list[Span] = []
        if loop:
            said = status.on_one_line(status.remarks(loop, self.panel.control))
            heading = [*status.heading(loop), Span(f"  {status.module_name(loop)}  ", look.VIOLET)]
            heading += said
        self._heading.say([heading])
        lines: list[Line] = [*self._findings(lambda other: other in (key, ""))]
        if loop and param:
            if locked := editing.why_locked(param, loop):
                lines.append(Span(f"Locked: {locked}", look.AMBER))
            step = None if locked or not editing.is_number(param) else self._step(key, param)
            about = {
                "type": editing.described(param),
                "default": editing.word_for(param, param.default),
                "nudge": step and f"{float(step):g}",
            }
            lines += [Span(param.description), look.facts(about)]
            if len(str(self._values[key])) > self._value_width:
                lines.append(look.facts({"value": self._values[key]}))
        self.about.say(lines, Span(key.rstrip("."), f"bold {look.INK}"))

    def _editable(self) -> tuple[str, str, Param] | None:
        """The FPS, key and declaration under the cursor, unless it is locked."""
        self.show_rows()
        loop, key, param = self._loop, self.table.key, self._param
        if not (loop and key and param):
            return None
        if locked := editing.why_locked(param, loop):
            self.notify(f"{key}: {locked}", severity="warning")
            return None
        return loop.name, key, param

    def action_open(self) -> None:
        if (row := self.table.key) and row.endswith("."):
            return self.action_fold(row not in self._folded)
        if not (found := self._editable()):
            return None
        (name, key, param), control = found, self.panel.control
        if param.type == "ONOFF":
            return control.spawn(control.edit(name, key, lambda value: not value))
        question = Question(
            lambda typed: control.edit(name, key, lambda _: typed),
            hint="Enter picks, Esc cancels" if param.choices else editing.described(param),
            initial=editing.word_for(param, self._values[key]),
            offers=editing.offers(param),
            typed=not param.choices,
        )
        self.app.push_screen(Prompt(question, self.table.cell_region(_VALUE_COLUMN)))
        return None

    def action_nudge(self, direction: int) -> None:
        if not (found := self._editable()):
            return
        (name, key, param), control = found, self.panel.control
        if not editing.is_number(param):
            self.notify(f"{key} is not a number: Enter edits it", severity="warning")
            return
        # The step stays as it is from now on, so that - takes back +.
        step = self._steps[name, key] = self._step(key, param)
        change = direction * step
        control.spawn(control.edit(name, key, lambda value: editing.nudged(param, value, change)))

    def action_scale(self, powers: int) -> None:
        key, param = self.table.key, self._param
        if key and param and editing.is_number(param):
            step = self._step(key, param).scaleb(powers)
            is_whole = param.type in INTEGER_RANGES
            self._steps[self._fps_name, key] = max(step, Decimal(1)) if is_whole else step
            self.show_details()

    def action_fold(self, folded: bool) -> None:
        row = self.table.key or ""
        own = row.endswith(".") and not (folded and row in self._folded)
        for group in [row] if own else _groups_of(row)[-1:]:
            if folded:
                self._folded.add(group)
                self.table.go_to(group)
            else:
                self._folded.discard(group)
        self.panel.look()

    def action_neighbour(self, direction: int) -> None:
        self._others.action_move(direction)
        self.go_to(self._others.key)

    def action_reveal(self) -> None:
        self._revealed = not self._revealed
        self.panel.look()

    def on_table_moved(self, event: Table.Moved) -> None:
        if event.table is self._others:
            self.go_to(self._others.key)
