"""Waiting for an FPS to come to a state, a count or a value, so that no script needs to sleep."""

from collections.abc import Mapping
from typing import NamedTuple, get_args

from ..errors import BadInput, FpsError, Timeout, did_you_mean
from ..parameters.values import as_text, coerce, unknown_key
from ..plugins.instance import Instance
from ..processinfo.view import LIVE_STATES, ProcessState
from ..waits import wait_until


class Goal(NamedTuple):
    state: str | None
    frames: int | None  # from now on
    loopcnt: int | None
    values: Mapping[str, object]


def wait_for(instance: Instance, goal: Goal, seconds: float | None) -> None:
    """Until all of the goal holds. If RUN ends first, so that it never will, that is an error."""
    state, frames, loopcnt, values = goal
    info, params = instance.run_info, instance.block.schema.params
    if state and state not in (states := get_args(ProcessState)):
        raise BadInput(f"no state {state!r}{did_you_mean(state, states)}")
    if unknown := [key for key in values if key not in params]:
        raise unknown_key(unknown[0], params)
    wanted = {key: coerce(params[key], value) for key, value in values.items()}
    # One that is only stopped may be about to start; one that has died will bring no frames.
    record, has_died = info.record, info.state in ("failed", "crashed")
    was_live = info.is_live or (has_died and bool(frames or loopcnt))
    first, carried = info.loopcnt, 0
    unmet: list[str] = []

    def is_met() -> bool:
        nonlocal record, first, carried, was_live
        now = info.state
        if info.record is not record:  # a new start counts from 0
            record, first, carried = info.record, 0, carried + record.status.loopcnt - first
        block, count = instance.block, record.status.loopcnt
        present, done = block.state.values | block.run_outputs(), carried + count - first
        shortfalls = {
            f"it is {now}": state and now != state,
            f"it has done {done} of {frames} frames": frames and done < frames,
            f"its loopcnt is {count}": loopcnt and count < loopcnt,
            **{f"{k} is {as_text(present[k])}": present[k] != v for k, v in wanted.items()},
        }
        unmet[:] = [text for text, falls_short in shortfalls.items() if falls_short]
        needs_run = state or frames or loopcnt or any(params[k].set_by == "run" for k in wanted)
        if unmet and was_live and needs_run and now not in LIVE_STATES and not record.keeper():
            raise FpsError(f"{info.name} {now} first", [*unmet, *filter(None, [info.message])])
        was_live = was_live or now in LIVE_STATES
        return not unmet

    if not wait_until(is_met, seconds):
        raise Timeout(f"gave up on {info.name} after {seconds:g} s", unmet)
