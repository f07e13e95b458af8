"""The Python around the loop: set-up, and following streams and parameters that change."""

import ctypes
import gc
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

from numpy.typing import NDArray

from ..errors import BadInput, NotFound, explain
from ..native.compiler import load_now
from ..plugins import conf
from ..plugins.instance import Instance
from ..plugins.module import Module
from ..plugins.run import set_up
from ..processinfo import scheduling
from ..processinfo.record import Record
from ..processinfo.settings import WAIT_SLEEP, parse_cpus
from ..streams.catalog import StreamInfo, stream_info
from ..streams.stream import Stream
from .engine import COUNT_REACHED, TOLD_TO_EXIT, run_loop
from .housekeeping import Housekeeping
from .outputs import Outputs
from .program import Program
from .stage import Stage

_GIL_TURN_SECONDS = 200e-6  # how long background work may keep a Python step waiting


class Runner:
    """Runs one FPS's RUN in this thread. Another thread must call `look_around` now and then."""

    def __init__(
        self, instance: Instance, module: Module, process: Record, say: Callable[[str], None]
    ) -> None:
        self._instance, self._block = instance, instance.block
        self._module, self._say = module, say
        self.status, self.record = process.status, self._block.fresh_record()
        self._stage = Stage(
            status=ctypes.addressof(process.status),
            ring=ctypes.addressof(process.ring),
            copies=self._block.copies.address,
            copy_stride=self._block.copies.stride,
            record=ctypes.addressof(self.record),
            number_bytes=self._block.schema.numbers.size,
        )
        self._outputs = Outputs(say)
        self._program: Program | None = None
        self._unchanging = threading.Lock()  # held while the program is looked at or rewired

    def info(self, name: str) -> StreamInfo:
        return stream_info(name)

    def read(self, name: str) -> tuple[NDArray[Any], int]:
        with Stream(name) as stream:
            return stream.read(), stream.seen

    def taken(self, key: str) -> object:
        taps = self._program.taps if self._program else []
        return [(tap.mapping.inode, tap.mapping.port.seen) for tap in taps if tap.key == key]

    def say(self, text: str) -> None:
        self._say(text)

    def run(self) -> str:
        """Loop until there is a reason to stop, and give it."""
        values = self._block.state.values
        taskset, priority = str(values["procinfo.taskset"]), int(values["procinfo.RTprio"])
        others = {thread.native_id for thread in threading.enumerate()} - {
            threading.get_native_id()
        }
        denials = [scheduling.pin(parse_cpus(taskset)) if taskset else None]
        scheduling.sharpen_timers()
        sys.setswitchinterval(_GIL_TURN_SECONDS)
        seat = scheduling.SpinSeat(pinned=bool(taskset))
        self._housekeeping = Housekeeping(self._stage, self.status, self._outputs, seat, self.say)
        load_now(run_loop, 1)
        try:
            with self._unchanging:
                program = self._set_up(None)
                self._housekeeping.share_seat(self._wants_seat())
            if priority > 0:  # only now, since compiling is no job for a real-time thread
                ours = {thread.native_id or 0 for thread in threading.enumerate()} - others
                denials.append(scheduling.prioritise(ours, priority))
            if any(denials):
                self.say("; ".join(filter(None, denials)))
            gc.freeze()  # or a collection would walk through all of numba in mid-step
            return self._loop(program)
        finally:
            with self._unchanging:
                if self._program:
                    self._program.close()
                self._program = None
            self._outputs.close()
            seat.leave()

    def _loop(self, program: Program) -> str:
        while True:
            program.looping = True
            try:
                outcome = run_loop(ctypes.addressof(self._stage))
            finally:
                program.looping = False
            if error := program.error:
                raise error
            if outcome == TOLD_TO_EXIT:
                return "stopped on request"
            if outcome == COUNT_REACHED:
                return f"finished after {self.status.loopcnt} steps (procinfo.loopcntMax)"
            with self._unchanging:
                self._stage.interrupt = False
                program = self._follow_changes(program)

    def _wants_seat(self) -> bool:
        return bool(self.record.procinfo_wait != WAIT_SLEEP)

    def look_around(self) -> None:
        if self._unchanging.acquire(blocking=False):
            try:
                if self._program:
                    self._housekeeping.round(self._program, self._wants_seat())
            finally:
                self._unchanging.release()

    def _set_up(self, old: Program | None) -> Program:
        """If it raises, the old program stands."""
        if old:
            old.settle()
        run, step = set_up(self._module, self._block.state.values, self)
        program = Program(self._module, run, step, self, self._stage)
        with ExitStack() as undo:
            undo.callback(program.close)
            program.wire(self._outputs)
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
        self._program = program
        return program

    def _follow_changes(self, program: Program) -> Program:
        program = self._follow_values(self._follow_streams(program))
        program.do_actions()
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
        if successors or not self._outputs.are_current():
            program.wire(self._outputs)
        return program

    def _set_up_resized(self, program: Program, change: str) -> Program:
        module = self._module
        checked = conf.check(module.params, self._block.state.values, module.conf_function)
        if problems := checked.findings.problems:
            stream_info(program.run.inputs[0].source.name)  # raises if that is the problem
            raise BadInput(f"stream {change}", map(str, problems))
        return self._set_up(program)
