"""The loop itself. It returns to Python only to stop, or for something that needs new set-up."""

from ..native.bound import RAISED, TRUE, invoke
from ..native.compiler import compiled
from ..native.libc import MILLISECOND, SECOND, monotonic, sleep_until
from ..native.memory import load, relax, store, swap_if
from ..processinfo.record import (
    ACTIVE,
    ORDER_EXIT,
    ORDER_PAUSE,
    ORDER_SKIP,
    ORDER_STEP,
    PAUSED,
    SKIPPING,
)
from ..processinfo.settings import DELAY, IMMEDIATE, ON_CNT0, ON_SEMAPHORE, WAIT_AUTO, WAIT_SPIN
from ..streams.port import header_at, port_at
from ..streams.reading import hold_semaphore
from ..streams.waiting import (
    SLEEP,
    SPIN,
    SPIN_WHEN_DUE,
    WAKE_UP_MARGIN,
    await_frame,
    has_new_frame,
    poll_period,
)
from .frame import DONE, NEEDS_PYTHON, NO_FRAME, do_frame, refresh_parameters
from .stage import (
    Stage,
    feed_at,
    integer_at,
    progress_at,
    real_at,
    settings_at,
    stage_at,
    status_at,
)

TOLD_TO_EXIT, COUNT_REACHED, JOB_DONE = -1, -2, -3
_SLICE = 20 * MILLISECOND  # no wait is longer, so orders are obeyed however silent the input
_PAUSED_NAP = 5 * MILLISECOND
_CATCHING_UP_AT_EXIT = SECOND


@compiled
def _manner(stage: Stage) -> int:
    wish = settings_at(stage.record).procinfo_wait
    if wish == WAIT_AUTO and load(stage, "may_spin"):
        return SPIN_WHEN_DUE
    return SPIN if wish == WAIT_SPIN else SLEEP


@compiled
def _await_moment(moment: int, manner: int, now: int, deadline: int) -> bool:
    wake = moment if manner == SLEEP else moment - WAKE_UP_MARGIN
    if now < wake:
        if deadline > now:
            sleep_until(min(wake, deadline))
        return False
    while monotonic() < moment:
        relax()
    return True


@compiled
def _earliest_start(stage: Stage) -> int:
    if not stage.pace:
        return 0
    amount = real_at(stage.pace).value if stage.pace_is_real else integer_at(stage.pace).value
    return int(status_at(stage.status).last_step + int(min(amount * stage.pace_nanoseconds, 1e18)))


@compiled
def _has_anything_else_changed(stage: Stage) -> bool:
    for index in range(1, stage.feed_count):
        if has_new_frame(port_at(feed_at(stage.feeds, index).port), ON_CNT0):
            return True
    return bool(stage.generation != stage.stepped_generation)


@compiled
def _time_silence(stage: Stage, arrived: bool, now: int) -> bool:
    timeout = int(settings_at(stage.record).procinfo_triggertimeout * SECOND)
    if arrived:
        stage.silent_since = 0
    elif not stage.silent_since:
        stage.silent_since = now
    elif timeout:
        expired = (now - stage.silent_since) // timeout
        status_at(stage.status).timeouts += expired
        stage.silent_since += expired * timeout
    return arrived


