"""Being a RUN or CONF process: claiming the record, signals, the log, and a truthful end."""

import faulthandler
import os
import select
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import TextIO, cast

from ..errors import BadFile, FpsError, Refused, explain
from ..folder import is_file_at
from ..plugins import registry
from ..plugins.instance import Instance
from ..processinfo.record import ACTIVE, FAILED, INIT, ORDER_EXIT, STOPPED, Record
from ..processinfo.view import Role
from .log import Log, Tee, stamped

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_ROUND_SECONDS = 0.1
_CONF_SECONDS = 0.3
_THREAD_SETTINGS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


class AlreadyRunning(Refused):
    pass


class _Interrupted(BaseException):
    pass


class Process:
    """Makes this process the FPS's RUN or CONF. It needs the main thread, for the signals."""

    def __init__(self, instance: Instance, role: Role) -> None:
        self._instance, self._role = instance, role
        self._info = instance.run_info if role == "run" else instance.conf_info
        self._log = Log(instance)
        self._look_around: Callable[[], None] = lambda: None
        self._trouble: Exception | None = None
        self._signals = 0
        instance.require()  # before a lock is made for it
        with instance.lock:
            with suppress(BadFile):  # a damaged record is replaced
                if self._info.is_live:
                    raise AlreadyRunning(f"{self._info.name} already runs as {self._info.pid}")
            self._record = Record.claim(self._info.path)

    def say(self, text: str) -> None:
        self._record.message = text
        with suppress(OSError):  # a full folder must not stop the loop
            print(stamped(self._role, text), file=sys.stderr, flush=True)

    def serve(self, *, echo: bool) -> None:
        """Work until told to stop. A failure is recorded, logged and raised as an FpsError."""
        status, target = self._record.status, ""
        with ExitStack() as stack:
            try:
                log = self._log.open()
                stack.callback(os.close, log)
                if not faulthandler.is_enabled():  # so that a crash leaves a trace
                    faulthandler.enable(log)
                    stack.callback(faulthandler.disable)
                if echo:
                    stack.enter_context(redirect_stdout(cast(TextIO, Tee(sys.stdout, log))))
                    stack.enter_context(redirect_stderr(cast(TextIO, Tee(sys.stderr, log))))
                with self._attended(log):
                    print(stamped(self._role, "starting"), file=sys.stderr, flush=True)
                    target = self._instance.module_target()
                    ending = self._run() if self._role == "run" else self._conf()
                if self._trouble:
                    raise self._trouble
            except _Interrupted:
                ending = "stopped by a signal"
            except (Exception, SystemExit) as error:
                if not isinstance(error, FpsError):
                    with suppress(OSError, UnboundLocalError):
                        os.write(log, traceback.format_exc().encode(errors="replace"))
                self.say(reason := registry.describe(error, target))
                status.loopstat = FAILED
                raise FpsError(f"{self._info.name} failed", [reason]) from error
            self.say(ending)
            status.loopstat = STOPPED

    def release(self) -> None:
        """Say that this process, having served, is no longer to be waited for."""
        self._record.status.released = True

    def _run(self) -> str:
        threads = max(int(self._instance.block.state.values["procinfo.NBthread"]), 1)
        os.environ.update(dict.fromkeys(_THREAD_SETTINGS, str(threads)))
        if problems := self._instance.check(as_run=True).findings.problems:
            raise FpsError("CONF refuses the start", map(str, problems))
        from ..loop.runner import Runner

        runner = Runner(self._instance, self._instance.module(), self._record, self.say)
        self._look_around = runner.look_around
        return runner.run()

    def _conf(self) -> str:
        status = self._record.status
        while status.control != ORDER_EXIT:
            problems = self._instance.check().findings.problems
            verdict = "; ".join(map(str, problems)) or "no problems"
            if verdict != self._record.message:
                self.say(verdict)
            status.loopcnt += 1
            status.heartbeat = time.monotonic_ns()
            status.looping_since, status.loopstat = status.looping_since or status.heartbeat, ACTIVE
            time.sleep(_CONF_SECONDS)
        return "stopped on request"

    def _on_signal(self, *_: object) -> None:
        """A loop stops between frames. Only set-up, or a second signal, is cut short."""
        self._signals += 1
        self._record.status.control = ORDER_EXIT
        if self._record.status.loopstat == INIT or self._signals > 1:
            raise _Interrupted

    @contextmanager
    def _attended(self, log: int) -> Iterator[None]:
        """Python handles no signal while the loop runs, so a second thread hears of them."""
        heard, told = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        old_handlers = {number: signal.signal(number, self._on_signal) for number in _STOP_SIGNALS}
        old_wakeup = signal.set_wakeup_fd(told, warn_on_full_buffer=False)
        attendant = threading.Thread(target=self._attend, args=(heard, log), daemon=True)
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

    def _attend(self, heard: int, log: int) -> None:
        status = self._record.status
        while True:
            if select.select([heard], [], [], _ROUND_SECONDS)[0]:
                if not (numbers := os.read(heard, 64)):
                    return
                if any(number in _STOP_SIGNALS for number in numbers):
                    status.control = ORDER_EXIT
            with suppress(OSError, FpsError):
                self._log.trim(log)
            try:
                # With its block or record gone, nobody could see or stop this process.
                listed = self._instance.path.exists()
                if not (listed and is_file_at(self._info.path, self._record.inode)):
                    raise FpsError(f"the files of {self._instance.name} were removed")
                self._look_around()
            except Exception as error:
                self._trouble, status.control = self._trouble or error, ORDER_EXIT


def main(name: str, role: Role, echo: bool) -> int:
    """The body of a process that `runstart` or `confstart` made."""
    os.closerange(3, 2**20)  # a pipe that our starter inherited would otherwise never close
    try:
        process = Process(Instance(name), role)
    except AlreadyRunning:
        return 0
    except (FpsError, OSError) as error:
        print(stamped(role, explain(error)), file=sys.stderr)
        return 1
    try:
        process.serve(echo=echo)
    except FpsError:
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], cast(Role, sys.argv[2]), echo=sys.argv[3:] == ["echo"]))
