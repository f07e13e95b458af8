"""A block together with its module: every change to an FPS's values goes through here."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from .. import folder
from ..errors import BadFile, BadInput, Refused, UnknownKey
from ..parameters.block import SUFFIX, Block, block_path
from ..parameters.lock import WriterLock
from ..parameters.param import Value
from ..parameters.schema import Schema, State
from ..parameters.values import coerce_all
from ..processinfo.view import ProcessInfo
from . import conf, registry
from .module import Module

COMPANIONS = ("module", "run", "conf", "log", "oldlog")  # each is a file NAME.fpsf-WORD


class Instance:
    def __init__(self, name: str) -> None:
        self.name = name
        self.path = block_path(name)
        self.lock = WriterLock(self.path)
        self.run_info = ProcessInfo(self.path, "run")
        self.conf_info = ProcessInfo(self.path, "conf")
        self._block: Block | None = None

    @property
    def block(self) -> Block:
        if self._block is None or not folder.is_file_at(self.path, self._block.inode):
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
        values = schema.defaults() | coerce_all(schema.params, given, f"cannot create {self.name}")
        state = conf.check(schema.params, values, module.conf_function)
        with self.lock:
            if os.path.lexists(self.path):
                raise Refused(f"FPS {self.name!r} exists already: change it, or remove it first")
            self._remove_companions()
            os.symlink(source.target, self.companion("module"))
            try:
                self._block = Block.create(self.path, schema, state, replace=False)
            except BaseException:
                self.remove_files()
                raise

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

    def module(self) -> Module:
        return registry.load(self.module_target())

    def _checked(self, values: Mapping[str, Value]) -> State:
        schema = self.block.schema
        function = self.module().conf_function if schema.has_conf else None
        return conf.check(schema.params, values, function)

    def change(self, given: Mapping[str, object]) -> None:
        """Commit all of these values as one, or none."""
        refusal = f"cannot change {self.name}"
        try:
            coerce_all(self.block.schema.params, given, refusal)
        except UnknownKey:
            if not registry.is_file(self.block.schema.module) or self.run_info.is_live:
                raise
            self.check()  # the file may have gained the parameter
        with self.lock:
            block = self.block
            params, old = block.schema.params, block.state
            changes = coerce_all(params, given, refusal)
            changed = [key for key, value in changes.items() if value != old.values[key]]
            new = State(old.values | changes, old.findings)
            locked = [key for key in changed if not params[key].live]
            concerns_conf = any(key in old.findings.keys_read for key in changed)
            if locked or concerns_conf or old.findings.problems:
                running = self.run_info.is_live
                if running and locked:
                    raise Refused(
                        refusal, (f"{key}: it is not live; stop RUN first" for key in locked)
                    )
                new = self._checked(new.values)
                if running and new.findings.problems:
                    # What is wrong anyway, such as a missing camera, must not freeze the gain.
                    before = self._checked(old.values).findings.problems
                    if caused := [found for found in new.findings.problems if found not in before]:
                        raise BadInput(refusal, map(str, caused))
            block.commit(new)

    def check(self, *, as_run: bool = False) -> State:
        """Run CONF on the values as they stand, and record what it finds."""
        module = self.module()
        with self.lock:
            block = self.block
            schema = module.schema(block.schema.module)
            outdated = (schema.params, schema.has_conf) != (
                block.schema.params,
                block.schema.has_conf,
            )
            if outdated and (as_run or not self.run_info.is_live):
                return self._adopt(module, schema)
            state = conf.check(block.schema.params, block.state.values, module.conf_function)
            if state != block.state:
                block.commit(state)
            return state

    def _adopt(self, module: Module, schema: Schema) -> State:
        """Follow a module whose declaration has changed, keeping the values that users gave."""
        old = self.block
        kept = {
            key: value
            for key, value in old.state.values.items()
            if key in schema.params
            and schema.params[key].set_by == old.schema.params[key].set_by == "user"
        }
        refusal = f"{self.name}'s values no longer fit its module, which has changed"
        values = schema.defaults() | coerce_all(schema.params, kept, refusal)
        state = conf.check(schema.params, values, module.conf_function)
        self._block = Block.create(self.path, schema, state, replace=True)
        return state

    def remove(self) -> None:
        """A damaged block or record can be removed too."""
        if not os.path.lexists(self.path):
            raise folder.missing("FPS", self.path, SUFFIX)
        with self.lock:
            for info in (self.run_info, self.conf_info):
                with suppress(BadFile):
                    if info.is_live:
                        raise Refused(
                            f"{self.name}'s {info.role.upper()} is {info.state}: stop it first"
                        )
            self.remove_files()

    def remove_files(self) -> None:
        """The caller holds the lock, which goes too."""
        self.path.unlink(missing_ok=True)
        self._remove_companions()
        self.lock.remove()

    def _remove_companions(self) -> None:
        for kind in COMPANIONS:
            self.companion(kind).unlink(missing_ok=True)
