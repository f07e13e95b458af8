"""The `respmat` module's RUN. All is counted in frames seen, so one that is missed does no harm."""

import math
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fpsframe import (
    BadInput,
    FpsError,
    Run,
    Step,
    Stream,
    compiled,
    remove_streams,
    stream_details,
    stream_info,
)

from ..counting import tell_when_it_grows
from .delay import longest_lag, probe_lengths, probe_signs
from .keys import MEASURE
from .pokes import Floats, Pokes

_UNPOKED = "_unpoked"


class _Probe(NamedTuple):
    pattern: Floats
    signs: Floats
    frames: Floats
    taken: NDArray[np.int64]
    wanted: NDArray[np.int64]


class _Holds(NamedTuple):
    """Each pattern is held twice, with both signs."""

    patterns: Floats
    answers: Floats
    sums: NDArray[np.float64]  # of the frames: pushed, pulled, and both for the pattern before
    state: NDArray[np.void]


_STATE = np.dtype(
    [
        ("age", np.int64),  # frames since the poke was sent; -1 before the first
        ("power", float),  # of the last frame
        ("is_noisy", bool),
        ("unsteadiness", float),  # how far push and pull together differ from pattern to pattern
    ]
)


@compiled
def _send(pattern: Floats, sign: float, rest: NDArray[Any], mirror: NDArray[Any]) -> None:
    for k in range(mirror.size):
        mirror[k] = rest[k] + sign * pattern[k]


@compiled
def _next_probe_sign(probe: _Probe, frame: Floats) -> float:
    taken = probe.taken[0]
    if taken == probe.wanted[0]:
        return float(probe.signs[taken - 1])
    for k in range(frame.size):
        probe.frames[taken, k] = frame[k]
    probe.taken[0] += 1
    return float(probe.signs[taken])


@compiled
def _sign(hold: int) -> float:
    """Push, pull, pull, push: a drift then does not add up over the patterns."""
    return 1.0 if hold % 4 in (0, 3) else -1.0


@compiled
def _close_pair(p: Any, holds: _Holds, pair: int) -> None:
    sums, answer = holds.sums, holds.answers[pair % len(holds.answers)]
    for k in range(answer.size):
        answer[k] += (sums[0, k] - sums[1, k]) / (2 * p.frames * p.cycles)
        middle = (sums[0, k] + sums[1, k]) / (2 * p.frames)
        holds.state[0].unsteadiness += (middle - sums[2, k]) ** 2 if pair else 0
        sums[0, k], sums[1, k], sums[2, k] = 0, 0, middle


