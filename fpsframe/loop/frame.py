"""One frame through one stage: inputs, step, outputs, timing."""

from ..formats import WORD
from ..native.bound import FALSE, RAISED, TRUE, invoke
from ..native.compiler import compiled
from ..native.libc import MICROSECOND, MILLISECOND, SECOND, monotonic, tai
from ..native.memory import copy_bytes, copy_frame, fence, load, store, swap_if
from ..processinfo.record import ORDER_PAUSE, ORDER_RUN, RING_LENGTH, UNKNOWN
from ..processinfo.settings import DELAY, IMMEDIATE, LIMIT_PAUSES
from ..streams.backlog import take_next
from ..streams.loans import lend_or_take, loan_at
from ..streams.port import header_at, port_at, stamp_at
from ..streams.reading import TORN, take
from ..streams.waiting import note_arrival
from ..streams.writing import announce, raise_flag
from .stage import (
    Feed,
    Stage,
    feed_at,
    integer_at,
    settings_at,
    sink_at,
    stage_at,
    status_at,
    timing_at,
)

DONE, NO_FRAME, NEEDS_PYTHON, STEP_RAISED = range(4)
_PATIENCE = 20 * MILLISECOND
_PATIENCE_WITH_AN_OLD_COPY = 100 * MICROSECOND


@compiled
def refresh_parameters(stage: Stage) -> bool:
    """Bring the step's record up to date with the block, and say whether it had changed."""
    before = stage.generation
    while True:
        generation = load(integer_at(stage.copies), "value")
        if generation == stage.generation:
            return bool(generation != before)
        copy = stage.copies + WORD + generation % 2 * stage.copy_stride
        copy_bytes(stage.record, copy + WORD, stage.number_bytes)
        fence()
        stage.generation = generation


@compiled
def _fetch(feed: Feed, patience: int, is_trigger: bool) -> int:
    if feed.in_order:
        advance = take_next(feed.port, feed.target, patience)
    elif feed.loan:
        advance = lend_or_take(feed.port, feed.target, patience, loan_at(feed.loan), is_trigger)
    else:
        advance = take(feed.port, feed.target, patience)
    if advance != TORN:
        port, stamp = port_at(feed.port), stamp_at(feed.stamp)
        stamp.cnt0, stamp.atime, stamp.writetime = port.seen, port.atime, port.writetime
        stamp.refills, stamp.port = stamp.refills + 1, feed.port
        if feed.convert:
            invoke(feed.convert)
    return advance


@compiled
def _refresh_inputs(stage: Stage, first: int) -> bool:
    """False if an input's array is not whole."""
    for index in range(first, stage.feed_count):
        feed = feed_at(stage.feeds, index)
        port = port_at(feed.port)
        if feed.every_step or load(header_at(port.header), "cnt0") != port.seen:
            if feed.convert:
                _fetch(feed, _PATIENCE_WITH_AN_OLD_COPY, False)
            elif _fetch(feed, _PATIENCE, False) == TORN:
                return False
    return True


@compiled
def _copy_outputs(stage: Stage) -> None:
    for index in range(stage.sink_count):
        sink = sink_at(stage.sinks, index)
        raise_flag(sink.port)
        copy_frame(port_at(sink.port).pixels, sink.source, port_at(sink.port).frame_bytes)


@compiled
def _announce_outputs(stage: Stage, cause: int, mode: int, started: int) -> int:
    """Gives the time at which the first was published."""
    atime = port_at(cause).atime if cause else 0
    for index in range(stage.sink_count):
        announce(sink_at(stage.sinks, index).port, atime, cause, mode, started)
    return int(port_at(sink_at(stage.sinks).port).writetime) if stage.sink_count else tai()


@compiled
def publish_outputs(address: int) -> None:
    """Outside of any step."""
    _copy_outputs(stage_at(address))
    _announce_outputs(stage_at(address), 0, IMMEDIATE, 0)


@compiled
def _finish_step(calls: int) -> bool:
    index = 1
    while integer_at(calls, index).value:
        if invoke(integer_at(calls, index).value) == RAISED:
            return False
        index += 1
    return True


@compiled
def _account(stage: Stage, started: int, latency: int) -> None:
    status, settings = status_at(stage.status), settings_at(stage.record)
    entry = timing_at(stage.ring, status.timed % RING_LENGTH)
    entry.execution = monotonic() - started
    entry.interval = UNKNOWN if stage.after_break else started - status.last_step
    entry.latency = latency
    status.last_step, stage.after_break = started, False
    store(status, "timed", status.timed + 1)

    slow = 0 < settings.procinfo_execlimit * SECOND < entry.execution
    late = 0 < settings.procinfo_iterlimit * SECOND < entry.interval
    status.exec_overruns += slow
    status.iter_overruns += late
    if (slow or late) and settings.procinfo_limitaction == LIMIT_PAUSES:
        swap_if(status, "control", ORDER_RUN, ORDER_PAUSE)


@compiled
def do_frame(stage: Stage, mode: int, computing: bool, started: int) -> int:
    status = status_at(stage.status)
    started_tai = tai()
    cause = advance = sent = 0
    if mode not in (IMMEDIATE, DELAY):
        cause = feed_at(stage.feeds).port
        sent_before = port_at(cause).writetime
        advance = _fetch(feed_at(stage.feeds), _PATIENCE, True)
        if advance == TORN:
            return NO_FRAME
        # Some writers keep no time, or leave the last one.
        sent = port_at(cause).writetime if port_at(cause).writetime != sent_before else 0
    if not _refresh_inputs(stage, 1 if cause else 0):
        status.missed += advance
        return NO_FRAME
    # Only now: whoever changed a value before sending this frame expects it to apply.
    if refresh_parameters(stage) and stage.returns_on_change:
        if cause:
            port_at(cause).seen -= advance
        return NEEDS_PYTHON

    calls, stage.stepped_generation = load(stage, "calls"), stage.generation
    outcome = invoke(integer_at(calls).value) if computing else FALSE
    if outcome == RAISED:
        return STEP_RAISED
    if cause and feed_at(stage.feeds).loan and loan_at(feed_at(stage.feeds).loan).torn:
        status.missed += advance
        return NO_FRAME
    if outcome == TRUE:
        _copy_outputs(stage)
    # Counted while the flags are up, so that the counts and the outputs agree for any reader.
    status.missed += max(advance - 1, 0)
    status.ignored += not computing
    status.withheld += computing and outcome == FALSE
    store(status, "loopcnt", status.loopcnt + 1)
    latency = UNKNOWN
    if outcome == TRUE:
        published = _announce_outputs(stage, cause, mode, started_tai)
        if 0 < sent <= published:
            latency = published - sent
        if not _finish_step(calls):
            return STEP_RAISED
    if cause:
        note_arrival(cause, started)
    _account(stage, started, latency)
    return DONE
