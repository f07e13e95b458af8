"""The `acquire` module's RUN."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fpsframe import Run, Step, compiled
from fpsframe.native import lanes
from fpsframe.native.lanes import LANES

from ..counting import tell_when_it_grows
from ..finite import all_finite
from .module import CALIBRATIONS

Floats = NDArray[np.float32]
_NOTHING, _DARK, _REFERENCE = range(3)
_PIXELS_IN_A_PARTIAL_SUM = 64 * LANES  # float32 keeps its precision over so few


class _Calibrations(NamedTuple):
    dark: Floats
    flat: Floats
    mask: Floats
    ref: Floats


class _Average(NamedTuple):
    sums: NDArray[np.float64]
    subject: NDArray[np.int64]
    frames: NDArray[np.int64]
    finished: NDArray[np.int64]  # how many times, for each subject


@compiled
def _total(values: Floats) -> float:
    total, whole = 0.0, values.size - values.size % LANES
    for start in range(0, whole, _PIXELS_IN_A_PARTIAL_SUM):
        sums = lanes.full(0)
        for at in range(start, min(start + _PIXELS_IN_A_PARTIAL_SUM, whole), LANES):
            sums += lanes.load(values, at)
        total += lanes.total(sums)
    for at in range(whole, values.size):
        total += values[at]
    return total


@compiled
def _add_to(p: Any, average: _Average, values: NDArray[Any], gain: float, target: Floats) -> None:
    sums = average.sums
    for k in range(sums.size):
        sums[k] += values[k] * gain
    average.frames[0] += 1
    if p.status_refframes_left == 1:
        for k in range(sums.size):
            target[k] = sums[k] / average.frames[0]
        average.finished[average.subject[0]] += 1
        average.subject[0] = _NOTHING
    p.status_refframes_left -= 1


@compiled
def _acquire(
    p: Any, known: _Calibrations, average: _Average, frame: NDArray[Any], out: Floats, flux: Floats
) -> bool:
    dark, flat, mask, ref = known
    zero = np.float32(0)
    for k in range(out.size):
        weighted = (np.float32(frame[k]) - dark[k]) * flat[k] * mask[k]
        out[k] = weighted if mask[k] != 0 else zero  # a masked pixel may be NaN
    total = _total(out)
    # A bad dark must not stop a new one from being taken.
    if average.subject[0] == _DARK and (math.isfinite(total) or np.isfinite(frame).all()):
        _add_to(p, average, frame, 1.0, dark)
    if not math.isfinite(total):
        p.status_nonfinite += 1
        return False
    flux[0] = p.status_flux = total
    if total <= p.minflux:
        p.status_faint += 1
        return False
    gain = np.float32(1 / (total + p.normfloor * out.size) if p.normalize else 1.0)
    if average.subject[0] == _REFERENCE:
        _add_to(p, average, out, float(gain), ref)
    for k in range(out.size):
        signal = out[k] * gain - ref[k]
        out[k] = signal if mask[k] != 0 else zero
    is_finite = all_finite(out)
    p.status_nonfinite += not is_finite
    return is_finite


def set_up(run: Run) -> Step:
    frame = run.input("sname_in")
    images = [
        run.input(key, np.float32) if run[key] else np.full(frame.shape, absent, np.float32)
        for key, absent in CALIBRATIONS.items()
    ]
    known = _Calibrations(*(image.ravel() for image in images))
    # The flux first, so that it is there when the signal wakes a reader of both.
    flux, out = run.output("sname_out", 1, suffix="_flux"), run.output("sname_out", frame.shape)
    average = _averaging(run, known, frame.shape)
    tell_when_it_grows(run, "status.faint", "frames dropped: no more light than minflux")
    tell_when_it_grows(run, "status.nonfinite", "frames dropped: not finite")
    return Step(_acquire, known, average, frame.ravel(), out.ravel(), flux)


def _averaging(run: Run, known: _Calibrations, shape: tuple[int, ...]) -> _Average:
    counters = (np.zeros(size, np.int64) for size in (1, 1, 3))
    average, saved = _Average(np.zeros(known.dark.size), *counters), np.zeros(3, np.int64)

    def begin(subject: int) -> None:
        average.sums[:], average.frames[0], average.subject[0] = 0, 0, subject
        run.report("status.refframes_left", run.current("refframes"))

    def save() -> None:
        for subject, word, image in ((_DARK, "dark", known.dark), (_REFERENCE, "ref", known.ref)):
            if saved[subject] != average.finished[subject]:
                saved[subject] = average.finished[subject]
                run.store(f"sname_{word}", image.reshape(shape), or_beside="sname_out")

    run.on("takedark", lambda: begin(_DARK))
    run.on("takeref", lambda: begin(_REFERENCE))
    run.watch(save)
    return average
