"""From a camera's frame to a command on one GPU, by each way that the slopes can take."""

from contextlib import ExitStack
from typing import Any

import numpy as np
from harness import check, drive, percentiles, private_folder, report
from images import THRESHOLD, sensor_frame

from fpsframe import FPS, Stream
from fpsframe.streams.waiting import SPIN

SIZES = [(35, 8, 1377), (80, 10, 2500)]  # cells along a side, pixels along a cell's, modes
GPU, CHAINED = {"GPUindex": 0}, {"procinfo.after": "sensor"}
FORMS: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
    "two processes": (GPU, GPU),
    "a chain, by way of the host": (GPU, GPU | CHAINED | {"option.gpupath": "graph"}),
    "a chain, on the card": (GPU, GPU | CHAINED),
    "a chain, centroider on the CPU": ({}, GPU | CHAINED),
}


def _prepare(n: int, p: int, rows: int) -> tuple[Any, Any]:
    """Make the streams, and give frames with their exact commands."""
    frame, dark = sensor_frame(n, p)
    frames = np.array([np.roll(frame, shift) for shift in range(8)])
    modes = np.random.default_rng(n).standard_normal((rows, 2 * n * n), np.float32)
    for name, data in {"cam": frame, "dark": dark, "modes": modes}.items():
        Stream.create(name, data=data)
    weights = np.maximum(frames - dark.astype(float) - THRESHOLD, 0).reshape(-1, n, p, n, p)
    moments = [np.einsum(f"fiyjx,{a}->fij", weights, np.arange(p) - (p - 1) / 2) for a in "xy"]
    slopes = np.stack(moments, axis=1) / weights.sum(axis=(2, 4))[:, None]
    return frames, slopes.reshape(len(frames), -1) @ modes.astype(float).T


def _time(sensor: dict[str, Any], product: dict[str, Any], frames: Any) -> tuple[Any, Any, str]:
    sensor = sensor | {"sname_in": "cam", "sname_out": "slopes", "sname_dark": "dark"}
    product = product | {"sname_in": "slopes", "sname_modes": "modes", "sname_outmodesval": "out"}
    with ExitStack() as cleanup:
        loops = [FPS.create("sensor", "centroider", sensor), FPS.create("m", "mvm", product)]
        for loop in loops:
            cleanup.callback(loop.remove, force=True)
            loop.run_start()
        outputs, latencies, _ = drive("cam", "out", frames, 1000, 1000, SPIN)
        return outputs, latencies, loops[1]["status.path"]


def main(rounds: int = 2) -> None:
    table = []
    for n, p, rows in SIZES:
        frames, exact = _prepare(n, p, rows)
        cells = {"n_lenslet": n, "n_pixel": p, "threshold": THRESHOLD}
        times, paths = {name: [] for name in FORMS}, {}
        for _ in range(rounds):
            for name, (sensor, product) in FORMS.items():
                outputs, latencies, paths[name] = _time(cells | sensor, product, frames)
                check(outputs, exact, 1e-4)
                times[name].append(latencies)
        size = f"{n}x{n}x{p} to {rows}"
        table += [[size, name, paths[name], *percentiles(times[name])] for name in FORMS]
    title = "Frame to command on the GPU, uint16 at 1 kHz, µs, default settings."
    report(title, ("", "", "path", "p50", "p99", "p99.9"), table)


if __name__ == "__main__":
    with private_folder():
        main()
