"""Starting, steering and stopping a process. Each call returns once its effect is real."""

import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from ..drafts import require_room
from ..errors import BadFile, FpsError, Refused, Timeout
from ..parameters.block import block_paths
from ..plugins.chains import chain_of
from ..plugins.instance import Instance
from ..processes import kernel_view
from ..processinfo import record as layout
from ..processinfo.record import Record
from ..processinfo.view import LIVE_STATES, ProcessInfo, Role, state_of
from ..waits import wait_until
from .log import Log

if TYPE_CHECKING:
    from subprocess import Popen

START_SECONDS = 300.0  # the first start compiles
_OBEY_SECONDS = 5.0
_CLOSING_SECONDS = 30.0
_STEP_SECONDS = 0.5  # on a silent input, the step is left pending after this
# How long each means of stopping is given: the control word, then the signals.
_ESCALATION = ((None, 2.0), (signal.SIGTERM, 1.0), (signal.SIGKILL, 10.0))

Spawn = Callable[[Instance, Role], int]
_children: "set[Popen[bytes]]" = set()


def command(instance: Instance, role: Role) -> list[str]:
    return [sys.executable, "-P", "-u", "-m", "fpsframe.launch", instance.name, role]


def spawn_detached(instance: Instance, role: Role) -> int:
    import subprocess  # which `fps set` need not load

    with open(Log(instance).open(), "wb") as log:
        child = subprocess.Popen(
            command(instance, role),
            env=os.environ | {"MILK_SHM_DIR": str(instance.path.parent)},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    _children.add(child)
    return child.pid


def _reap() -> None:
    """A process that we started stays a zombie until we collect it."""
    _children.difference_update([child for child in tuple(_children) if child.poll() is not None])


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


def _is_live(info: ProcessInfo) -> bool:
    try:
        record = info.record
    except BadFile:
        info.path.unlink()  # no process can be told from a damaged record
        return False
    if record.status.control == layout.ORDER_EXIT or state_of(record) not in LIVE_STATES:
        _stop(info, record)  # it holds its outputs to the very end, and may have a keeper
    return info.is_live


def _launch(instance: Instance, info: ProcessInfo, spawn: Spawn, seconds: float) -> None:
    problems = instance.check().findings.problems
    if problems and info.role == "run":
        raise Refused(f"cannot start {info.name}", map(str, problems))
    last = info.record
    child = spawn(instance, info.role)
    # If two start at once, one child claims the record and the other leaves.
    wait_until(lambda: info.record is not last or not kernel_view(child), seconds)
    if info.record is last and not info.is_live:
        _reap()
        require_room(info.path, layout.FILE_BYTES)  # then the log cannot tell either
        raise FpsError(f"cannot start {info.name}", Log(instance).read().splitlines()[-1:])


def start(instance: Instance, info: ProcessInfo, spawn: Spawn, seconds: float) -> None:
    """RUN starts with the whole of its chain."""
    refusal = f"cannot start {info.name}"
    instance.require()
    chain = chain_of(instance) if info.role == "run" else [instance]
    members = [member.run_info for member in chain] if info.role == "run" else [info]
    head = members[0]
    if not (was_live := _is_live(head)):
        _launch(chain[0], head, spawn, seconds)
    status = head.record.status
    done = 0
    while not wait_until(lambda: status.loopstat != layout.INIT or not head.is_live, seconds):
        if status.progress.done == done:  # a long job is given time for as long as it gets on
            if not was_live:
                stop(head)
            raise Timeout(f"{refusal}: it was not ready within {seconds:g} s")
        done = status.progress.done
    if not head.is_live:
        _await_exit(head.record, _OBEY_SECONDS)
        _raise_if_ended_badly(info if info.pid == head.pid else head, refusal)
        if not status.looping_since:
            raise FpsError(refusal, [head.message])
    if info.pid != head.pid:
        raise Refused(f"{refusal}: {head.name} was started without it, so restart {head.name}")
    wait_until(lambda: all(member.state != "starting" for member in members), _OBEY_SECONDS)


def stop(info: ProcessInfo) -> None:
    """Of a chain's member: the whole chain. A restart that is pending is called off."""
    _stop(info, info.record)


def _stop(info: ProcessInfo, record: Record) -> None:
    if keeper := record.keeper():
        record.status.called_off = True
        if keeper.state == "T":
            with suppress(ProcessLookupError, PermissionError):
                os.kill(record.status.keeper_pid, signal.SIGCONT)
    if state_of(record) in LIVE_STATES:
        _end(info, record)
    _await_exit(record, _OBEY_SECONDS)
    if not wait_until(lambda: not record.keeper() or info.record is not record, _OBEY_SECONDS):
        raise Timeout(f"process {record.status.keeper_pid}, which restarts {info.name}, lives on")
    if record.keeper() and info.record.status.keeper_pid == record.status.keeper_pid:
        stop(info)  # it was restarted that very moment
    _reap()


def _end(info: ProcessInfo, record: Record) -> None:
    status, state = record.status, state_of(record)
    status.control = layout.ORDER_EXIT
    # Set-up does not look at the control word.
    for number, seconds in _ESCALATION[1:] if state == "starting" else _ESCALATION:
        if number and record.process():
            _signal(info, record, number)
        if (view := record.process()) and view.state == "T":
            _signal(info, record, signal.SIGCONT)
        if _await_exit(record, seconds) or (number is None and _closes_in_time(record)):
            _mark_stopped(info, f"ended by {number.name}" if number else "died as it stopped")
            return
    raise Timeout(f"{info.name} (process {status.pid}) is still there after SIGKILL")


def _signal(info: ProcessInfo, record: Record, number: signal.Signals) -> None:
    pid = record.status.pid
    try:
        # Whoever may write in the folder could name any process, but ours has the record mapped.
        if os.fsencode(info.path.name) in Path(f"/proc/{pid}/maps").read_bytes():
            os.kill(pid, number)
    except (FileNotFoundError, ProcessLookupError):
        pass
    except PermissionError:
        if number != signal.SIGTERM:  # it may yet obey the control word
            raise Refused(
                f"{info.name} is {info.state} and does not obey: "
                f"only the owner of process {pid} can end it"
            ) from None


def _closes_in_time(record: Record) -> bool:
    """Such as a recorder, which still has frames to put on a slow disk."""
    return bool(record.status.closing) and _await_exit(record, _CLOSING_SECONDS)


def _mark_stopped(info: ProcessInfo, message: str) -> None:
    """A process that had to be killed has said nothing, in any record of its chain."""
    for block in block_paths() if info.state == "crashed" else ():
        member = ProcessInfo(block, info.role)
        with suppress(FpsError, OSError):
            if member.pid == info.pid and member.state == "crashed":
                member.record.message, member.record.status.loopstat = message, layout.STOPPED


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
    if not wait_until(lambda: not (info.is_live or info.record.keeper()), seconds):
        raise Timeout(f"{info.name} is still {info.state} after {seconds:g} s")
    _await_exit(info.record, _OBEY_SECONDS)
    _raise_if_ended_badly(info)
