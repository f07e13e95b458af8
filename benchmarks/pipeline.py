"""Whole loops on images, from the camera's publication to the last output's arrival here."""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from fpsframe.modules.centroider import Centroider
from fpsframe.modules.normxcorr import NormXCorr
from fpsframe.modules.xcorr import XCorr
from harness import check, drive, histogram, percentiles, private_folder, report, running
from images import image_batch, scattered_points, sensor_frame, speckle_pair

from fpsframe import FPS, Stream
from fpsframe.streams.waiting import SPIN

FRAMES, ROUNDS = 3000, 3
STREAMS: dict[str, object] = {"sname_in": "cam", "sname_out": "out"}


def _timed(frame: Any, exact: Any, rate_hz: int, columns: slice = slice(None)) -> list[object]:
    outputs, latencies, _ = drive("cam", "out", frame[None], 2 * rate_hz, rate_hz, SPIN)
    check(outputs[0][:, columns], exact)
    return [rate_hz, *percentiles([latencies])]


def _frame_to_command(chained: bool) -> Any:
    """As pyRTC's example: slopes in one process, the product and the integrator in another."""
    frames = np.random.default_rng(0).integers(100, 4000, (8, 49, 49), np.uint16)
    modes = np.random.default_rng(0).standard_normal((97, 98), np.float32)
    Stream.create("cam", data=frames[0])
    Stream.create("modes", data=modes)
    sensor = {"sname_in": "cam", "sname_out": "slopes", "n_lenslet": 7, "n_pixel": 7}
    control = {"sname_in": "slopes", "sname_modes": "modes", "sname_outmodesval": "error"}
    integrator = {"sname_in": "error", "sname_out": "out", "procinfo.after": "control"}
    integrator |= {"loopON": True, "loopgain": 1, "loopmult": 0, "looplimit": 1e9}
    with ExitStack() as cleanup:
        loops = [
            FPS.create("sensor", "centroider", sensor),
            FPS.create("control", "mvm", control | {"procinfo.after": "sensor" * chained}),
            FPS.create("filter", "modalfilter", integrator),
        ]
        for loop in loops:
            cleanup.callback(loop.remove, force=True)
            loop.run_start()
        outputs, latencies, _ = drive("cam", "out", frames, FRAMES, 1000, SPIN)
    cells = frames.reshape(-1, 7, 7, 7, 7).astype(float)
    moments = [np.einsum(f"naybx,{axis}->nab", cells, np.arange(7) - 3) for axis in "xy"]
    slopes = np.stack(moments, axis=1) / cells.sum(axis=(2, 4))[:, None]
    check(outputs, -slopes.reshape(len(frames), -1) @ modes.T.astype(float))
    return latencies


def _pyrtc(source: str) -> Any:
    """p50 and p99 by its own benchmark, in its quickest setting for separate processes."""
    options = [
        "--modes",
        "hard",
        "--notify",
        "on",
        "off",
        "--no-psf",
        "--frame-rate-hz",
        "1000",
        "--output",
    ]
    with tempfile.NamedTemporaryFile() as file:
        command = [sys.executable, "-m", "benchmarks.pipeline_latency_bench", *options, file.name]
        subprocess.run(command, cwd=source, check=True, capture_output=True)
        totals = [row["total"] for row in json.loads(Path(file.name).read_text())["summary"]]
    return min((total["p50_us"], total["p99_us"]) for total in totals)


def frame_to_command() -> None:
    times: dict[str, list[Any]] = {"two processes": [], "a chain": []}
    peers = []
    for _ in range(ROUNDS):
        for how, rounds in times.items():
            rounds.append(_frame_to_command(how == "a chain"))
        if source := os.environ.get("PYRTC_SOURCE"):
            peers.append(_pyrtc(source))
    peer = np.median(peers, axis=0) if peers else np.full(2, np.nan)
    rows = [[how, *percentiles(t), peer[0] / percentiles(t)[0]] for how, t in times.items()]
    rows.append(["pyRTC" if peers else "pyRTC: PYRTC_SOURCE is not set", *peer, None, None])
    title = "7x7 lenslets to 97 commands at 1 kHz, µs, default settings."
    report(title, ("", "p50", "p99", "p99.9", "gain"), rows)
    histogram("The chain's frames.", np.concatenate(times["a chain"]))


def main() -> None:
    frame_to_command()
    rows = []
    frame, dark = sensor_frame(80, 10)
    base, image = speckle_pair()
    reference, batch = image_batch((256, 64, 64))
    calibrations = {"dark": dark, "base": base, "points": scattered_points(15), "ref": reference}
    for name, data in calibrations.items():
        Stream.create(name, data=data)

    Stream.create("cam", data=frame)
    with running("centroider", STREAMS | {"n_lenslet": 80, "n_pixel": 10, "sname_dark": "dark"}):
        exact = Centroider(80, 10, dark=dark)(frame).slopes
        rows.append(["centroider 80x80x10", *_timed(frame, exact, 1000)])
    Stream.create("cam", data=image)
    with running("normxcorr", STREAMS | {"sname_base": "base", "sname_points": "points"}):
        tracker = NormXCorr(base, calibrations["points"], 15)
        exact = [tracker(image).peak for _ in range(2)][1]  # once its templates have moved
        rows.append(["normxcorr, 1000 points, c=15", *_timed(image, exact, 50, slice(2, 3))])
    Stream.create("cam", data=batch)
    with running("xcorr", STREAMS | {"sname_ref": "ref"}):
        exact = XCorr(reference)(batch).score
        rows.append(["xcorr 256x64x64, with shifts", *_timed(batch, exact, 50, slice(0, 1))])
    report("Stream to stream, µs, default settings.", ("", "Hz", "p50", "p99", "p99.9"), rows)


if __name__ == "__main__":
    with private_folder():
        main()
