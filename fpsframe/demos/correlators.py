"""The correlators: a player shows them a film whose motion is known, and they measure it."""

import time
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fpsframe import FPS, FpsError, Stream

from .patterns import speckle
from .stage import Scene, Stage, latency, rate_meter

_FRAMES_CHECKED = 20


def _exposed(patterns: list[NDArray[Any]]) -> NDArray[np.uint8]:
    """With a camera's noise and its 8 bits."""
    noise = np.random.default_rng(0).normal(0, 1, np.shape(patterns))
    return np.asarray(np.clip(128 + 32 * np.array(patterns) + noise, 0, 255).round(), np.uint8)


def _play(
    stage: Stage,
    film: NDArray[Any],
    rate_hz: float,
    module: str,
    streams: Mapping[str, str],
    values: Mapping[str, object],
) -> tuple[FPS, FPS]:
    np.save(stage.files / "film.npy", film)
    stage.stream("camera", data=film[0])
    stage.stream("reference", data=film[0])
    playing = {"file": stage.files / "film.npy", "rate": rate_hz, "procinfo.wait": "sleep"}
    player = stage.fps("player", "player", {"sname_out": "camera"}, playing)
    wiring = {"sname_in": "camera", "sname_out": "motion", **streams}
    correlator = stage.fps(module, module, wiring, {"GPUindex": stage.gpu_index, **values})
    stage.start(player, correlator)
    return player, correlator


def _judge(
    stage: Stage,
    loops: tuple[FPS, FPS],
    truth: NDArray[Any],
    columns: slice,
    tolerance: float,
    seconds: float,
) -> Iterator[str]:
    """`truth` has the shifts for each frame of the film; `columns` are where they are published."""
    player, correlator = loops
    rate = rate_meter(correlator)
    time.sleep(seconds)
    yield rate()
    samples = np.array(correlator.processinfo.samples().latencies)
    yield latency("from a frame to its shifts", samples / 1000)
    # Frame by frame, so that it is certain which result belongs to which.
    player.pause()
    camera, motion, errors = Stream(stage.name("camera")), Stream(stage.name("motion")), []
    for _ in range(_FRAMES_CHECKED):
        player.step()
        while motion.trace[0].trigger_cnt0 != camera.cnt0:
            motion.wait(5)
        errors.append(motion.read()[:, columns] - truth[player["status.index"]])
    error, moved = (float(np.sqrt(np.mean(np.square(values)))) for values in (errors, truth))
    yield f"Motion: {moved:.2f} px RMS. Residual, measured less true: {error:.4f} px RMS"
    if not error < tolerance:
        raise FpsError(f"the shifts are not within {tolerance} px of the truth")


def dic(stage: Stage) -> Scene:
    """A speckled sheet is stretched and let go."""
    side, frames = 288, 50
    axis = np.arange(40, side - 39, 13.0)
    points = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    loads = (1 - np.cos(2 * np.pi * np.arange(frames) / frames)) / 2
    strains = [load * np.array([[0.03, 0.005], [0, -0.01]]) for load in loads]
    shifts = [-strain @ (side / 2, side / 2) for strain in strains]
    stage.stream("points", data=points)
    film = _exposed(
        [speckle((side, side), *motion) for motion in zip(shifts, strains, strict=True)]
    )
    streams = {"sname_base": "reference", "sname_points": "points"}
    loops = _play(stage, film, 50, "normxcorr", streams, {"corrsize": 12})
    truth = np.array([(points - side / 2) @ strain.T for strain in strains])
    hint = f"dx, dy, peak and status of {len(points)} points on a sheet that is stretched. x quits."
    judge = partial(_judge, stage, loops, truth, slice(0, 2), 0.05)
    return Scene(("streams", stage.name("motion"), None), hint, judge)


def xcorr(stage: Stage) -> Scene:
    """A patch of granulation wanders, as a solar telescope's tracker sees it."""
    turns = 2 * np.pi * np.arange(400) / 400
    truth = np.stack([6 * np.sin(turns), 4 * np.sin(2 * turns)], axis=1)
    film = _exposed([speckle((64, 64), shift, grain=2.5) for shift in truth])
    loops = _play(stage, film, 200, "xcorr", {"sname_ref": "reference"}, {})
    hint = f"{stage.name('motion')} has its score, dx, dy and status. x quits."
    judge = partial(_judge, stage, loops, truth, slice(1, 3), 0.1)
    return Scene(("streams", stage.name("camera"), None), hint, judge)
