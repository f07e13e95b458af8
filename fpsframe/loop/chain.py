"""The Python around the loop: one thread, given to one FPS or to a chain of them."""

import ctypes
import gc
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack

from ..errors import Refused
from ..native.compiler import load_now
from ..plugins.instance import Instance
from ..processinfo import scheduling
from ..processinfo.record import Record
from ..processinfo.settings import parse_cpus
from .engine import COUNT_REACHED, JOB_DONE, TOLD_TO_EXIT, run_loop
from .runner import Runner
from .stage import Stage

_GIL_TURN_SECONDS = 200e-6  # how long background work may keep a Python step waiting

Member = tuple[Instance, Record, Callable[[str], None]]


class Chain:
    """The first member's trigger, CPUs and priority are those of all."""

    def __init__(self, members: Sequence[Member]) -> None:
        self._members = members
        self._stages = (Stage * len(members))(*(Stage(follows=n > 0) for n in range(len(members))))
        self._runners: list[Runner] = []
        self.at_work = 0  # the member that an error or an end is due to

    def run(self) -> str:
        """Loop until there is a reason to stop, and give it."""
        head, _, say = self._members[0]
        values = head.block.state.values
        taskset, priority = str(values["procinfo.taskset"]), int(values["procinfo.RTprio"])
        others = {thread.native_id for thread in threading.enumerate()} - {
            threading.get_native_id()
        }
        denials = [scheduling.pin(parse_cpus(taskset)) if taskset else None]
        scheduling.sharpen_timers()
        sys.setswitchinterval(_GIL_TURN_SECONDS)
        load_now(run_loop, 2)
        with ExitStack() as cleanup:
            seat = scheduling.SpinSeat(pinned=bool(taskset))
            cleanup.callback(seat.leave)
            # One by one, since each CONF needs the streams that those before it make.
            for index, member in enumerate(self._members):
                self.at_work = index
                runner = Runner(*member, self._stages[index])
                cleanup.callback(runner.close)
                runner.start(None if index else seat)
                self._check_link(runner)
                self._runners.append(runner)
            self.at_work = 0
            if priority > 0:  # only now, since compiling is no job for a real-time thread
                ours = {thread.native_id or 0 for thread in threading.enumerate()} - others
                denials.append(scheduling.prioritise(ours, priority))
            if any(denials):
                say("; ".join(filter(None, denials)))
            gc.freeze()  # or a collection would walk through all of numba in mid-step
            cleanup.callback(self._say_closing)
            return self._loop()

    def _say_closing(self) -> None:
        for runner in self._runners:
            runner.status.closing = True

    def _check_link(self, runner: Runner) -> None:
        triggers = runner.program.taps[:1] if runner.program else []
        fed = any(r.outputs.include(tap.mapping.inode) for r in self._runners for tap in triggers)
        if self._runners and not fed:
            raise Refused("in a chain, its trigger must be the output of an FPS before it")

    def _loop(self) -> str:
        while True:
            programs = [runner.program for runner in self._runners if runner.program]
            for program in programs:
                program.looping = True
            try:
                outcome, self.at_work = run_loop(ctypes.addressof(self._stages), len(programs))
            except Exception:
                # A compiled step raised: the stage that was at work has the latest heartbeat.
                self.at_work = max(range(len(programs)), key=self._heartbeat)
                raise
            finally:
                for program in programs:
                    program.looping = False
            if error := programs[self.at_work].error:
                raise error
            if outcome == TOLD_TO_EXIT:
                return "stopped on request"
            runner = self._runners[self.at_work]
            if outcome == JOB_DONE:
                self._say_closing()
                return f"finished: {programs[self.at_work].finish_job(runner.outputs)}"
            if outcome == COUNT_REACHED:
                steps = runner.status.loopcnt
                if steps == 1 and runner.module.once:
                    return "finished"
                return f"finished after {steps} steps (procinfo.loopcntMax)"
            # Those after it may have to follow a stream that it has just made anew.
            for index in range(self.at_work, len(programs)):
                self.at_work = index
                self._runners[index].follow_changes()
            self.at_work = 0

    @property
    def last_words(self) -> list[str]:
        """What each member that was set up had to say at the end, if anything."""
        return [runner.last_word for runner in self._runners]

    def _heartbeat(self, index: int) -> int:
        return int(self._runners[index].status.heartbeat)

    def look_around(self) -> None:
        """For another thread to call now and then."""
        for runner in tuple(self._runners):
            runner.look_around()
