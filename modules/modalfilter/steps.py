"""The `modalfilter` module's RUN."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fpsframe import Run, Step, compiled

from ..counting import tell_when_it_grows
from ..images import same_size_misfit
from .module import PER_MODE

Vector = NDArray[np.float64]
_LARGEST_COMMAND = 1e38  # within float32
_FRAMES_IN_ERROR = 100


class _Factors(NamedTuple):
    gain: Vector
    mult: Vector
    limit: Vector
    zeropoint: Vector


@compiled
def _unclipped(p: Any, factors: _Factors, state: Vector, measured: Vector, k: int) -> float:
    kept = p.loopmult * factors.mult[k] * state[k]
    return float(kept + p.loopgain * factors.gain[k] * (factors.zeropoint[k] - measured[k]))


@compiled
def _integrate(
    p: Any, factors: _Factors, state: Vector, measured: Vector, out: NDArray[Any]
) -> bool:
    """A frame is used for all modes or for none, so nothing that is not finite gets in."""
    spoilt = 0
    for k in range(state.size):
        spoilt += not math.isfinite(_unclipped(p, factors, state, measured, k) + factors.limit[k])
    p.status_nonfinite += spoilt > 0
    if spoilt:
        return False
    if not p.loopON:
        _track_error(p, factors, measured)
        return False
    clipped = 0
    for k in range(state.size):
        wanted = _unclipped(p, factors, state, measured, k)
        limit = min(max(p.looplimit * factors.limit[k], 0), _LARGEST_COMMAND)
        out[k] = state[k] = min(max(wanted, -limit), limit)
        clipped += abs(wanted) > limit
    p.status_clipped = clipped
    return True


@compiled
def _track_error(p: Any, factors: _Factors, measured: Vector) -> None:
    total = 0.0
    for k in range(measured.size):
        total += min(abs(factors.zeropoint[k] - measured[k]), _LARGEST_COMMAND) ** 2
    variance = p.status_error**2
    p.status_error = math.sqrt(variance + (total / measured.size - variance) / _FRAMES_IN_ERROR)


def set_up(run: Run) -> Step:
    measured = run.input("sname_in", np.float64)
    # An output that is there, such as a mirror's channel, keeps its shape if the count fits.
    old = run.stream("sname_out")
    shape = old.shape if old and not same_size_misfit(old.shape, measured.shape) else measured.shape
    out, state = run.output("sname_out", shape).ravel(), np.zeros(measured.size)
    factors = _Factors(
        *(
            run.input(key, np.float64).ravel() if run[key] else np.full(state.size, float(absent))
            for key, absent in PER_MODE.items()
        )
    )

    def zero() -> bool:
        state[:] = out[:] = 0
        return True

    was_closed = None

    def say_whether_closed() -> None:
        nonlocal was_closed
        if (is_closed := run.current("loopON")) != was_closed:
            run.say("the loop is closed" if is_closed else "the loop is open: loopON closes it")
        was_closed = is_closed

    run.on("loopZERO", zero)
    say_whether_closed()
    run.watch(say_whether_closed)
    tell_when_it_grows(run, "status.nonfinite", "frames dropped: they or a factor were not finite")
    step = Step(_integrate, factors, state, measured.ravel(), out)
    return step.then(_track_error, factors, measured.ravel())
