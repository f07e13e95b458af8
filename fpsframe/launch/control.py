"""Starting, steering and stopping a process. Each call returns once its effect is real."""

import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress

from ..errors import BadFile, FpsError, Refused, Timeout
from ..plugins.instance import Instance
from ..processinfo import record as layout
from ..processinfo.record import Record, kernel_view
from ..processinfo.view import ProcessInfo, Role
from ..waits import wait_until
from .log import Log

START_SECONDS = 300.0  # the first start compiles
_OBEY_SECONDS = 5.0
_STEP_SECONDS = 0.5  # on a silent input, the step is left pending after this
# How long each means of stopping is given: the control word, then the signals.
_ESCALATION = ((None, 2.0), (signal.SIGTERM, 1.0), (signal.SIGKILL, 10.0))

Spawn = Callable[[Instance, Role], int]
_children: set[int] = set()


def command(instance: Instance, role: Role) -> list[str]:
    return [sys.executable, "-P", "-u", "-m", "fpsframe.launch.process", instance.name, role]


def spawn_detached(instance: Instance, role: Role) -> int:
    log = Log(instance).open()
    try:
        pid = os.posix_spawn(
            sys.executable,
            command(instance, role),
            os.environ | {"MILK_SHM_DIR": str(instance.path.parent)},
            file_actions=[
                (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
                (os.POSIX_SPAWN_DUP2, log, 1),
                (os.POSIX_SPAWN_DUP2, log, 2),
            ],
            setsid=True,
            setsigmask=(),
        )
    finally:
        os.close(log)
    _children.add(pid)
    return pid


def _reap() -> None:
    """A process that we started stays a zombie until we collect it."""
    for pid in tuple(_children):
        with suppress(ChildProcessError):
            if not os.waitpid(pid, os.WNOHANG)[0]:
                continue
        _children.discard(pid)


def _await_exit(record: Record, seconds: float) -> bool:
    # `fps.run()` returns to a process that lives on.
    gone = wait_until(lambda: not record.process() or record.status.released, seconds)
    _reap()
    return gone


def _raise_if_ended_badly(info: ProcessInfo, heading: str | None = None) -> None:
    state = info.state
    if state in ("failed", "crashed"):
        crash = f"process {info.pid} was killed or crashed (see `fps logs`)"
        raise FpsError(
            heading or f"{info.name} {state}", [crash if state == "crashed" else info.message]
        )


def start(instance: Instance, info: ProcessInfo, spawn: Spawn, seconds: float) -> None:
    refusal = f"cannot start {info.name}"
    instance.require()
    try:
        if info.record.status.control == layout.ORDER_EXIT:
            stop(info)  # it is on its way out
        live = info.is_live
    except BadFile:
        info.path.unlink()  # no process can be told from a damaged record
        live = False
    if not live:
        problems = instance.check().findings.problems
        if problems and info.role == "run":
            raise Refused(refusal, map(str, problems))
        last = info.record
        _await_exit(last, _OBEY_SECONDS)  # it holds its outputs to the very end
        child = spawn(instance, info.role)
        # If two start at once, one child claims the record and the other leaves.
        wait_until(lambda: info.record is not last or not kernel_view(child), seconds)
        if info.record is last and not info.is_live:
            _reap()
            raise FpsError(refusal, Log(instance).read().splitlines()[-1:])

    status = info.record.status
    if not wait_until(lambda: status.loopstat != layout.INIT or not info.is_live, seconds):
        if not live:
            stop(info)
        raise Timeout(f"{refusal}: it was not ready within {seconds:g} s")
    if not info.is_live:
        _await_exit(info.record, _OBEY_SECONDS)
        _raise_if_ended_badly(info, refusal)
        if not status.looping_since:
            raise FpsError(refusal, [info.message])


def stop(info: ProcessInfo) -> None:
    record, state = info.record, info.state
    status = record.status
    if not info.is_live:
        _await_exit(record, _OBEY_SECONDS)
        return
    status.control = layout.ORDER_EXIT
    # Set-up does not look at the control word.
    for number, seconds in _ESCALATION[1:] if state == "starting" else _ESCALATION:
        with suppress(ProcessLookupError):
            if number and record.process():
                os.kill(status.pid, number)
            if (view := record.process()) and view.state == "T":
                os.kill(status.pid, signal.SIGCONT)
        if _await_exit(record, seconds):
            if status.loopstat not in (layout.STOPPED, layout.FAILED):
                record.message = f"ended by {number.name}" if number else "died as it stopped"
                status.loopstat = layout.STOPPED
            return
    raise Timeout(f"{info.name} (process {status.pid}) is still there after SIGKILL")


def _give_order(info: ProcessInfo, order: int, obeyed_as: int) -> layout.Status:
    status = info.record.status
    if not info.is_live or status.control == layout.ORDER_EXIT:
        raise Refused(f"{info.name} is {'stopping' if info.is_live else info.state}")
    status.control = order

    def settled() -> bool:
        # The loop, or someone else, may have given another order since.
        return bool(status.loopstat == obeyed_as or status.control != order or not info.is_live)

    wait_until(lambda: info.state != "starting", START_SECONDS)
    if not wait_until(settled, _OBEY_SECONDS):
        raise Timeout(f"{info.name} is {info.state}; it will obey when its loop goes on")
    _raise_if_ended_badly(info)
    return status


def pause(info: ProcessInfo) -> None:
    _give_order(info, layout.ORDER_PAUSE, layout.PAUSED)


def resume(info: ProcessInfo) -> None:
    _give_order(info, layout.ORDER_RUN, layout.ACTIVE)


def skip(info: ProcessInfo) -> None:
    _give_order(info, layout.ORDER_SKIP, layout.SKIPPING)


def step(info: ProcessInfo) -> bool:
    status = _give_order(info, layout.ORDER_STEP, layout.PAUSED)

    def is_done() -> bool:
        return bool(status.control != layout.ORDER_STEP or not info.is_live)

    if not wait_until(is_done, _STEP_SECONDS):
        # A heartbeat means that the loop is waiting for a frame; none, that the step is under way.
        beat = status.heartbeat
        wait_until(lambda: is_done() or status.heartbeat != beat, _OBEY_SECONDS)
    _raise_if_ended_badly(info)
    return is_done()


def wait(info: ProcessInfo, seconds: float | None) -> None:
    if not wait_until(lambda: not info.is_live, seconds):
        raise Timeout(f"{info.name} is still {info.state} after {seconds:g} s")
    _await_exit(info.record, _OBEY_SECONDS)
    _raise_if_ended_badly(info)
