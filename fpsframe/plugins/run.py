"""`Run`, which a module's RUN function is given.

RUN only says what it needs, and gets private arrays. Whoever does the step fills and publishes
them: the loop from and to streams, `fps call` from and to files.
"""

import ctypes
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..errors import BadInput, FpsError, Timeout, explain
from ..gpu.devices import gpu_number
from ..native.memory import aligned_zeros
from ..parameters.param import Param, Value, is_input_stream
from ..parameters.schema import attribute, from_slot, to_slot
from ..parameters.values import coerce, unknown_key
from ..processinfo.record import Progress
from ..processinfo.settings import thread_count
from ..streams.catalog import StreamInfo
from ..streams.loans import Loan
from ..streams.mapping import new_header, scratch_mapping
from ..streams.port import Port, Stamp
from ..streams.stacks import Table
from ..streams.transfer import put
from .module import Module
from .needs import Host, Input, Output, Recipe
from .slips import slips_in
from .step import Step

if TYPE_CHECKING:
    from ..ranks.hiring import Ranks


class Run:
    """`run[key]` reads a parameter. If a live one that was read so changes, RUN is called anew."""

    def __init__(self, params: Mapping[str, Param], values: Mapping[str, Value], host: Host):
        self._params, self.values, self._host = params, values, host
        self.status = host.status  # the loop's counters, for `watch`
        self.kept = host.kept  # what RUN puts here is still here when it is called anew
        self.errands: list[Callable[[], bool | None]] = []
        self.keys_read: set[str] = set()
        self.inputs: list[Input] = []
        self.outputs: list[Output] = []
        self.watchers: list[Callable[[], None]] = []
        self.actions: dict[str, Callable[[], bool | None]] = {}
        self.drawing: Callable[[Any], None] | None = None
        self.is_set_up = False
        self.recipe: Recipe | None = None
        self.built_from: dict[str, StreamInfo] = {}
        self.pacing: tuple[str, float] | None = None
        self.rate_key: str | None = None
        self.wakes_on_any_change = False
        self.own_trigger: Callable[[], bool] | None = None
        self.followed: tuple[str, Stamp] | None = None
        self.is_outdated = False
        self.finish: Callable[[], str] | None = None
        self.last_act: Callable[[], bool | str | None] | None = None
        self.ranks: Ranks | None = None  # under `mpirun`, for a module that `splits`
        self.frame_numbers: NDArray[np.int64] | None = None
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
        return thread_count(self["procinfo.NBthread"])

    def source(self, key: str) -> StreamInfo:
        """The shape, dtype and counter of the stream that a parameter names."""
        return self._host.info(self[key])

    def stream(self, key: str) -> StreamInfo | None:
        """As `source`, but None if the stream is not set or not there."""
        with suppress(FileNotFoundError):
            return self.source(key) if self[key] else None
        return None

    def input(
        self, key: str, dtype: DTypeLike | None = None, *, loan: Loan | None = None
    ) -> NDArray[Any]:
        """An array that holds the stream's newest whole frame at each step.

        The first input triggers the loop. The others, such as a dark, are copied when they change.
        `dtype` converts; by default only float16 is, to float32. With a `loan`, the trigger's
        frames may be left in their stream: see streams/loans.py.
        """
        for known in self.inputs if self.is_set_up else ():
            if known.key == key and (dtype is None or known.array.dtype == dtype):
                return known.array
        self._refuse_once_set_up(f"{key} would be a new input")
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
        self.inputs.append(Input(key, source, array, dtype is not None, Stamp(), loan))
        return array

    def follow(self, key: str) -> Stamp:
        """Trigger on a stream, of any shape, that the step takes by itself from `stamp.port`."""
        self.followed = key, Stamp()
        return self.followed[1]

    def read(self, key: str) -> NDArray[Any]:
        """A copy of the stream as it is now, noted in `built_from`."""
        source = self.source(key)
        array, cnt0 = self._host.read(source.name)
        if is_input_stream(self._params[key]):
            self.built_from[key] = source._replace(cnt0=cnt0)
        return array

    def unread(self, key: str) -> StreamInfo | None:
        """The file or folder that an input of a call names, for a step that reads it by itself.

        None for a stream. For a series, RUN sets `frame_numbers` to an array, which is told before
        each step which frames are due.
        """
        if not os.path.isabs(self[key]):
            return None
        self.built_from[key] = self.source(key)
        return self.built_from[key]

    def left_in(self, key: str) -> NDArray[Any] | None:
        """What an output's stream holds from before, if there is one."""
        return self._host.left_in(self[key])

    def stamp(self, key: str) -> Stamp:
        """For the step: the `cnt0`, `atime` and `writetime` of the frame in that input's array."""
        return next(known.stamp for known in self.inputs if known.key == key)

    def _refuse_once_set_up(self, change: str) -> None:
        if self.is_set_up:
            raise BadInput(f"{change}: restart for that")

    def _declared(self, output: Output) -> Output:
        """A step that is built again gets the outputs that are already wired."""
        new, name = output.array, f"{self[output.key]}{output.suffix}"
        for known in self.outputs:
            if known[:2] == output[:2]:
                if (known.array.shape, known.array.dtype) != (new.shape, new.dtype):
                    old = f"{known.array.dtype} {known.array.shape}"
                    raise BadInput(f"{name!r} would go from {old} to {new.shape}: restart for that")
                return known
        self._refuse_once_set_up(f"{name!r} would be a new output")
        self.outputs.append(output)
        return output

    def output(
        self,
        key: str,
        shape: int | Sequence[int],
        dtype: DTypeLike = np.float32,
        suffix: str = "",
        table: Table | None = None,
    ) -> NDArray[Any]:
        """An array that is published after each step, to the stream `key` names plus `suffix`.

        `table(array)` gives it as named columns, for CSV.
        """
        array = _blank_frame(shape, dtype)
        return self._declared(Output(key, suffix, array, "each step", Port(), table)).array

    def constant(self, key: str, suffix: str, array: NDArray[Any]) -> None:
        """An output that is published once, before the first step."""
        new_header(array.shape, array.dtype)
        self._declared(Output(key, suffix, np.ascontiguousarray(array), "once", Port()))

    def result(self, key: str, shape: tuple[int, ...], suffix: str = "") -> NDArray[np.float32]:
        """An output that is published when the `job` is done, and not if it is cut short."""
        array = _blank_frame(shape, np.float32)
        return self._declared(Output(key, suffix, array, "at the end", Port())).array

    def store(self, key: str, array: NDArray[Any], *, or_beside: str) -> None:
        """Publish a calibration that was taken, in that input, and say so. Not for a step.

        If `sname_dark` is not set, it goes to the stream that `or_beside` names, plus `_dark`.
        """
        word = key.rpartition("_")[2]
        name = self[key] or f"{self[or_beside]}_{word}"
        try:
            put(name, array.copy(), {}).close()
            self.say(f"took a new {word}, now in {name!r}")
        except (FpsError, OSError) as error:
            self.say(f"took a new {word}, but could not save it: {explain(error)}")

    def outlet(
        self,
        key: str,
        suffix: str,
        shape: tuple[int, ...],
        dtype: DTypeLike = np.float32,
        keywords: int = 0,
    ) -> int:
        """A stream that the step changes in place; `begin_update` gives a float32 one's pixels."""
        scratch = scratch_mapping(new_header(shape, dtype))
        output = Output(key, suffix, scratch.pixels, "by the step", Port(), None, scratch, keywords)
        output.point_at(scratch.port)
        return ctypes.addressof(self._declared(output).port)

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
        return self.recipe.build(*(self.read(k) if self[k] else None for k in self.recipe.keys))

    def show_counters(self) -> None:
        for key, counter in (self.recipe.counters if self.recipe else {}).items():
            if key in self.built_from:
                self.report(counter, self.built_from[key].cnt0)

    def pace(self, key: str, seconds_per_unit: float) -> None:
        """Make a number, which may be live, the least time from one step to the next."""
        self.pacing = key, seconds_per_unit

    def rate(self, key: str) -> None:
        """Make a `param.number`, in Hz and perhaps live, stand for `procinfo.triggerdelay`."""
        self.rate_key = key

    def wake_on_any_change(self) -> None:
        """Also do a step at the start, and when any other input or a parameter changes."""
        self.wakes_on_any_change = True

    def trigger(self, wait: Callable[[], bool]) -> None:
        """Do a step whenever `wait()` gives True. It must come back within about 20 ms."""
        self.own_trigger = wait

    def again(self) -> None:
        """Have RUN called anew within about 0.1 s, as for an output of another shape."""
        self.is_outdated = True

    def job(self, total: int, finish: Callable[[], str]) -> Progress:
        """Work that ends. The step counts `done` up; at the total, `finish` gives the last word."""
        progress: Progress = self.status.progress
        self.progress(progress.done if Progress in self.kept else 0, total)
        self.finish, self.kept[Progress] = finish, progress
        return progress

    def at_end(self, do: Callable[[], bool | str | None]) -> None:
        """Call `do` after the last step. Its True publishes the outputs; its text is told."""
        self.last_act = do

    def on(self, action: str, do: Callable[[], bool | None]) -> None:
        """Call `do` between two frames when the action is set; its True publishes the outputs."""
        self.actions[action] = do

    def between_frames(self, do: Callable[[], bool | None]) -> None:
        """For a watcher: have the loop call `do` once, soon. Its True publishes the outputs."""
        self.errands.append(do)

    def plot(self, draw: Callable[[Any], None]) -> None:
        """For `fps call --plot`: `draw(figure)` shows the last step on a Matplotlib figure."""
        self.drawing = draw

    def watch(self, watcher: Callable[[], None]) -> None:
        """Call this about ten times a second, in another thread.

        When a `prepared` step is built again, its watcher takes the place of its namesake.
        """
        replaced = _name_of(watcher) if self.is_set_up else None
        self.watchers = [*(old for old in self.watchers if _name_of(old) != replaced), watcher]

    def current(self, key: str) -> Any:
        """A number, switch or choice as it stands for the step now."""
        return from_slot(self._params[key], getattr(self._host.record, attribute(key)))

    def report(self, key: str, value: object) -> None:
        """Set an output declared `set_by="run"`. A step does it through `p`."""
        param = self._params[key]
        setattr(self._host.record, attribute(key), to_slot(param, coerce(param, value)))

    def progress(self, done: int, total: int) -> None:
        """Show how far a long set-up has come."""
        self._host.progress(done, total)

    def say(self, text: str) -> None:
        """Show a message in `fps ps`, and log it."""
        self._host.say(text)


def _name_of(function: Callable[..., object]) -> str:
    """A `partial` goes by its function's."""
    function = getattr(function, "func", function)
    return getattr(function, "__qualname__", type(function).__qualname__)


def _blank_frame(shape: int | Sequence[int], dtype: DTypeLike) -> NDArray[Any]:
    new_header(shape, dtype)  # refuses what no stream can hold
    return aligned_zeros(tuple(np.atleast_1d(shape)), dtype)


def set_up(
    module: Module, values: Mapping[str, Value], host: Host, ranks: "Ranks | None" = None
) -> tuple[Run, Step]:
    """Call the module's RUN."""
    assert module.run_function
    run = Run(module.params, values, host)
    run.ranks = ranks if module.splits else None
    step = module.run_function(run)
    if not isinstance(step, Step):
        raise BadInput(f"RUN must return a Step, not {type(step).__name__}")
    arrays = [output.array for output in run.outputs]
    if slips := [slip for call in step.calls for slip in slips_in(*call, module.params, arrays)]:
        step.close()
        raise BadInput("the step cannot be right", dict.fromkeys(slips))
    run.is_set_up = True
    run.show_counters()
    return run, step
