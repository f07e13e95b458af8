"""`Run`, which a module's RUN function is given, and the `Step` that it returns.

RUN only says what it needs, and gets private arrays. Whoever does the step fills and publishes
them: the loop from and to streams, `fps call` from and to files.
"""

import ctypes
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..errors import BadInput, Timeout
from ..gpu.devices import gpu_number
from ..native.bound import Bound
from ..native.memory import aligned_zeros
from ..parameters.param import Param, Value
from ..parameters.schema import attribute, to_slot
from ..parameters.values import coerce, unknown_key
from ..processinfo.record import Status
from ..streams.catalog import StreamInfo
from ..streams.mapping import new_header
from ..streams.port import Port
from .module import Module


class Step:
    """`function(p, *arguments)`, done for each frame; `p` has the parameters as attributes.

    The function fills its outputs in place, and may return False to publish nothing. If it is
    compiled, no Python runs between a frame and its result.
    """

    def __init__(self, function: Callable[..., bool | None], *arguments: Any) -> None:
        self.calls = [(function, arguments)]
        self.resources: list[Any] = []

    def then(self, function: Callable[..., None], *arguments: Any) -> Self:
        """Add work that can wait until the outputs are published."""
        self.calls[1:] = [(function, arguments)]
        return self

    def holding(self, resource: Any) -> Self:
        """Keep something alive while this step is in use, and `close()` it afterwards."""
        self.resources.append(resource)
        return self

    def bind(self, record: ctypes.Structure) -> list[Bound]:
        return [Bound(function, record, *arguments) for function, arguments in self.calls]

    def close(self) -> None:
        while self.resources:
            self.resources.pop().close()


class Host(Protocol):
    """What does the step, and so knows where the data is."""

    record: ctypes.Structure
    status: Status

    def info(self, name: str) -> StreamInfo: ...
    def read(self, name: str) -> tuple[NDArray[Any], int]: ...
    def say(self, text: str) -> None: ...


class Input(NamedTuple):
    key: str
    source: StreamInfo
    array: NDArray[Any]


class Output(NamedTuple):
    key: str
    suffix: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    array: NDArray[Any] | None  # None for an outlet, which the step publishes itself
    port: Port

    def point_at(self, port: Port) -> None:
        ctypes.pointer(self.port)[0] = port


class Recipe(NamedTuple):
    """How to make the step again when one of the streams that it was built from changes."""

    build: Callable[..., Step]
    keys: tuple[str, ...]
    counters: Mapping[str, str]


