"""The `acquire` module's RUN."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fpsframe import BadInput, Run, Step, compiled
from fpsframe.native import lanes
from fpsframe.native.lanes import LANES

from ..counting import tell_when_it_grows
from ..finite import Floats, all_finite
from .keys import CALIBRATIONS

_NOTHING, _DARK, _REFERENCE = range(3)
_LEAST_SIGNIFICANCE = 5  # of the flux, in its own standard errors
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
def _flux_and_noise(values: Floats) -> tuple[float, float]:
    """With no light, half of the noise is below zero. Light only makes this estimate smaller."""
    total, squares = 0.0, lanes.full(0)
    for start in range(0, values.size, _PIXELS_IN_A_PARTIAL_SUM):
        sums = lanes.full(0)
        for at in range(start, min(start + _PIXELS_IN_A_PARTIAL_SUM, values.size), LANES):
            pixels = lanes.load_first(values, at, min(values.size - at, LANES))
            below = lanes.at_most(pixels, 0)
            sums, squares = sums + pixels, squares + below * below
        total += lanes.total(sums)
    return total, math.sqrt(2 * lanes.total(squares))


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
    total, noise = _flux_and_noise(out)
    # A bad dark must not stop a new one from being taken.
    if average.subject[0] == _DARK and (math.isfinite(total) or np.isfinite(frame).all()):
        _add_to(p, average, frame, 1.0, dark)
    if not math.isfinite(total):
        p.status_nonfinite += 1
        return False
    flux[0] = p.status_flux = total
    if total <= max(p.minflux, _LEAST_SIGNIFICANCE * noise):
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
    average, own = _lasting(run, frame.shape)
    images = [run.input(key, np.float32) if run[key] else own[key] for key in CALIBRATIONS]
    known = _Calibrations(*(image.ravel() for image in images))
    # The flux first, so that it is there when the signal wakes a reader of both.
    flux, out = run.output("sname_out", 1, suffix="_flux"), run.output("sname_out", frame.shape)
    _offer_averaging(run, average, known, frame.shape)
    tell_when_it_grows(run, "status.faint", "frames dropped: the light is lost")
    tell_when_it_grows(run, "status.nonfinite", "frames dropped: not finite")
    return Step(_acquire, known, average, frame.ravel(), out.ravel(), flux)


def _lasting(run: Run, shape: tuple[int, ...]) -> tuple[_Average, dict[str, Floats]]:
    """What was taken still applies when the camera comes back with another dtype."""
    if shape not in run.kept:
        for old, (average, _) in run.kept.items():
            if average.finished.any() or average.subject.any():
                raise BadInput(f"the dark or reference that was taken is {old}, not {shape}")
        counters = (np.zeros(size, np.int64) for size in (1, 1, 3))
        own = {key: np.full(shape, absent, np.float32) for key, absent in CALIBRATIONS.items()}
        run.kept[shape] = _Average(np.zeros(math.prod(shape)), *counters), own
    lasting: tuple[_Average, dict[str, Floats]] = run.kept[shape]
    return lasting


def _offer_averaging(
    run: Run, average: _Average, known: _Calibrations, shape: tuple[int, ...]
) -> None:
    saved = average.finished.copy()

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
