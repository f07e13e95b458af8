"""The `dmcomb` module's RUN."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fpsframe import Run, Step, compiled

from ..counting import tell_when_it_grows
from ..finite import keep_if_finite
from .module import CHANNELS

Floats = NDArray[np.float32]


@compiled
def _combine(
    p: Any, channels: tuple[Floats, ...], usable: Floats, total: NDArray[Any], out: Floats
) -> None:
    """A channel that is not finite counts as it last was, so that the others still work."""
    total[:] = 0
    spoilt = False
    for index in range(len(channels)):
        if channels[index].size:
            spoilt |= not keep_if_finite(channels[index], usable[index])
            for k in range(out.size):
                total[k] += usable[index, k]
    clipped = 0
    for k in range(out.size):
        out[k] = min(max(total[k], -p.stroke), p.stroke) + p.offset
        clipped += abs(total[k]) > p.stroke
    p.status_clipped = clipped
    p.status_nonfinite += spoilt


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
    usable = np.zeros((len(channels), out.size), np.float32)
    return Step(_combine, channels, usable, np.zeros(out.size), out)
