"""Being a RUN or CONF process: claiming the record, signals, the log, and a truthful end."""

import faulthandler
import gc
import os
import select
import signal
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from itertools import zip_longest
from typing import TYPE_CHECKING, TextIO, cast

from ..errors import BadFile, FpsError, Refused, describe
from ..folder import is_file_at
from ..plugins.chains import chain_of
from ..plugins.instance import Instance
from ..processes import STOP_SIGNALS
from ..processinfo.record import ACTIVE, FAILED, INIT, ORDER_EXIT, STOPPED, Record
from ..processinfo.settings import thread_count
from ..processinfo.view import Role
from .log import Log, Tee, stamped

if TYPE_CHECKING:
    from ..loop.chain import Chain

_ROUND_SECONDS = 0.1
_CONF_SECONDS, _CONF_ROUND_SECONDS = 0.3, 2.0
_THREAD_SETTINGS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


class AlreadyRunning(Refused):
    pass


class _Interrupted(BaseException):
    pass


class Member:
    """An FPS that this process has claimed, with its record and its log."""

    def __init__(self, instance: Instance, role: Role, keeper: int, echo: TextIO | None) -> None:
        self.instance, self.log, self._echo = instance, Log(instance), echo
        self.info = instance.infos[role]
        self._module = instance.block.schema.module
        self.log_descriptor, self.record = instance.locked(lambda: self._claim(keeper))
        self._write(stamped(role, "starting"))

    def _claim(self, keeper: int) -> tuple[int, Record]:
        self.instance.require()
        with suppress(BadFile):  # a damaged record is replaced
            if self.info.is_live:
                raise AlreadyRunning(f"{self.info.name} already runs as {self.info.pid}")
        return self.log.open(), Record.claim(self.info.path, keeper)

    def _write(self, line: str) -> None:
        with suppress(OSError):  # a full folder must not stop the loop
            os.write(self.log_descriptor, f"{line}\n".encode(errors="replace"))
            if self._echo:
                print(f"{self.info.name}: {line}", file=self._echo, flush=True)

    def say(self, text: str) -> None:
        self.record.message = text
        self._write(stamped(self.info.role, text))

    def describe(self, error: BaseException) -> str:
        """The error in a line, with its traceback in the log unless it is one of ours."""
        if not isinstance(error, FpsError):
            with suppress(OSError):
                trace = "".join(traceback.format_exception(error))
                os.write(self.log_descriptor, trace.encode(errors="replace"))
        return describe(error, self._module)

    def is_listed(self) -> bool:
        return self.instance.path.exists() and is_file_at(self.info.path, self.record.inode)


