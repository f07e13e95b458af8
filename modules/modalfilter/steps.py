"""The `modalfilter` module's RUN."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fpsframe import Run, Step, compiled

from ..counting import tell_when_it_grows
from ..images import same_size_misfit
from .keys import PER_MODE

Vector = NDArray[np.float64]
_LARGEST_COMMAND = 1e38  # within float32
_FRAMES_IN_ERROR = 100
_IDLE_ROUNDS = 5  # of the watchers: half a second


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


def _enforce_limit_when_idle(run: Run, factors: _Factors, state: Vector, out: Any) -> None:
    """A limit that is lowered must take hold even if no frame comes, or the loop is open."""
    rounds_beyond = 0

    def limits() -> Any:
        return np.fmax(run.current("looplimit") * np.nan_to_num(factors.limit, nan=1e38), 0)

    def clip() -> bool:
        out[:] = state[:] = np.clip(state, -limits(), limits())
        return True

    def watch_limit() -> None:
        nonlocal rounds_beyond
        rounds_beyond = rounds_beyond + 1 if np.any(np.abs(state) > limits()) else 0
        if rounds_beyond >= _IDLE_ROUNDS:
            run.between_frames(clip)

    run.watch(watch_limit)


def set_up(run: Run) -> Step:
    measured = run.input("sname_in", np.float64)
    # The mirror still has the last commands, so they are where the integration goes on from.
    old = run.left_in("sname_out")
    if old is None or same_size_misfit(old.shape, measured.shape) or old.dtype != np.float32:
        old = np.zeros(measured.shape)
    out = run.output("sname_out", old.shape).ravel()
    state = np.nan_to_num(old.ravel().astype(float), nan=0, posinf=0, neginf=0)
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
    _enforce_limit_when_idle(run, factors, state, out)
    tell_when_it_grows(run, "status.nonfinite", "frames dropped: they or a factor were not finite")
    step = Step(_integrate, factors, state, measured.ravel(), out)
    return step.then(_track_error, factors, measured.ravel())
