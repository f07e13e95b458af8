"""What the keys do to an FPS. Each call runs beside the screen, on a handle of its own."""

import asyncio
import os
import subprocess
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, NamedTuple

from textual.app import SuspendNotSupported

import fpsframe
from fpsframe import FPS, FpsError, Refused, as_text
from fpsframe.parameters.param import Value

from .jobs import Jobs, in_thread
from .survey import Loop
from .widgets.dialogs import Confirm, LogScreen
from .widgets.prompt import Prompt, Question, containing, paths

if TYPE_CHECKING:
    from .app import Panel


class Edit(NamedTuple):
    name: str
    before: dict[str, Value]
    after: dict[str, Value]


def _offered_modules(typed: str) -> dict[str, str]:
    """Listing them runs no file's code."""
    described = {}
    for name in fpsframe.module_names():
        try:
            described[name] = fpsframe.find_module(name).description
        except FpsError as error:
            described[name] = str(error)
    return containing(typed, described) | (paths(typed, [".py"]) if typed else {})


class Control:
    """The methods that take only a name are actions, on the FPS under the cursor."""

    def __init__(self, panel: "Panel", tmux: bool) -> None:
        self._panel, self.tmux = panel, tmux
        self.jobs = Jobs()
        self._edits: list[Edit] = []
        self._refusals: dict[str, tuple[object, str]] = {}

    def spawn(self, work: Awaitable[object]) -> None:
        """Go on in the background, and report a failure."""

        async def attend() -> None:
            try:
                await work
            except FpsError as error:
                self._panel.notify(str(error), severity="error")
            self._panel.look()

        self._panel.run_worker(attend())
        self._panel.call_later(self._panel.look)

    def _order(self, name: str, what: str, call: Callable[[FPS], object]) -> None:
        self.spawn(self.jobs.do(name, what, lambda: call(FPS(name)), overtakable=True))

    # Processes

    def run_start(self, name: str) -> None:
        self._start(name, "RUN", lambda fps: fps.run_start(tmux=self.tmux))

    def conf_start(self, name: str) -> None:
        self._start(name, "CONF", lambda fps: fps.conf_start(tmux=self.tmux))

    def _start(self, name: str, role: str, call: Callable[[FPS], None]) -> None:
        async def start() -> None:
            if (what := f"starting {role}") in self.jobs.doing(name):
                return
            self._refusals.pop(name, None)
            try:
                await self.jobs.do(name, what, lambda: call(FPS(name)), overtakable=True)
            except FpsError as error:
                if f"stopping {role}" in self.jobs.doing(name):
                    return  # as was asked
                if loop := self._panel.survey.loop(name):
                    self._refusals[name] = _circumstances(loop), str(error)
                raise

        self.spawn(start())

    def refusal(self, loop: Loop) -> str:
        """Why the last start from here was refused, until its circumstances change."""
        circumstances, reason = self._refusals.get(loop.name, (None, ""))
        return reason if reason and circumstances == _circumstances(loop) else ""

    def run_stop(self, name: str) -> None:
        self._stop(name, "RUN", FPS.run_stop)

    def conf_stop(self, name: str) -> None:
        self._stop(name, "CONF", FPS.conf_stop)

    def _stop(self, name: str, role: str, call: Callable[[FPS], None]) -> None:
        async def stop() -> None:
            with self.jobs.noting(name, f"stopping {role}"):
                # A start that is under way may not have made its process yet.
                while True:
                    was_starting = f"starting {role}" in self.jobs.doing(name)
                    await in_thread(lambda: call(FPS(name)))
                    if not was_starting:
                        return
                    await asyncio.sleep(0.05)

        self.spawn(stop())

    def pause(self, name: str) -> None:
        def toggle(fps: FPS) -> None:
            (fps.resume if fps.processinfo.state == "paused" else fps.pause)()

        self._order(name, "pausing or resuming", toggle)

    def skip(self, name: str) -> None:
        def toggle(fps: FPS) -> None:
            (fps.resume if fps.processinfo.as_dict(0)["skipping"] else fps.skip)()

        self._order(name, "switching the computation", toggle)

    def step(self, name: str) -> None:
        self._order(name, "stepping", FPS.step)

    def check(self, name: str) -> None:
        async def check() -> None:
            problems = await self.jobs.do(name, "checking", lambda: FPS(name).check())
            verdict = "\n".join(map(str, problems)) or "CONF finds no problem"
            self._panel.notify(verdict, severity="warning" if problems else "information")

        self.spawn(check())

    def log(self, name: str) -> None:
        self._panel.push_screen(LogScreen(name))

    def attach(self, name: str) -> None:
        async def attach() -> None:
            command = await in_thread(lambda: FPS(name).attach_command())

            def run() -> str:
                return subprocess.run(command, stderr=subprocess.PIPE, text=True).stderr

            if os.environ.get("TMUX"):
                complaint = await in_thread(run)
            else:
                try:
                    with self._panel.suspend():  # tmux has the terminal until it is detached
                        complaint = run()
                except SuspendNotSupported:
                    complaint = "there is no terminal to hand over"
            if complaint:
                raise FpsError(f"cannot attach to {name}", [complaint.strip()])

        self.spawn(attach())

    # Values

    async def _change(self, name: str, change: Callable[[FPS], object], key: str = "") -> None:
        """Do a change to one key, or to any, and remember how to take it back."""

        def call() -> Edit:
            fps = FPS(name)
            params, before = fps.params, fps.as_dict()
            change(fps)
            after = {
                other: value
                for other, value in fps.as_dict().items()
                if key in (other, "") and before.get(other, value) != value
                if params[other].set_by == "user"
            }
            return Edit(name, {other: before[other] for other in after}, after)

        if (edit := await self.jobs.do(name, "changing", call)).after:
            self._edits.append(edit)

    async def edit(self, name: str, key: str, new_value: Callable[[Value], object]) -> None:
        """`new_value` is given the value as it is when the edit's turn comes."""
        await self._change(name, lambda fps: fps.update({key: new_value(fps[key])}), key)

    async def undo(self, name: str) -> None:
        def call() -> Edit:
            if not (edit := next((e for e in reversed(self._edits) if e.name == name), None)):
                raise Refused(f"there is no edit of {name} to undo")
            fps = FPS(name)
            if overtaken := [key for key, value in edit.after.items() if fps[key] != value]:
                self._forget(edit)
                raise Refused(f"not undone: {', '.join(overtaken)} was changed elsewhere since")
            fps.update(edit.before)
            self._forget(edit)
            return edit

        edit = await self.jobs.do(name, "undoing", call)
        restored = (f"{key} is {as_text(value) or 'empty'}" for key, value in edit.before.items())
        self._panel.notify(f"Undone: {', '.join(restored)}")

    def _forget(self, edit: Edit) -> None:
        self._edits.pop(next(at for at, other in enumerate(self._edits) if other is edit))

    # Files, and whole FPS

    def _ask_for_file(self, title: str, name: str, use: Callable[[str], Awaitable[None]]) -> None:
        hint = f"Tab completes. Relative to {os.path.abspath('.')}"
        question = Question(use, hint, title, f"{name}.toml", lambda t: paths(t, (".toml", ".fps")))
        self._panel.push_screen(Prompt(question))

    def save(self, name: str) -> None:
        async def save(file: str) -> None:
            await self.jobs.do(name, "saving", lambda: FPS(name).save(file))
            self._panel.notify(f"Saved {name} to {file}")

        self._ask_for_file(f"Save {name} to", name, save)

    def load(self, name: str) -> None:
        async def load(file: str) -> None:
            skipped: list[str] = []
            await self._change(name, lambda fps: skipped.extend(fps.load(file)))
            but = f", but not {', '.join(skipped)}" * bool(skipped)
            self._panel.notify(f"Loaded {file} into {name}{but}")

        self._ask_for_file(f"Load {name} from", name, load)

    def create(self) -> None:
        def ask_for_name(module: str) -> None:
            question = Question(
                lambda name: self.jobs.do(name, "creating", lambda: FPS.create(name, module)),
                hint="Its parameters come next",
                title=f"Name of the new {os.path.basename(module)}",
                then=lambda name: self._panel.open("parameters", name),
            )
            self._panel.push_screen(Prompt(question))

        question = Question(
            lambda module: in_thread(lambda: fpsframe.find_module(module)),
            hint="Pick with ↑↓, or type the path of a .py file",
            title="Module of the new FPS",
            offers=_offered_modules,
            then=ask_for_name,
        )
        self._panel.push_screen(Prompt(question))

    def remove(self, name: str) -> None:
        loop = self._panel.survey.loop(name)
        stops = "Its loop is alive, and will be stopped. " if loop and loop.is_live else ""

        async def remove() -> None:
            await self.jobs.do(name, "removing", lambda: fpsframe.remove_fps(name, force=True))
            self._edits = [edit for edit in self._edits if edit.name != name]

        consequence = f"{stops}Its values and log go; its streams stay."
        self._confirm(f"Remove the FPS {name}?", consequence, remove)

    def remove_stream(self, name: str) -> None:
        self._confirm(
            f"Remove the stream {name}?",
            "Whoever reads it gets no more frames until it is made again.",
            lambda: in_thread(lambda: fpsframe.remove_streams(name)),
        )

    def _confirm(self, question: str, result: str, work: Callable[[], Awaitable[None]]) -> None:
        self._panel.push_screen(
            Confirm(question, result), lambda agreed: self.spawn(work()) if agreed else None
        )


def _circumstances(loop: Loop) -> object:
    return loop.pid(), loop.pid("conf"), loop.snapshot