@compiled
def _take_in(p: Any, holds: _Holds, progress: Any, frame: Floats, power: float) -> None:
    state, hold = holds.state[0], progress.done
    state.age += 1
    state.is_noisy |= state.age > p.status_delay + 1 and power != state.power
    state.power = power
    if state.age > p.status_delay:
        sums = holds.sums[0 if _sign(hold) > 0 else 1]
        for k in range(frame.size):
            sums[k] += frame[k]
    if state.age == p.status_delay + p.frames:
        if hold % 2:
            _close_pair(p, holds, hold // 2)
        state.age, progress.done = 0, hold + 1


@compiled
def _poke(
    p: Any, probe: _Probe, holds: _Holds, progress: Any, frame: Floats, rest: Any, mirror: Any
) -> None:
    power = 0.0
    for value in frame:
        power += float(value) ** 2
    # A sensor with any noise gives exact zeros only to say that it has no light.
    if not math.isfinite(power) or (power == 0 and holds.state[0].is_noisy):
        p.status_unusable += 1
    elif p.status_delay == MEASURE:
        _send(probe.pattern, _next_probe_sign(probe, frame), rest, mirror)
    else:
        _take_in(p, holds, progress, frame, power)
        sign = _sign(progress.done) if progress.done < progress.total else 0.0
        _send(holds.patterns[progress.done // 2 % len(holds.patterns)], sign, rest, mirror)


def _modes(run: Run, actuators: int) -> Floats:
    """They are read once: a matrix of half old and half new modes would be of no use."""
    modes = run.read("sname_modes") if run["sname_modes"] else np.eye(actuators, dtype=np.float32)
    weights = np.float32(run.read("sname_mask").ravel() != 0) if run["sname_mask"] else 1
    return np.asarray(modes.reshape(len(modes), -1) * weights, np.float32)


def _probe(run: Run, patterns: Floats, pixels: int) -> _Probe:
    """All the patterns in one, since any one of them may be invisible, as piston is."""
    mixture = np.random.default_rng(0).standard_normal(len(patterns), np.float32) @ patterns
    mixture *= run["ampl"] / np.abs(mixture).max()
    lengths = probe_lengths(run["maxdelay"]) if run["delay"] == MEASURE else [0]
    frames, signs = np.zeros((lengths[-1], pixels), np.float32), probe_signs(lengths[-1])
    return _Probe(mixture, signs, frames, np.zeros(1, np.int64), np.array(lengths[:1]))


def _settle_delay(run: Run, probe: _Probe) -> None:
    taken, longest = probe.taken[0], run["maxdelay"]
    if run.current("status.delay") != MEASURE or taken < probe.wanted[0]:
        return
    if lag := longest_lag(probe.signs[:taken], probe.frames[:taken], longest):
        run.say(f"a poke shows in full after {lag} frames")
        run.report("status.delay", lag)  # one more than is needed, for a stage that is late
    elif longer := [length for length in probe_lengths(longest) if length > taken]:
        probe.wanted[0] = longer[0]
    else:
        raise BadInput(
            f"the sensor shows no clear answer to the mirror within {longest} frames: check that "
            "sname_dm reaches the mirror and that there is light, raise ampl or maxdelay, "
            "or set delay"
        )


def _judge(run: Run, holds: _Holds) -> str:
    """Push and pull cancel in their sum, so what is left of it shows their difference's noise."""
    signal, pairs = np.mean(np.sum(holds.answers**2, 1, float)), len(holds.answers) * run["cycles"]
    noise = holds.state["unsteadiness"][0] / (2 * max(pairs - 1, 1) * run["cycles"])
    if not signal:
        raise BadInput("the sensor's signal did not change with any poke")
    run.report("status.snr", snr := min(math.sqrt(signal / noise), 1e9) if noise else 1e9)
    if snr < run["minsnr"]:
        raise BadInput(
            f"the signal is only {snr:.2g} times the noise, and minsnr is {run['minsnr']:g}: check "
            "that sname_dm reaches the mirror and the loop is open, or raise ampl, frames or cycles"
        )
    return f"; the signal is {snr:.3g} times the noise" if noise else ""


def _shape_at_rest(run: Run) -> NDArray[Any]:
    """The mirror's shape; but if a measurement was the last to write it, the one before that."""
    mirror, before = run["sname_dm"], run["sname_dm"] + _UNPOKED
    with suppress(FpsError):
        kept, now = stream_info(before), run.source("sname_dm")
        is_as_left = stream_details(before).writer == stream_details(mirror).writer
        if is_as_left and (kept.shape, kept.dtype) == (now.shape, now.dtype):
            return Stream(before).read()
    return run.read("sname_dm")


def set_up(run: Run) -> Step:
    if run.kept:
        raise BadInput(f"{run['sname_in']!r} changed its shape during the measurement")
    signal, rest = run.input("sname_in", np.float32), _shape_at_rest(run)
    if not np.isfinite(rest).all():
        raise BadInput(f"{run['sname_dm']!r} holds NaN or infinite values")
    modes = _modes(run, rest.size)
    pokes = Pokes(modes, run["ampl"], run["method"] == "hadamard")
    mirror = run.output("sname_dm", rest.shape, rest.dtype)
    run.constant("sname_dm", _UNPOKED, rest)
    # A stream has at most three axes, so the signal's first ones may be joined.
    plane = (math.prod(signal.shape[:-1]), signal.shape[-1])[-min(signal.ndim, 2) :]
    responses = run.result("sname_out", (len(modes), *plane))
    probe = _probe(run, pokes.patterns, signal.size)
    answers = np.zeros((len(pokes.patterns), signal.size), np.float32)
    state = np.array([(-1, 0, False, 0)], _STATE)
    holds = _Holds(pokes.patterns, answers, np.zeros((3, signal.size)), state)

    def put_back() -> bool:
        mirror[...] = rest
        run.outputs[:] = (output for output in run.outputs if output.suffix != _UNPOKED)
        with suppress(FpsError):  # only a kill leaves the copy
            remove_streams(run["sname_dm"] + _UNPOKED)
        return True

    def finish() -> str:
        verdict, delay = _judge(run, holds), run.current("status.delay")
        pokes.decode(answers, responses.reshape(len(modes), -1))
        return f"{len(answers)} pokes, dropping {delay} frames after each{verdict}"

    mirror[...] = rest
    run.report("status.delay", run["delay"])
    if run["delay"] == MEASURE:
        run.say("measuring the delay")
    run.watch(lambda: _settle_delay(run, probe))
    tell_when_it_grows(run, "status.unusable", "frames left out: not finite, or with no light")
    run.at_end(put_back)
    progress = run.job(2 * len(answers) * run["cycles"], finish)
    return Step(_poke, probe, holds, progress, signal.ravel(), rest.ravel(), mirror.ravel())
