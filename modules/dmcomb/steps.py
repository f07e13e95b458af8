"""The `dmcomb` module's RUN."""

from typing import Any

import numpy as np

from fpsframe import Run, Step, compiled

from ..counting import tell_when_it_grows
from ..finite import Floats, all_finite, keep_if_finite
from .keys import CHANNELS


@compiled
def _add(channel: Floats, total: Floats) -> None:
    for k in range(channel.size):
        total[k] += channel[k]


@compiled
def _remember(p: Any, channels: tuple[Floats, ...], last_finite: Floats) -> None:
    for index in range(len(channels)):
        keep_if_finite(channels[index], last_finite[index])


@compiled
def _combine(p: Any, channels: tuple[Floats, ...], last_finite: Floats, out: Floats) -> None:
    """A channel that is not finite counts as it last was, so that the others still work."""
    out.fill(0)
    for channel in channels:
        _add(channel, out)
    if not all_finite(out):
        p.status_nonfinite += 1
        _remember(p, channels, last_finite)
        out.fill(0)
        for channel in last_finite:
            _add(channel, out)
    stroke, offset, clipped = np.float32(p.stroke), np.float32(p.offset), np.int32(0)
    for k in range(out.size):
        clipped = np.int32(clipped + (abs(out[k]) > stroke))
        out[k] = min(max(out[k], -stroke), stroke) + offset
    p.status_clipped = clipped


def set_up(run: Run) -> Step:
    # Always as many, so that the step is compiled once.
    channels = tuple(
        run.input(key, np.float32).ravel() if run[key] else np.zeros(0, np.float32)
        for key in CHANNELS
    )
    shape = run.source("sname_flat" if run["sname_flat"] else "sname_in").shape
    out = run.output("sname_out", shape).ravel()
    run.wake_on_any_change()
    tell_when_it_grows(run, "status.nonfinite", "sums used a channel's last finite frame")
    last_finite = np.zeros((len(channels), out.size), np.float32)
    return Step(_combine, channels, last_finite, out).then(_remember, channels, last_finite)
