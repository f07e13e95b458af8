"""Adaptive optics: a simulated telescope is calibrated, and its loop is closed."""

import time
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

import fpsframe
from fpsframe import FPS, FpsError, Stream
from fpsframe.waits import wait_until

from .stage import Scene, Stage, latency, rate_meter

_LENSLETS, _PIXELS, _MODES = 10, 8, 63
_RATE_HZ, _CALIBRATION_HZ = 1000, 2500
_GAIN = 0.4
_CORRECTED = 0.5  # the residual must fall below this share


def _mirror_modes() -> NDArray[np.float32]:
    """The smoothest shapes but piston, scaled so that their RMS coefficient is the map's RMS."""
    side = _LENSLETS + 1
    axis = np.linspace(-1, 1, side)
    inside = np.hypot(*np.meshgrid(axis, axis)) < 1.3
    places = np.argwhere(inside)
    # The eigenvectors of Kolmogorov's structure function, with the mean taken out.
    structure = np.linalg.norm(places[:, None] - places, axis=2) ** (5 / 3)
    centring = np.eye(len(places)) - 1 / len(places)
    modes = np.zeros((_MODES, side, side), np.float32)
    modes[:, inside] = np.linalg.eigh(centring @ structure @ centring)[1].T[:_MODES]
    return np.asarray(modes * np.sqrt(len(places) / _MODES), np.float32)


def set_up(stage: Stage) -> Scene:
    modes, slopes = _mirror_modes(), (2, _LENSLETS, _LENSLETS)
    stage.stream("modes", data=modes)
    stage.stream("camera", (_LENSLETS * _PIXELS,) * 2, "uint16")
    stage.stream("slopes", slopes)
    stage.stream("control", (_MODES, 2 * _LENSLETS, _LENSLETS))  # blank until it is measured
    for channel in ("poke", "mirror"):
        stage.stream(channel, modes.shape[1:])
    sensor = {"n_lenslet": _LENSLETS, "n_pixel": _PIXELS}
    telescope = stage.fps(
        "telescope",
        "simulator",
        {"sname_out": "camera", "sname_dm": "mirror"},
        sensor | {"atmosphere": False, "rate": _CALIBRATION_HZ, "procinfo.wait": "sleep"},
    )
    centroider = stage.fps(
        "centroider",
        "centroider",
        {"sname_in": "camera", "sname_out": "slopes"},
        sensor | {"bias": 100, "threshold": 3, "minflux": 500},
    )
    mvm = stage.fps(
        "mvm",
        "mvm",
        {"sname_in": "slopes", "sname_modes": "control", "sname_outmodesval": "error"},
        {"GPUindex": stage.gpu_index},
        after=centroider,
    )
    integrator = stage.fps(
        "filter",
        "modalfilter",
        {"sname_in": "error", "sname_out": "command"},
        {"loopgain": _GAIN, "loopmult": 0.995, "looplimit": 30},
        after=mvm,
    )
    shaper = stage.fps(
        "shape",
        "coeff2map",
        {"sname_in": "command", "sname_modes": "modes", "sname_out": "loop"},
        {},
        after=integrator,
    )
    stage.fps(
        "mirror",
        "dmcomb",
        {"sname_in": "loop", "sname_poke": "poke", "sname_out": "mirror"},
        {"stroke": 5},
        after=shaper,
    )
    respmat = stage.fps(
        "respmat",
        "respmat",
        {"sname_in": "slopes", "sname_dm": "poke", "sname_modes": "modes", "sname_out": "response"},
        {"ampl": 0.8, "frames": 4, "maxdelay": 12, "procinfo.wait": "sleep"},
    )
    stage.start(telescope, centroider, respmat)
    _calibrate(stage, respmat, mvm)
    telescope.update({"atmosphere": True, "rate": _RATE_HZ})
    integrator["loopON"] = True
    hint = "+ and - change the gain: watch status.error, in µm. 4 shows the streams; x quits."
    opening = ("parameters", integrator.name, "loopgain")
    return Scene(opening, hint, partial(_judge, stage, integrator, centroider))


def _calibrate(stage: Stage, respmat: FPS, mvm: FPS) -> None:
    show, info = stage.announce("Calibrating"), respmat.processinfo

    def has_ended() -> bool:
        show(*info.progress or (0, 1))
        return not info.is_live

    wait_until(has_ended, 60)
    respmat.wait(0)
    streams = {"sname_in": stage.name("response"), "sname_out": stage.name("control")}
    fpsframe.call("pinv", streams | {"details": False})
    mvm.wait(20, values={"status.modes_cnt0": 1})


def _watch(stage: Stage, seconds: float) -> tuple[float, list[Any]]:
    """The RMS of the simulator's true residual, and some latencies from camera to mirror."""
    residual, mirror = Stream(stage.name("camera_residual")), Stream(stage.name("mirror"))
    residuals: list[float] = []
    latencies, end = [], time.monotonic() + seconds
    while not residuals or time.monotonic() < end:
        residuals.append(residual.wait(5)[0])
        trace, times = mirror.trace, mirror.writetime_ns
        # From the mirror back: dmcomb, coeff2map, modalfilter, mvm, centroider, simulator.
        if len(trace) > 5 and trace[0].published_ns == times and mirror.trace == trace:
            latencies.append((trace[0].published_ns - trace[5].published_ns) / 1000)
        time.sleep(0.003)
    return float(np.sqrt(np.mean(np.square(residuals)))), latencies


def _judge(stage: Stage, integrator: FPS, centroider: FPS, seconds: float) -> Iterator[str]:
    integrator["loopON"] = False
    integrator["loopZERO"] = True
    centroider.wait(5, frames=10)
    uncorrected, _ = _watch(stage, seconds / 4)
    yield f"Open-loop residual: {uncorrected:.3f} µm RMS"
    integrator["loopON"] = True
    centroider.wait(5, frames=50)
    rate = rate_meter(centroider)
    corrected, latencies = _watch(stage, seconds * 3 / 4)
    yield f"Closed-loop residual: {corrected:.3f} µm RMS, at a gain of {_GAIN}"
    yield rate()
    if not (corrected < _CORRECTED * uncorrected and latencies):
        raise FpsError("the loop did not correct the turbulence")
    yield latency("from the camera's frame to the mirror's command", latencies)
