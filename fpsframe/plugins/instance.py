"""A block together with its module: every change to an FPS's values goes through here."""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from .. import folder
from ..errors import BadFile, BadInput, FpsError, Refused, Timeout
from ..parameters.block import SUFFIX, Block, block_path
from ..parameters.lock import WriterLock
from ..parameters.param import Value
from ..parameters.schema import Schema, State
from ..parameters.values import coerce_all
from ..processinfo.view import ProcessInfo, Role
from ..waits import wait_until
from . import conf, registry
from .module import Module

COMPANIONS = ("module", "run", "conf", "log", "oldlog")  # each is a file NAME.fpsf-WORD
_ACTION_SECONDS = 10.0


def _first_state(
    module: Module, schema: Schema, given: Mapping[str, object], refusal: str
) -> State:
    values = schema.with_defaults(coerce_all(schema.params, given, refusal))
    return conf.check(schema.params, values, module.conf_function)


class Instance:
    def __init__(self, name: str) -> None:
        self.name = name
        self.path = block_path(name)
        self._lock = WriterLock(self.path)
        self.run_info = ProcessInfo(self.path, "run")
        self.conf_info = ProcessInfo(self.path, "conf")
        self.infos: dict[Role, ProcessInfo] = {"run": self.run_info, "conf": self.conf_info}
        self._block: Block | None = None

    @property
    def block(self) -> Block:
        if not (self._block and folder.is_file_at(self.path, self._block.inode, self._block.size)):
            self._block = Block(self.path)
        return self._block

    def require(self) -> None:
        """Raise if the block is missing or cannot be read."""
        _ = self.block.state

    def companion(self, kind: str) -> Path:
        return self.path.with_name(f"{self.name}{SUFFIX}-{kind}")

    def create(self, module_name: str | os.PathLike[str], given: Mapping[str, object]) -> None:
        source = registry.locate(module_name)
        module = registry.load(source.target)
        schema = module.schema(source.name)
        state = _first_state(module, schema, given, f"cannot create {self.name}")
        if not os.access(self.path.parent, os.W_OK):
            raise Refused(f"you may not write in the shared folder, {self.path.parent}")

        def make() -> None:
            if os.path.lexists(self.path):
                raise Refused(f"FPS {self.name!r} exists already: change it, or remove it first")
            self._remove_companions()
            try:
                os.symlink(source.target, self.companion("module"))
                self._block = Block.create(self.path, schema, state, replace=False)
            except BaseException:
                self.remove_files()
                raise

        self.locked(make)

    def locked[Result](self, work: Callable[[], Result]) -> Result:
        """Do `work` with the writers' lock, which goes too if there is no block afterwards."""
        try:
            return self._lock.holding(work)
        finally:
            self._lock.discard_if_unused()

    def module_target(self) -> str:
        """Where the code is, on our own word or the installation's: never on the block's.

        In a shared folder others can write to the block, but not make a link that we own.
        """
        name, link = self.block.schema.module, self.companion("module")
        with suppress(OSError):
            before, target = link.lstat(), os.readlink(link)
            if before.st_uid == os.geteuid() and link.lstat().st_ino == before.st_ino:
                return target
        if registry.is_file(name):
            raise Refused(f"{self.name} runs the file {name}: only its creator may run that code")
        return registry.locate(name).target

    def source(self) -> str:
        """The module as `create` takes it, and as safe to run as `module`."""
        name = self.block.schema.module
        target = self.module_target() if registry.is_file(name) else name
        return target if registry.is_file(target) else name

    def module(self) -> Module:
        target, name = self.module_target(), self.block.schema.module
        try:
            return registry.load(target)
        except BadInput:
            # An upgrade may have moved a registered module.
            if registry.is_file(target) or registry.registered().get(name, target) == target:
                raise
            return registry.find_module(name)

    def _checked(self, values: Mapping[str, Value]) -> State:
        schema = self.block.schema
        function = self.module().conf_function if schema.has_conf else None
        return conf.check(schema.params, values, function)

    def change(self, given: Mapping[str, object]) -> None:
        """Commit all of these values as one, or none."""
        refusal = f"cannot change {self.name}"
        try:
            coerce_all(self.block.schema.params, given, refusal)
        except BadInput:
            if self._adopt_if_edited(given):
                return
            raise
        block, actions = self.locked(lambda: self._commit(given, refusal))
        if actions:
            self._await(block, actions)

    def _commit(self, given: Mapping[str, object], refusal: str) -> tuple[Block, list[str]]:
        block = self.block
        changes = coerce_all(block.schema.params, given, refusal)
        stored = {key: value for key, value in changes.items() if key in block.state.values}
        actions = [key for key, value in changes.items() if value and key not in stored]
        if actions and self.run_info.state not in ("running", "paused"):
            raise Refused(refusal, (f"{key}: it acts on a running loop" for key in actions))
        state = self._changed(block, stored, refusal)
        for action in actions:
            block.request(action)
        block.commit(state)
        return block, actions

    def _changed(self, block: Block, changes: Mapping[str, Value], refusal: str) -> State:
        old = block.state
        changed = [key for key, value in changes.items() if value != old.values[key]]
        new = State(old.values | dict(changes), old.findings)
        locked = [key for key in changed if not block.schema.params[key].live]
        concerns_conf = any(key in old.findings.keys_read for key in changed)
        if not (locked or concerns_conf or old.findings.problems):
            return new
        running = self.run_info.is_live
        if running and locked:
            raise Refused(refusal, (f"{key}: it is not live; stop RUN first" for key in locked))
        new = self._checked(new.values)
        if running and new.findings.problems:
            # What is wrong anyway, such as a missing camera, must not freeze the gain.
            before = self._checked(old.values).findings.problems
            if caused := [found for found in new.findings.problems if found not in before]:
                raise BadInput(refusal, map(str, caused))
        return new

    def _await(self, block: Block, actions: list[str]) -> None:
        def pending() -> list[str]:
            return [key for key in actions if block.run_outputs()[key]]

        wait_until(lambda: not pending() or not self.run_info.is_live, _ACTION_SECONDS)
        if left := pending():
            raise Timeout(f"{self.name} is {self.run_info.state}, and has not done {left[0]}")

    def check(self, *, as_run: bool = False) -> State:
        """Run CONF on the values as they stand, and record what it finds."""
        module = self.module()

        def recheck() -> State:
            block = self.block
            if self._is_outdated(module) and (as_run or not self.run_info.is_live):
                return self._adopt(module, {})
            state = conf.check(block.schema.params, block.state.values, module.conf_function)
            if state != block.state:
                block.commit(state)
            return state

        return self.locked(recheck)

    def _is_outdated(self, module: Module) -> bool:
        schema = self.block.schema
        return (module.params, bool(module.conf_function)) != (schema.params, schema.has_conf)

    def _adopt_if_edited(self, given: Mapping[str, object]) -> bool:
        """Values that the block refuses may suit its module as that is now."""
        try:
            module = self.module()
        except FpsError:
            return False

        def adopt() -> bool:
            if adopts := self._is_outdated(module) and not self.run_info.is_live:
                self._adopt(module, given)
            return adopts

        return self.locked(adopt)

    def _adopt(self, module: Module, given: Mapping[str, object]) -> State:
        """Follow a module whose declaration has changed, keeping the values that users gave."""
        old = self.block
        schema = module.schema(old.schema.module)
        kept = {
            key: value
            for key, value in old.state.values.items()
            if key in schema.params
            and schema.params[key].set_by == old.schema.params[key].set_by == "user"
        }
        refusal = f"{self.name}'s module has changed, and these values need setting anew"
        state = _first_state(module, schema, {**kept, **given}, refusal)
        self._block = Block.create(self.path, schema, state, replace=True)
        return state

    def remove(self) -> None:
        """A damaged block or record can be removed too."""
        if not os.path.lexists(self.path):
            raise folder.missing("FPS", self.path, SUFFIX)
        self.locked(self._remove_if_stopped)

    def _remove_if_stopped(self) -> None:
        for info in self.infos.values():
            with suppress(BadFile):
                if info.is_live:
                    role = info.role.upper()
                    raise Refused(f"{self.name}'s {role} is {info.state}: stop it first")
        self.remove_files()

    def remove_files(self) -> None:
        """The caller holds the lock."""
        self.path.unlink(missing_ok=True)
        self._remove_companions()

    def _remove_companions(self) -> None:
        for kind in COMPANIONS:
            self.companion(kind).unlink(missing_ok=True)