class Process:
    """Makes this process an FPS's CONF, or the RUN of its chain. It needs the main thread."""

    def __init__(self, instance: Instance, role: Role, *, echo: bool, keeper: int = 0) -> None:
        self._role, self._keeper = role, keeper
        self._echo = sys.stderr if echo else None
        head, *self._followers = chain_of(instance) if role == "run" else [instance]
        self._members = [Member(head, role, keeper, self._echo)]
        self._chain: Chain | None = None
        self._trouble: Exception | None = None
        self._signals = 0

    def serve(self) -> None:
        """Work until told to stop. A failure is recorded, logged and raised as an FpsError."""
        log = self._members[0].log_descriptor
        with ExitStack() as stack:
            stack.callback(self._close_logs)
            if not faulthandler.is_enabled():  # so that a crash leaves a trace
                faulthandler.enable(log)
                stack.callback(faulthandler.disable)
            if self._echo:
                stack.enter_context(redirect_stdout(cast(TextIO, Tee(sys.stdout, log))))
                stack.enter_context(redirect_stderr(cast(TextIO, Tee(sys.stderr, log))))
            try:
                with self._attended():
                    ending = self._run() if self._role == "run" else self._conf()
                if self._trouble:
                    raise self._trouble
            except _Interrupted:
                ending = "stopped by a signal"
            except (Exception, SystemExit) as error:
                reason = self._cause().describe(error)
                self._end(FAILED, reason)
                raise FpsError(f"{self._cause().info.name} failed", [reason]) from error
            self._end(STOPPED, ending)

    def _close_logs(self) -> None:
        for member in self._members:
            os.close(member.log_descriptor)

    def _cause(self) -> Member:
        return self._members[self._chain.at_work if self._chain else 0]

    def _end(self, loopstat: int, reason: str) -> None:
        cause = self._cause()
        last_words = self._chain.last_words if self._chain else []
        for member, last_word in zip_longest(self._members, last_words):
            ending = reason if member is cause else f"ended with {cause.info.name}: {reason}"
            member.say(f"{ending}; {last_word}" if last_word else ending)
        for member in self._members:
            member.record.status.loopstat = loopstat

    def release(self) -> None:
        """Say that this process, having served, is no longer to be waited for."""
        for member in self._members:
            member.record.status.released = True

    def _run(self) -> str:
        for follower in self._followers:
            self._members.append(Member(follower, "run", self._keeper, self._echo))
        wishes = (
            member.instance.block.state.values["procinfo.NBthread"] for member in self._members
        )
        threads = max(thread_count(int(wish)) for wish in wishes)
        os.environ.update(dict.fromkeys(_THREAD_SETTINGS, str(threads)))
        gc.disable()  # importing numba makes no garbage, but enough objects to set off collections
        try:
            from ..loop.chain import Chain
        finally:
            gc.freeze()
            gc.enable()

        self._chain = Chain(
            [(member.instance, member.record, member.say) for member in self._members]
        )
        return self._chain.run()

    def _conf(self) -> str:
        [member] = self._members
        status = member.record.status
        while status.control != ORDER_EXIT:
            problems = member.instance.check().findings.problems
            verdict = "; ".join(map(str, problems)) or "no problems"
            if verdict != member.record.message:
                member.say(verdict)
            status.loopcnt += 1
            status.heartbeat = time.monotonic_ns()
            status.looping_since, status.loopstat = status.looping_since or status.heartbeat, ACTIVE
            time.sleep(_CONF_SECONDS)
        return "stopped on request"

    def _on_signal(self, *_: object) -> None:
        """A loop stops between frames. Only set-up, or a second signal, is cut short."""
        self._signals += 1
        status = self._members[0].record.status
        status.control = ORDER_EXIT
        if status.loopstat == INIT or self._signals > 1:
            raise _Interrupted

    @contextmanager
    def _attended(self) -> Iterator[None]:
        """Python handles no signal while the loop runs, so a second thread hears of them."""
        heard, told = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        old_handlers = {number: signal.signal(number, self._on_signal) for number in STOP_SIGNALS}
        old_wakeup = signal.set_wakeup_fd(told, warn_on_full_buffer=False)
        attendant = threading.Thread(target=self._attend, args=[heard], daemon=True)
        attendant.start()
        try:
            yield
        finally:
            signal.set_wakeup_fd(old_wakeup)
            os.close(told)
            attendant.join()
            os.close(heard)
            for number, handler in old_handlers.items():
                signal.signal(number, handler)

    def _attend(self, heard: int) -> None:
        status = self._members[0].record.status
        seconds = _ROUND_SECONDS if self._role == "run" else _CONF_ROUND_SECONDS
        while True:
            if select.select([heard], [], [], seconds)[0]:
                if not (numbers := os.read(heard, 64)):
                    return
                if any(number in STOP_SIGNALS for number in numbers):
                    status.control = ORDER_EXIT
            try:
                self._look_around()
            except Exception as error:
                self._trouble, status.control = self._trouble or error, ORDER_EXIT

    def _look_around(self) -> None:
        for member in self._members:
            with suppress(OSError, FpsError):
                member.log.trim(member.log_descriptor)
            if not member.is_listed():  # nobody could see or stop this process
                raise FpsError(f"the files of {member.instance.name} were removed")
        if self._chain:
            self._chain.look_around()