class Run:
    """`run[key]` reads a parameter. If a live one that was read so changes, RUN is called anew."""

    def __init__(self, params: Mapping[str, Param], values: Mapping[str, Value], host: Host):
        self._params, self.values, self._host = params, values, host
        self.status = host.status  # the loop's counters, for `watch`
        self.keys_read: set[str] = set()
        self.inputs: list[Input] = []
        self.outputs: list[Output] = []
        self.watchers: list[Callable[[], None]] = []
        self.recipe: Recipe | None = None
        self.built_from: dict[str, StreamInfo] = {}
        self.pacing: tuple[str, float] | None = None
        self.preferred_semaphore: int = self["procinfo.semindexrequested"]

    def __getitem__(self, key: str) -> Any:
        if key not in self.values:
            raise unknown_key(key, self._params)
        self.keys_read.add(key)
        return self.values[key]

    @property
    def gpu(self) -> int | None:
        """`GPUindex` as kernels take it."""
        return gpu_number(self["GPUindex"])

    @property
    def threads(self) -> int:
        return max(int(self["procinfo.NBthread"]), 1)

    def source(self, key: str) -> StreamInfo:
        """The shape, dtype and counter of the stream that a parameter names."""
        return self._host.info(self[key])

    def stream(self, key: str) -> StreamInfo | None:
        """As `source`, but None if the stream is not set or not there."""
        with suppress(FileNotFoundError):
            return self.source(key) if self[key] else None
        return None

    def input(self, key: str, dtype: DTypeLike | None = None) -> NDArray[Any]:
        """An array that holds the stream's newest whole frame at each step.

        The first input triggers the loop. The others, such as a dark, are copied when they change.
        `dtype` converts; by default only float16 is, to float32.
        """
        source = self.source(key)
        kind = np.dtype(dtype or ("float32" if source.dtype == "float16" else source.dtype))
        if not np.can_cast(source.dtype, kind, "same_kind"):
            raise BadInput(f"{key}: {source.name!r} holds {source.dtype}, which is not {kind}")
        array = aligned_zeros(source.shape, kind)
        try:
            array[...] = self._host.read(source.name)[0]
        except Timeout:
            if self.inputs:  # a camera that died in mid-frame must not block the start
                raise
        self.inputs.append(Input(key, source, array))
        return array

    def output(
        self, key: str, shape: int | Sequence[int], dtype: DTypeLike = np.float32, suffix: str = ""
    ) -> NDArray[Any]:
        """An array that is published after each step, to the stream `key` names plus `suffix`."""
        new_header(shape, dtype)  # refuses what no stream can hold
        array = aligned_zeros(tuple(np.atleast_1d(shape)), dtype)
        self.outputs.append(Output(key, suffix, array.shape, array.dtype, array, Port()))
        return array

    def outlet(self, key: str, suffix: str, shape: tuple[int, ...]) -> int:
        """A float32 stream that the step changes in place: see `begin_update` and `end_update`."""
        new_header(shape, np.float32)
        self.outputs.append(Output(key, suffix, shape, np.dtype(np.float32), None, Port()))
        return ctypes.addressof(self.outputs[-1].port)

    def prepared(
        self, build: Callable[..., Step], *keys: str, counters: Mapping[str, str] | None = None
    ) -> Step:
        """`build(*arrays)` with these streams' contents, or None for one that is not set.

        When one is rewritten, `build` runs again in the background and its step is swapped in
        between two frames; if it raises, the old step stays. `counters` maps a stream's key to
        the output that shows its cnt0 in use.
        """
        self.recipe = Recipe(build, keys, counters or {})
        return self.build()

    def build(self) -> Step:
        """The recipe's step for the streams as they are now, noted in `built_from`."""
        assert self.recipe
        arrays: list[NDArray[Any] | None] = []
        for key in self.recipe.keys:
            if not self[key]:
                arrays.append(None)
                continue
            self.built_from[key] = source = self.source(key)
            array, cnt0 = self._host.read(source.name)
            self.built_from[key] = source._replace(cnt0=cnt0)
            arrays.append(array)
        return self.recipe.build(*arrays)

    def show_counters(self) -> None:
        for key, counter in (self.recipe.counters if self.recipe else {}).items():
            if key in self.built_from:
                self.report(counter, self.built_from[key].cnt0)

    def pace(self, key: str, seconds_per_unit: float) -> None:
        """Make a number, which may be live, the least time from one step to the next."""
        self.pacing = key, seconds_per_unit

    def watch(self, watcher: Callable[[], None]) -> None:
        """Call this about ten times a second, in another thread, while the loop runs."""
        self.watchers.append(watcher)

    def current(self, key: str) -> Any:
        """A number or switch as the step sees it now."""
        return getattr(self._host.record, attribute(key))

    def report(self, key: str, value: object) -> None:
        """Set an output declared `set_by="run"`. A step does it through `p`."""
        param = self._params[key]
        setattr(self._host.record, attribute(key), to_slot(param, coerce(param, value)))

    def say(self, text: str) -> None:
        """Show a message in `fps ps`, and log it."""
        self._host.say(text)


def set_up(module: Module, values: Mapping[str, Value], host: Host) -> tuple[Run, Step]:
    """Call the module's RUN."""
    assert module.run_function
    run = Run(module.params, values, host)
    step = module.run_function(run)
    if not isinstance(step, Step):
        raise BadInput(f"RUN must return a Step, not {type(step).__name__}")
    run.show_counters()
    return run, step
