"""One FPS's share of the loop: set-up, and following streams and parameters that change."""

import ctypes
import threading
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from typing import Any

from numpy.typing import NDArray

from ..errors import BadInput, FpsError, NotFound, explain
from ..plugins import conf
from ..plugins.instance import Instance
from ..plugins.run import set_up
from ..processinfo.record import Record
from ..processinfo.scheduling import SpinSeat
from ..processinfo.settings import WAIT_SLEEP
from ..ranks.job import led_ranks
from ..streams.catalog import StreamInfo, stream_info
from ..streams.stream import Stream
from .housekeeping import Housekeeping
from .outputs import Outputs
from .program import Program
from .stage import Stage


class Runner:
    """The `Host` of a running module. Only `look_around` is for another thread than the loop's."""

    def __init__(
        self, instance: Instance, process: Record, say: Callable[[str], None], stage: Stage
    ) -> None:
        if problems := instance.check(as_run=True).findings.problems:
            raise FpsError("CONF refuses the start", map(str, problems))
        self._instance, self._block, self.module = instance, instance.block, instance.module()
        self._say, self._stage = say, stage
        self.status, self.record = process.status, self._block.fresh_record()
        stage.status, stage.ring = ctypes.addressof(process.status), ctypes.addressof(process.ring)
        stage.copies, stage.copy_stride = self._block.copies.address, self._block.copies.stride
        stage.record = ctypes.addressof(self.record)
        stage.number_bytes = self._block.schema.numbers.size
        self.outputs = Outputs(say)
        self.program: Program | None = None
        self.last_word = ""
        self.kept: dict[object, Any] = {}
        self._unchanging = threading.Lock()  # held while the program is looked at or rewired

    def info(self, name: str) -> StreamInfo:
        return stream_info(name)

    def read(self, name: str) -> tuple[NDArray[Any], int]:
        with Stream(name) as stream:
            return stream.read(), stream.seen

    def left_in(self, name: str) -> NDArray[Any] | None:
        with suppress(FpsError):
            return self.read(name)[0]
        return None

    def say(self, text: str) -> None:
        self._say(text)

    def progress(self, done: int, total: int) -> None:
        self.status.progress.total, self.status.progress.done = total, done

    def start(self, seat: SpinSeat | None) -> None:
        self._housekeeping = Housekeeping(self._stage, self.status, self.outputs, seat, self.say)
        with self._unchanging:
            self._set_up(None)
            self._housekeeping.share_seat(self._wants_seat())

    def close(self) -> None:
        with self._unchanging, closing(self.outputs):
            program, self.program = self.program, None
            if program:
                with closing(program):
                    program.do_last_act()
                self.last_word = program.last_word
                program.taps.clear()  # gives back the semaphore and the spool

    def follow_changes(self) -> None:
        with self._unchanging:
            self._stage.interrupt = False
            if self.program and self.program.run.is_outdated:
                self._set_up(self.program)
            if self.program:
                self._follow_values(self._follow_streams(self.program)).do_actions()

    def _wants_seat(self) -> bool:
        return bool(self.record.procinfo_wait != WAIT_SLEEP)

    def look_around(self) -> None:
        if self._unchanging.acquire(blocking=False):
            try:
                if self.program:
                    self._housekeeping.round(self.program, self._wants_seat())
            finally:
                self._unchanging.release()

    def _set_up(self, old: Program | None) -> Program:
        """If it raises, the old program stands."""
        if old:
            old.settle()
        run, step = set_up(self.module, self._block.state.values, self, led_ranks())
        with ExitStack() as undo:
            undo.callback(step.close)
            program = Program(self.module, run, step, self, self._stage)
            program.wire(self.outputs)
            undo.pop_all()
        if old and old.taps and program.taps:
            # Go on from the last frame taken; all that is in a new stream is unseen.
            before, port = old.taps[0].mapping.port, program.taps[0].mapping.port
            if port.inode == before.inode:
                port.seen, port.seen_slice = before.seen, before.seen_slice
            elif old.taps[0].path == program.taps[0].path:
                port.seen = 0
        if old:
            old.close()
            old.taps.clear()  # gives back the semaphore
        self.program = program
        return program

    def _follow_values(self, program: Program) -> Program:
        values, before = self._block.state.values, program.run.values
        changed = {key: before[key] for key in program.live_keys if values[key] != before[key]}
        if not changed:
            return program
        try:
            return self._set_up(program)
        except Exception as error:
            # The values shown must be those in use.
            self._instance.change(changed)
            self.say(f"put {' and '.join(changed)} back: {explain(error)}")
            return program

    def _follow_streams(self, program: Program) -> Program:
        successors = [(tap, new) for tap in program.taps if (new := tap.successor())]
        for tap, new in successors:
            name, old = tap.source.name, tap.mapping
            change = f"{name!r} went from {old.dtype} {old.shape} to {new.dtype} {new.shape}"
            if not tap.calibration:
                self.status.missed += max(old.header.cnt0 - old.port.seen, 0)
                old.port.seen = old.header.cnt0
            if tap.fits(new):
                tap.follow(new)
                self.say(f"following the re-created stream {name!r}")
            elif tap.calibration:
                tap.refuse(new)
                self.say(f"kept the old {tap.key}, since {change}: restart to use it")
            else:
                self.say(f"setting up again: stream {change}")
                with suppress(NotFound):  # gone again already: wait for the next
                    return self._set_up_resized(program, change)
        if successors or not self.outputs.are_current():
            program.wire(self.outputs)
        return program

    def _set_up_resized(self, program: Program, change: str) -> Program:
        module = self.module
        checked = conf.check(module.params, self._block.state.values, module.conf_function)
        if problems := checked.findings.problems:
            stream_info(program.run.inputs[0].source.name)  # raises if that is the problem
            raise BadInput(f"stream {change}", map(str, problems))
        return self._set_up(program)
