"""What each verb that acts on an FPS does. It succeeds only once its effect is real."""

import errno
import os
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from ..errors import BadInput, FpsError, Refused, Timeout
from ..fps import FPS
from ..launch.log import Log
from ..parameters.block import fps_names
from ..parameters.saved import from_milks
from ..parameters.schema import slot_code
from ..parameters.values import as_text, unknown_key
from ..plugins.instance import Instance
from ..waits import wait_until
from .journal import Journal, stamped

_READER_SECONDS = 5.0
_CONF_SECONDS = 1.0


class Target(NamedTuple):
    """What a line names, and the rest of the line."""

    fps: FPS
    key: str
    rest: str

    def entry(self) -> str:
        value = as_text(self.fps[self.key])
        return f"{self.fps.name}.{self.key} {self.fps.params[self.key].type} {value}"


def fps_named(text: str) -> str:
    """The name that starts the text. It may hold blanks, so the longest that exists is taken."""
    fitting = [
        name for name in fps_names() if text.startswith(name) and text[len(name) :][:1] in ". \t"
    ]
    return max(fitting, key=len) if fitting else text.split()[0].partition(".")[0]


def target_of(text: str, needs_key: bool) -> Target:
    if not text:
        raise BadInput(f"it needs {'FPS.KEY' if needs_key else 'an FPS'}")
    fps = FPS(fps_named(text))
    after = text.removeprefix(fps.name)
    key, rest = (*after[1:].split(maxsplit=1), "", "")[:2] if after[:1] == "." else ("", after)
    if needs_key and not key:
        raise BadInput(f"it needs a parameter, such as {fps.name}.{next(iter(fps))}")
    if key and key not in fps:
        key = Instance(fps.name).module().milk_keys.get(key, key)
        if key not in fps:
            raise unknown_key(key, fps.params)
    return Target(fps, key, rest.strip())


def _setval(target: Target, journal: Journal) -> None:
    """Text is the whole rest of the line. Anything else is one word, and may have a comment."""
    if not target.rest:
        raise BadInput("it needs a value; NULL empties a text")
    is_text = not slot_code(target.fps.params[target.key])
    target.fps[target.key] = (
        from_milks(target.rest) if is_text else target.rest.split("#")[0].strip()
    )
    journal.write("SETVAL", target.entry())


def _getval(target: Target, journal: Journal) -> None:
    journal.write("GETVAL", entry := target.entry())
    print(entry, flush=True)


def _fwrval(target: Target, journal: Journal) -> None:
    if not target.rest:
        raise BadInput("it needs a file")
    line = stamped("FWRVAL", entry := target.entry()).encode(errors="replace")

    def appended() -> bool:
        try:
            descriptor = os.open(
                target.rest, os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NONBLOCK, 0o666
            )
        except OSError as error:
            if error.errno == errno.ENXIO:
                return False
            raise
        with open(descriptor, "wb") as file:
            return bool(file.write(line))

    if not wait_until(appended, _READER_SECONDS):
        raise Timeout(f"nobody read the FIFO {target.rest} within {_READER_SECONDS:g} s")
    journal.write("FWRVAL", entry)


def _exec(target: Target, journal: Journal) -> None:
    fps, key = target.fps, target.key
    if fps.params[key].type != "EXECFILENAME" or not fps[key]:
        raise BadInput(f"{key} names no program")
    with open(Log(Instance(fps.name)).open(), "ab") as log:
        done = subprocess.run(
            [fps[key], fps.name], stdin=subprocess.DEVNULL, stdout=log, stderr=log
        )
    if done.returncode:
        raise FpsError(f"{fps[key]} exited with status {done.returncode} (see `fps logs`)")


def _confwupdate(fps: FPS) -> None:
    if not wait_until(lambda: not fps.check(), _CONF_SECONDS):
        raise Refused(f"{fps.name} could not start", map(str, fps.problems))


def _fpswfile(fps: FPS) -> None:
    (folder := Path(f"fps.{fps.name}.datadir")).mkdir(exist_ok=True)
    fps.save(folder / f"{fps.name}.fps")


class Verb(NamedTuple):
    do: Callable[[Target, Journal], None]
    needs_key: bool = False
    may_take_long: bool = True  # so it holds up only its own queue


def _control(name: str, action: Callable[[FPS], object]) -> Verb:
    def do(target: Target, journal: Journal) -> None:
        action(target.fps)
        journal.write("FPSCTRL", f"{name.upper()} {target.fps.name}")

    return Verb(do)


CHECKS = ("confstart", "confupdate", "confwupdate")
_CONTROLS: dict[str, Callable[[FPS], object]] = {
    "tmuxstart": FPS.tmux_start,
    "tmuxstop": FPS.tmux_stop,
    "confstart": lambda fps: fps.conf_start(tmux=fps.has_tmux_session()),
    "confstop": FPS.conf_stop,
    "confupdate": FPS.check,
    "confwupdate": _confwupdate,
    "runstart": lambda fps: fps.run_start(tmux=fps.has_tmux_session()),
    "runstop": FPS.run_stop,
    "runwait": FPS.wait,
    "fpsrm": lambda fps: fps.remove(force=True),
    "fpswfile": _fpswfile,
}
VERBS = {
    "setval": Verb(_setval, needs_key=True, may_take_long=False),
    "getval": Verb(_getval, needs_key=True, may_take_long=False),
    "fwrval": Verb(_fwrval, needs_key=True),
    "exec": Verb(_exec, needs_key=True),
    **{name: _control(name, action) for name, action in _CONTROLS.items()},
}