@compiled
def _await_trigger(stage: Stage, mode: int, now: int, deadline: int) -> bool:
    status, settings, manner = status_at(stage.status), settings_at(stage.record), _manner(stage)
    status.triggermode, status.manner = mode, manner
    earliest = _earliest_start(stage)
    if now < earliest and not _await_moment(earliest, manner, now, deadline):
        return False
    if stage.own_trigger:
        outcome = invoke(stage.own_trigger)
        if outcome == RAISED:
            store(stage, "interrupt", 1)
        return _time_silence(stage, outcome == TRUE, now)
    if mode == IMMEDIATE:
        return True
    if mode == DELAY:
        seconds = 1 / real_at(stage.rate).value if stage.rate else settings.procinfo_triggerdelay
        period = int(min(seconds, 1e9) * SECOND)
        # Steps keep to a grid, but a late one starts a new grid rather than a burst.
        due = max(stage.due + period, now - period // 2) if stage.due else now
        if not _await_moment(due, manner, now, deadline):
            return False
        stage.due = due
        return True
    port = feed_at(stage.feeds).port
    stirred = stage.wakes_on_any_change and _has_anything_else_changed(stage)
    if stage.wakes_on_any_change:  # only one semaphore can be waited on
        deadline = now if stirred else min(deadline, now + poll_period(now - stage.stirred))
    arrived = await_frame(port, mode, manner, deadline)
    if stirred and not arrived:
        stage.mode, stage.stirred, arrived = IMMEDIATE, now, True
    status.semaphore = port_at(port).semaphore
    return _time_silence(stage, arrived, now)


@compiled
def _forget_backlog(stage: Stage, keep: int) -> int:
    """Frames that came before the start or in a pause were not missed, nor were they late."""
    stage.after_break, stage.silent_since, backlog = True, 0, 0
    if stage.feed_count:
        port = port_at(feed_at(stage.feeds).port)
        header = header_at(port.header)
        backlog = max(load(header, "cnt0") - port.seen - keep, 0)
        port.seen += backlog
        port.posts_due += backlog
        port.writetime = header.writetime_s * SECOND + header.writetime_ns
    return backlog


@compiled
def _trigger_mode(stage: Stage) -> int:
    mode: int = settings_at(stage.record).procinfo_triggermode
    if stage.follows:
        return ON_CNT0  # its input was written a moment ago, by this thread
    # If RUN asked for no input, there is none to wait for.
    return mode if stage.feed_count or mode == IMMEDIATE else DELAY


@compiled
def _owes_frames(stage: Stage, now: int) -> bool:
    """A loop that does every frame does those that came before it was told to exit."""
    if not stage.feed_count or not feed_at(stage.feeds).in_order:
        return False
    port = port_at(feed_at(stage.feeds).port)
    if not stage.told_at:
        stage.told_at, stage.last_owed = now, load(header_at(port.header), "cnt0")
    owed, status = max(stage.last_owed - port.seen, 0), status_at(stage.status)
    if stage.paused or status.loopstat == SKIPPING:
        status.ignored += owed
    elif now > stage.told_at + _CATCHING_UP_AT_EXIT:
        status.missed += owed
    else:
        return bool(owed)
    return False


@compiled
def _begin(stage: Stage) -> None:
    status = status_at(stage.status)
    status.looping_since = status.heartbeat = monotonic()
    _forget_backlog(stage, 0)
    if _trigger_mode(stage) == ON_SEMAPHORE:
        hold_semaphore(feed_at(stage.feeds).port)
        status.semaphore = port_at(feed_at(stage.feeds).port).semaphore


@compiled
def _turn(stage: Stage, patience: int) -> int:
    """Obey the control word, then either wait for the trigger or do the frame that it brought."""
    status = status_at(stage.status)
    now = status.heartbeat = monotonic()
    triggered, stage.triggered = stage.triggered, False
    store(stage, "passes", stage.passes + 1)
    if load(stage, "interrupt") or (refresh_parameters(stage) and stage.returns_on_change):
        return NEEDS_PYTHON
    order = load(status, "control")
    if stage.job and progress_at(stage.job).done >= progress_at(stage.job).total:
        return JOB_DONE
    if order == ORDER_EXIT and not _owes_frames(stage, now):
        return TOLD_TO_EXIT
    if 0 <= settings_at(stage.record).procinfo_loopcntMax <= status.loopcnt:
        return COUNT_REACHED
    if stage.paused:
        status.ignored += _forget_backlog(stage, 1)
    stage.paused = order == ORDER_PAUSE
    if stage.paused or order == ORDER_STEP:
        store(status, "loopstat", PAUSED)
    else:
        store(status, "loopstat", SKIPPING if order == ORDER_SKIP else ACTIVE)

    if stage.paused:
        if patience:
            sleep_until(now + _PAUSED_NAP)
    elif not triggered:
        stage.mode = _trigger_mode(stage)
        stage.triggered = _await_trigger(stage, stage.mode, now, now + patience)
    else:
        outcome = do_frame(stage, stage.mode, order != ORDER_SKIP, now)
        if outcome == DONE and order == ORDER_STEP:
            swap_if(status, "control", ORDER_STEP, ORDER_PAUSE)
        return DONE if outcome == NO_FRAME else outcome
    return DONE


@compiled
def run_loop(stages: int, count: int) -> tuple[int, int]:
    """Runs a chain of stages, of which only the first waits. A lone module is a chain of one.

    Gives a reason to end, NEEDS_PYTHON or STEP_RAISED, and the stage that it is for.
    """
    for index in range(count):
        if not status_at(stage_at(stages, index).status).looping_since:
            _begin(stage_at(stages, index))
    # A frame may be half-way down the chain, and must leave it before the next one enters.
    first = 1 if count > 1 else 0
    while True:
        for index in range(first, count):
            stage = stage_at(stages, index)
            outcome = _turn(stage, 0 if index else _SLICE)
            if stage.triggered:  # a second turn, since orders may have come during the wait
                outcome = _turn(stage, 0)
            if outcome != DONE:
                return outcome, index
        first = 0
