"""`Conf`, which a module's CONF function is given, and the checks that every module gets."""

import os
from collections.abc import Callable, Mapping
from typing import Any

from ..errors import BadInput, FpsError, describe, explain
from ..folder import file_mode, shared_folder
from ..gpu.devices import gpu_number, why_unavailable
from ..parameters.block import block_path
from ..parameters.param import PATH_TYPES, Param, Value, is_input_stream, is_output_stream
from ..parameters.schema import Findings, Message, State
from ..parameters.values import coerce, unknown_key
from ..processinfo.settings import DELAY, IMMEDIATE, parse_cpus
from ..streams.catalog import StreamInfo, stream_info
from .module import ConfFunction

Lookup = Callable[[str], StreamInfo]
_LONGEST_MESSAGE = 500


class Conf:
    """`conf[key]` reads a parameter; `conf[key] = value` sets one declared `set_by="conf"`.

    CONF runs again when a key that it read changes, so it should depend on nothing else but the
    streams and files that those name.
    """

    def __init__(self, params: Mapping[str, Param], values: Mapping[str, Value], lookup: Lookup):
        self._params, self._values, self._lookup = params, dict(values), lookup
        self._problems: list[Message] = []
        self._notes: list[Message] = []
        self._hidden = {key for key, param in params.items() if not param.visible}
        self._unused: set[str] = set()
        self._keys_read: set[str] = set()
        self._streams: dict[str, StreamInfo | str] = {}

    def __getitem__(self, key: str) -> Any:
        if key not in self._values:
            raise unknown_key(key, self._params)
        self._keys_read.add(key)
        return self._values[key]

    def __setitem__(self, key: str, value: object) -> None:
        if key not in self._params or self._params[key].set_by != "conf":
            raise BadInput(f'CONF can set only keys declared set_by="conf", and {key!r} is not')
        self._values[key] = coerce(self._params[key], value)

    @property
    def gpu(self) -> int | None:
        """`GPUindex` as kernels take it."""
        return gpu_number(self["GPUindex"]) if "GPUindex" in self._params else None

    def stream(self, key: str) -> StreamInfo | None:
        """The stream that a parameter names. A missing input is reported without CONF's help."""
        found = self._look_up(key) if self[key] else None
        return found if isinstance(found, StreamInfo) else None

    def problem(self, key: str, text: str) -> None:
        """Record a reason against these values: it blocks a start, or a change while running."""
        self._problems.append(Message(key, text[:_LONGEST_MESSAGE]))

    def note(self, key: str, text: str) -> None:
        """Point out something that is allowed, but may not be what the user meant."""
        self._notes.append(Message(key, text[:_LONGEST_MESSAGE]))

    def hide(self, *keys: str) -> None:
        """Mark options that do not apply. They are neither shown nor checked."""
        self._hidden.update(keys)
        self._unused.update(keys)

    def show(self, *keys: str) -> None:
        self._hidden.difference_update(keys)
        self._unused.difference_update(keys)

    def _look_up(self, key: str) -> StreamInfo | str:
        if key not in self._streams:
            try:
                self._streams[key] = self._lookup(self[key])
            except (FpsError, OSError) as error:
                self._streams[key] = explain(error)
        return self._streams[key]

    def _why_unusable(self, key: str, param: Param) -> str | None:
        value = self[key]
        if not value:
            return f"it must be set ({param.description})" if param.required else None
        if is_input_stream(param):
            found = self._look_up(key)
            if isinstance(found, str):
                return found
            return None if found.gpu is None else f"stream {value!r} has its pixels on a GPU"
        if is_output_stream(param):
            for other, kind in self._params.items():
                shared = kind.type == "STREAMNAME" and other != key and self[other] == value
                if shared and other not in self._unused:
                    return f"writing {value!r} would overwrite {other}"
        if param.must_exist and param.type == "FPSNAME" and not block_path(value).exists():
            return f"there is no FPS {value!r}"
        return _why_no_file(param.type, value) if param.must_exist else None

    def _check_names(self) -> None:
        for key, param in self._params.items():
            names_something = param.type in ("STREAMNAME", "FPSNAME", *PATH_TYPES)
            in_use = names_something and key not in self._unused
            if in_use and (reason := self._why_unusable(key, param)):
                self.problem(key, reason)

    def _check_loop(self) -> None:
        loops = self._params["procinfo.loopcntMax"].default == -1
        if loops and (steps := self["procinfo.loopcntMax"]) >= 0:
            self.note("procinfo.loopcntMax", f"RUN will end at step {steps}; -1 makes it loop")
        if taskset := self["procinfo.taskset"]:
            try:
                parse_cpus(taskset)
            except BadInput as error:
                self.problem("procinfo.taskset", str(error))
        inputs = [key for key, param in self._params.items() if is_input_stream(param)]
        has_trigger = any(self[key] or self._params[key].required for key in inputs)
        if not has_trigger and self["procinfo.triggermode"] not in (IMMEDIATE, DELAY):
            self.problem("procinfo.triggermode", "it needs a stream: set procinfo.triggersname")
        if loops and has_trigger and self["procinfo.triggermode"] == IMMEDIATE:
            self.note("procinfo.triggermode", "steps will not wait for frames; 3 makes them")
        if self.gpu is not None and (reason := why_unavailable(self.gpu)):
            self.problem("GPUindex", reason)


def _why_no_file(kind: str, path: str) -> str | None:
    if kind == "DIRNAME":
        return None if os.path.isdir(path) else f"there is no folder {path}"
    if kind in PATH_TYPES and not os.path.isfile(path):
        return f"there is no file {path}"
    if kind == "EXECFILENAME" and not os.access(path, os.X_OK):
        return f"{path} is not executable"
    if kind == "EXECFILENAME" and os.stat(path).st_uid not in (0, os.geteuid()):
        is_shared = file_mode(shared_folder()) & 0o022
        return f"{path} is another user's, who could have set this too" if is_shared else None
    return None


def check(
    params: Mapping[str, Param],
    values: Mapping[str, Value],
    function: ConfFunction | None,
    lookup: Lookup = stream_info,
) -> State:
    """The values with CONF's outputs, and all that it and the common checks found."""
    conf = Conf(params, values, lookup)
    if function:
        try:
            function(conf)
        except Exception as error:
            source = getattr(getattr(function, "__code__", None), "co_filename", "")
            conf.problem("", f"CONF failed: {describe(error, source)}")
    conf._check_names()
    conf._check_loop()
    order = {key: index for index, key in enumerate(params)}
    problems = sorted(dict.fromkeys(conf._problems), key=lambda found: order.get(found.key, -1))
    hidden, keys_read = (tuple(sorted(keys)) for keys in (conf._hidden, conf._keys_read))
    return State(conf._values, Findings(tuple(problems), tuple(conf._notes), hidden, keys_read))
