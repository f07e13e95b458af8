"""`FPS`: a handle on one instance of a module, for its parameters and its processes."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from types import ModuleType
from typing import Any, Self

from .errors import BadFile, NotFound, Refused
from .launch import control
from .launch.log import Log
from .parameters.param import Param, Value
from .parameters.schema import Message
from .parameters.snapshot import Snapshot
from .parameters.values import unknown_key
from .plugins.instance import Instance
from .plugins.registry import find_module
from .processinfo.view import ProcessInfo

PathLike = str | os.PathLike[str]


class FPS:
    """`fps[key]` reads a parameter and `fps[key] = value` changes it, checked and at once.

    Every method returns when its effect is real, or raises an `FpsError` that says why not.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self._instance = Instance(name)
        self._stamp = self._file_stamp()
        self._instance.require()

    def _file_stamp(self) -> tuple[int, int] | None:
        with suppress(FileNotFoundError):
            found = os.stat(self._instance.path)
            return found.st_size, found.st_mtime_ns
        return None

    @classmethod
    def create(
        cls, name: str, module: PathLike, values: Mapping[str, object] | None = None
    ) -> Self:
        """`module` is a registered name or a `.py` file."""
        Instance(name).create(module, values or {})
        return cls(name)

    @property
    def module(self) -> str:
        return self._instance.block.schema.module

    @property
    def source(self) -> str:
        """`module`, for whoever will run it. Another user's file is refused."""
        return self._instance.source()

    @property
    def params(self) -> Mapping[str, Param]:
        """Each parameter's declaration."""
        return self._instance.block.schema.params

    def __getitem__(self, key: str) -> Any:
        block = self._instance.block
        if key not in block.schema.params:
            raise unknown_key(key, block.schema.params)
        values = block.state.values
        return values[key] if key in values else block.run_outputs()[key]

    def __setitem__(self, key: str, value: object) -> None:
        self._instance.change({key: value})

    def __iter__(self) -> Iterator[str]:
        return iter(self.params)

    def __contains__(self, key: object) -> bool:
        return key in self.params

    def update(self, values: Mapping[str, object]) -> None:
        """Change several parameters as one: no step sees some without the others."""
        self._instance.change(values)

    def as_dict(self) -> dict[str, Value]:
        block = self._instance.block
        values = block.state.values | block.run_outputs()
        return {key: values[key] for key in block.schema.params}

    def snapshot(self) -> Snapshot:
        """The declarations, values and findings at one moment, for whoever watches for long.

        It runs no code, and notices a block that was overwritten or cut short since it was opened.
        """
        if (stamp := self._file_stamp()) != self._stamp:
            self._instance, self._stamp = Instance(self.name), stamp
        block = self._instance.block
        values, (problems, notes, hidden, _) = block.state
        return Snapshot(block.schema.module, block.schema.params, values, problems, notes, hidden)

    @property
    def problems(self) -> tuple[Message, ...]:
        """What the last CONF found against a start. Reading them runs no code."""
        return self._instance.block.state.findings.problems

    @property
    def notes(self) -> tuple[Message, ...]:
        """What the last CONF found to be allowed, but perhaps not meant."""
        return self._instance.block.state.findings.notes

    @property
    def hidden(self) -> tuple[str, ...]:
        """The keys that do not apply, given the others."""
        return self._instance.block.state.findings.hidden

    def check(self) -> tuple[Message, ...]:
        """Run CONF now."""
        return self._instance.check().findings.problems

    @property
    def processinfo(self) -> ProcessInfo:
        return self._instance.run_info

    @property
    def conf_processinfo(self) -> ProcessInfo:
        return self._instance.conf_info

    def run_start(self, *, tmux: bool = False, timeout: float = control.START_SECONDS) -> None:
        """Returns once the loop waits for frames, with its outputs created and its code warm."""
        control.start(self._instance, self.processinfo, _spawner(tmux), timeout)

    def run_stop(self) -> None:
        """By the control word, then SIGTERM, then SIGKILL. Returns once the process is gone."""
        control.stop(self.processinfo)

    def conf_start(self, *, tmux: bool = False, timeout: float = control.START_SECONDS) -> None:
        """Keep CONF running, so that `problems` follows streams and files as they come and go."""
        control.start(self._instance, self.conf_processinfo, _spawner(tmux), timeout)

    def conf_stop(self) -> None:
        control.stop(self.conf_processinfo)

    def run(self) -> None:
        """Be the RUN process, in the main thread, until the loop is stopped."""
        from .launch.process import Process
        from .plugins.splitting import require_split_chain

        require_split_chain(self._instance)
        process = Process(self._instance, "run", echo=True)
        try:
            process.serve()
        finally:
            process.release()

    def pause(self) -> None:
        control.pause(self.processinfo)

    def resume(self) -> None:
        """End a pause or a skip."""
        control.resume(self.processinfo)

    def step(self) -> bool:
        """Do one frame and pause. False if none has come yet: the next to come will be done."""
        return control.step(self.processinfo)

    def skip(self) -> None:
        """Go on counting frames, but compute and publish nothing."""
        control.skip(self.processinfo)

    def wait(
        self,
        timeout: float | None = None,
        *,
        state: str | None = None,
        frames: int | None = None,
        loopcnt: int | None = None,
        values: Mapping[str, object] | None = None,
    ) -> None:
        """Wait for a state, for more `frames`, for a count and for values, as many as are given.

        With none given, wait for RUN to end, and raise if it failed or crashed.
        """
        if not (state or frames or loopcnt or values):
            return control.wait(self.processinfo, timeout)
        from .launch.conditions import Goal, wait_for

        return wait_for(self._instance, Goal(state, frames, loopcnt, values or {}), timeout)

    def tmux_start(self) -> None:
        """Make its tmux session, with the windows ctrl, conf and run."""
        _tmux().open_session(self._instance)

    def tmux_stop(self) -> None:
        """End its tmux session, and what runs in it."""
        _tmux().close_session(self._instance)

    def has_tmux_session(self) -> bool:
        return bool(_tmux().has_session(self._instance))

    def attach_command(self) -> list[str]:
        """The command that brings its tmux window to this terminal. Raises if it has none."""
        return list(_tmux().attach_command(self._instance))

    def log(self) -> str:
        return Log(self._instance).read()

    def save(self, file: PathLike) -> None:
        """Write the values as TOML, or as milk's `.fps`, in place of the file in one move."""
        from .parameters import saved

        block, source = self._instance.block, ""
        with suppress(Refused):  # loading the file would run that user's code
            source = self.source
        saved.write(file, self.name, source, block.schema, block.state.values)

    def load(self, file: PathLike) -> list[str]:
        """Take the values of a TOML file, or of milk's `.fps`, as one change.

        Gives the keys of a milk file that have no counterpart here.
        """
        from .parameters import saved

        if not saved.is_milks(file):
            self.update(saved.read(file).values_for(self.params))
            return []
        values, skipped = saved.read_milks(file, self.params, self._instance.module().milk_keys)
        self.update(values)
        return skipped

    @classmethod
    def from_file(cls, name: str, file: PathLike) -> Self:
        """Create an FPS from what `save` wrote."""
        from .parameters import saved

        contents = None if saved.is_milks(file) else saved.read(file)
        if not contents or not contents.module:
            raise NotFound(f"there is no FPS {name!r}, and {file} names no module: create it first")
        params = find_module(contents.module).params
        return cls.create(name, contents.module, contents.values_for(params))

    def remove(self, *, force: bool = False) -> None:
        """Remove the block, its records, log, lock and tmux session. `force` stops it first."""
        remove_fps(self.name, force=force)

    def __repr__(self) -> str:
        return f"FPS({self.name!r})"


def remove_fps(name: str, *, force: bool = False) -> None:
    """As `FPS.remove`, but also for a block that is too damaged to open."""
    instance = Instance(name)
    for info in instance.infos.values() if force else ():
        with suppress(BadFile):
            control.stop(info)
    instance.remove()
    if _tmux().has_session(instance):
        _tmux().close_session(instance)


def _tmux() -> ModuleType:
    """Imported only when needed, since libtmux is slow to load."""
    from .launch import tmux

    return tmux


def _spawner(tmux: bool) -> control.Spawn:
    spawn: control.Spawn = _tmux().spawn_in_tmux if tmux else control.spawn_detached
    return spawn
