"""`fps demo`: generated frames feed an `mvm` loop, whose every output is checked."""

import os
import time
from contextlib import ExitStack
from typing import Any

import click
import numpy as np
from numpy.typing import NDArray

from fpsframe import FPS, FpsError, Stream, wording

from .group import unwind_on_signals

_RATE_HZ = 1000
_SIDE, _ORDERS, _DISTINCT_FRAMES = 64, 14, 64
_TOLERANCE = 1e-5


def _cosine_modes() -> NDArray[np.float32]:
    """Low-order patterns over a round pupil."""
    axis = (np.arange(_SIDE) + 0.5) / _SIDE
    waves = np.cos(np.pi * np.arange(_ORDERS)[:, None] * axis)
    pupil = np.hypot(*np.meshgrid(axis - 0.5, axis - 0.5)) < 0.5
    modes = np.einsum("ay,bx->abyx", waves, waves) * pupil
    return np.asarray(modes.reshape(-1, _SIDE, _SIDE), np.float32)


def run_demo(seconds: float, gpu: int | None, progress: bool) -> None:
    modes = _cosine_modes()
    weights = np.random.default_rng(0).normal(0, 40, (_DISTINCT_FRAMES, len(modes)))
    frames = (8000 + np.tensordot(weights, modes, 1)).astype(np.uint16)
    expected = frames.reshape(len(frames), -1) @ modes.reshape(len(modes), -1).astype(float).T

    name = f"demo{os.getpid()}"
    unwind_on_signals()
    with ExitStack() as cleanup:
        streams = {"modes": modes, "cam": frames[0], "out": np.zeros((1, len(modes)), np.float32)}
        opened = {}
        for role, data in streams.items():
            opened[role] = Stream.create(f"{name}_{role}", data=data)
            cleanup.callback(opened[role].remove)
        values = {
            "sname_in": opened["cam"].name,
            "sname_modes": opened["modes"].name,
            "sname_outmodesval": opened["out"].name,
            "GPUindex": -1 if gpu is None else gpu,
        }
        loop = FPS.create(name, "mvm", values)
        cleanup.callback(loop.remove, force=True)
        click.echo(f"Starting {name}, an mvm of {len(modes)} modes on {_SIDE}x{_SIDE} pixels.")
        click.echo("The first start compiles it, in about ten seconds; later ones take one.")
        loop.run_start()
        click.echo(f"Feeding it at {_RATE_HZ} Hz. Try `fps ps` or `fps show {name}` meanwhile.")
        error = _feed(loop, opened["cam"], opened["out"], frames, expected, seconds, progress)
        click.echo(f"{_status(loop)}\nLargest error against float64: {error:.1e} (relative)")
    if not error <= _TOLERANCE:
        raise FpsError(f"the loop's results are off by more than {_TOLERANCE:g}")


def _feed(
    loop: FPS,
    cam: Stream,
    out: Stream,
    frames: NDArray[Any],
    expected: NDArray[Any],
    seconds: float,
    progress: bool,
) -> float:
    started, worst = time.monotonic(), 0.0
    for count in range(round(seconds * _RATE_HZ)):
        time.sleep(max(started + count / _RATE_HZ - time.monotonic(), 0))
        cam.write(frames[count % len(frames)])
        truth = expected[count % len(frames)]
        worst = np.maximum(worst, np.abs(out.wait(5) - truth).max() / np.abs(truth).max())
        if progress and count % _RATE_HZ == _RATE_HZ - 1:
            click.echo(_status(loop))
    return float(worst)


def _status(loop: FPS) -> str:
    row = loop.processinfo.as_dict()
    return (
        f"{row['state']} on {loop['status.path']}: {row['loopcnt']} frames, "
        f"{row['missed']} missed, {wording.figure(row['rate_hz'])} Hz, "
        f"latency {wording.spread(row['latency_us'])} µs (p50/p99/max)"
    )
