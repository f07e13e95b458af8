"""The `simulator` module's RUN."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fpsframe import Run, Step, compiled

from ..counting import tell_when_it_grows
from ..finite import keep_if_finite
from .camera import Camera, expose, make_camera
from .keys import MOST_DELAY
from .wavefront import Floats, Optics, disturb, make_optics, piston_and_variance, reflect

_FRAMES_IN_STATUS = 200


class _Mirror(NamedTuple):
    sent: Floats
    recent: Floats  # a ring of the commands that are on their way
    frames: NDArray[np.int64]


class _Outputs(NamedTuple):
    frame: NDArray[np.uint16]
    wavefront: Floats
    residual: Floats


@compiled
def _acting_command(p: Any, mirror: _Mirror) -> Floats:
    recent, now = mirror.recent, mirror.frames[0]
    if not keep_if_finite(mirror.sent, recent[now % len(recent)]):
        keep_if_finite(recent[(now - 1) % len(recent)], recent[now % len(recent)])
        p.status_nonfinite += 1
    mirror.frames[0] += 1
    command: Floats = recent[(now - p.delay) % len(recent)]
    return command


@compiled
def _smoothed(rms: float, variance: float, frames: int) -> float:
    return math.sqrt(rms**2 + (variance - rms**2) / min(frames, _FRAMES_IN_STATUS))


@compiled
def _simulate(p: Any, optics: Optics, mirror: _Mirror, camera: Camera, out: _Outputs) -> None:
    wavefront, pupil = out.wavefront, optics.pupil
    disturb(p, optics, wavefront)
    _, uncorrected = piston_and_variance(wavefront, pupil)
    reflect(optics, _acting_command(p, mirror), wavefront)
    expose(p, camera, wavefront, out.frame)
    piston, residual = piston_and_variance(wavefront, pupil)
    for y, x in np.ndindex(pupil.shape):
        wavefront[y, x] = (wavefront[y, x] - piston) * pupil[y, x]
    out.residual[0] = math.sqrt(residual)
    p.status_uncorrected = _smoothed(p.status_uncorrected, uncorrected, mirror.frames[0])
    p.status_residual = _smoothed(p.status_residual, residual, mirror.frames[0])


def set_up(run: Run) -> Step:
    rng = np.random.default_rng(None if run["seed"] < 0 else run["seed"])
    lenslets, pixels, actuators = run["n_lenslet"], run["n_pixel"], (run["n_lenslet"] + 1) ** 2
    optics = make_optics(lenslets, run["diameter"], run["outerscale"], rng)
    camera = make_camera(optics, lenslets, pixels, run["pixelscale"], rng)
    sent = run.input("sname_dm", np.float32) if run["sname_dm"] else np.zeros(actuators, np.float32)
    recent = np.zeros((MOST_DELAY + 1, actuators), np.float32)
    out = _Outputs(
        run.output("sname_out", (lenslets * pixels,) * 2, np.uint16),
        run.output("sname_out", optics.pupil.shape, suffix="_wavefront"),
        run.output("sname_out", 1, suffix="_residual"),
    )
    run.rate("rate")
    tell_when_it_grows(run, "status.nonfinite", "frames kept an older command: it was not finite")
    mirror = _Mirror(sent.ravel(), recent, np.zeros(1, np.int64))
    return Step(_simulate, optics, mirror, camera, out)
