"""Whole loops on images, from the camera's publication to the last output's arrival here."""

from contextlib import ExitStack
from typing import Any

import numpy as np
from fpsframe.modules.centroider import Centroider
from fpsframe.modules.normxcorr import NormXCorr
from fpsframe.modules.xcorr import XCorr
from harness import check, drive, percentiles, private_folder, report, running
from images import image_batch, scattered_points, sensor_frame, speckle_pair

from fpsframe import FPS, Stream
from fpsframe.streams.waiting import SPIN

STREAMS: dict[str, object] = {"sname_in": "cam", "sname_out": "out"}


def _timed(frame: Any, exact: Any, rate_hz: int, columns: slice = slice(None)) -> list[object]:
    outputs, latencies, _ = drive("cam", "out", frame[None], 2 * rate_hz, rate_hz, SPIN)
    check(outputs[0][:, columns], exact)
    return [rate_hz, *percentiles([latencies])]


def _frame_to_command(chained: bool) -> list[object]:
    frame, _ = sensor_frame(7, 8)
    modes = np.random.default_rng(0).standard_normal((97, 98), np.float32)
    Stream.create("cam", data=frame)
    Stream.create("modes", data=modes)
    sensor = {"sname_in": "cam", "sname_out": "slopes", "n_lenslet": 7, "n_pixel": 8}
    control = {"sname_in": "slopes", "sname_modes": "modes", "sname_outmodesval": "out"}
    with ExitStack() as cleanup:
        loops = [
            FPS.create("sensor", "centroider", sensor),
            FPS.create("control", "mvm", control | {"procinfo.after": "sensor" * chained}),
        ]
        for loop in loops:
            cleanup.callback(loop.remove, force=True)
            loop.run_start()
        return _timed(frame, modes.astype(float) @ Centroider(7, 8)(frame).slopes.ravel(), 1000)


def main() -> None:
    rows = [
        [f"7x7x8 frame to 97 modes, as {how}", *_frame_to_command(how == "a chain")]
        for how in ("two processes", "a chain")
    ]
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
