"""How the CPU modules scale: with threads, with ten times the work, and down to AVX2.

Name any of `threads`, `growth` and `avx2` to run only those. The last needs the `peers` extra.
"""

import os
import subprocess
import sys
import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from fpsframe.modules.centroider import Centroider
from fpsframe.modules.mvm import MVM
from fpsframe.modules.normxcorr import NormXCorr
from fpsframe.modules.xcorr import XCorr
from harness import HERE, check, drive, median_seconds, private_folder, report, running
from images import THRESHOLD, image_batch, scattered_points, sensor_frame, speckle_pair
from mvm_loop import STREAMS, prepare

from fpsframe import Stream
from fpsframe.streams.waiting import SLEEP

THREADS = (1, 2, 4, 8, 16)
# Keeps AVX-512 from us, OpenBLAS, NumPy and OpenCV's IPP part. pyFFTW's wheel has none.
WITHOUT_AVX512 = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx2,+fma,+f16c",
    "OPENBLAS_CORETYPE": "Haswell",
    "OPENCV_IPP": "avx2",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4",
}


def _loops() -> Iterator[tuple[str, dict[str, object], Any, Any, int]]:
    """Each makes its streams, and gives its name, settings, frames, their results and a rate."""
    for size, rate_hz in (((931, 3907), 1000), ((2500, 14400), 50)):
        yield "mvm {}x{}".format(*size), dict(STREAMS), *prepare(*size), rate_hz
    (base, image), points = speckle_pair(), scattered_points(15)
    for name, data in (("in", image), ("base", base), ("points", points)):
        Stream.create(name, data=data)
    streams = {"sname_in": "in", "sname_out": "out"}
    values = streams | {"sname_base": "base", "sname_points": "points", "corrsize": 15}
    values["track"] = False
    found = np.column_stack(NormXCorr(base, points, 15, track=False)(image))
    yield "normxcorr 1000 points, c = 15", values, image[None], found, 50
    reference, images = image_batch((256, 60, 52))
    for name, data in (("in", images), ("ref", reference)):
        Stream.create(name, data=data)
    found = np.column_stack(XCorr(reference)(images)[:3])
    yield "xcorr 256 of 60x52", streams | {"sname_ref": "ref"}, images[None], found, 100


def threads() -> None:
    rows = []
    for name, values, frames, expected, rate_hz in _loops():
        row: list[object] = [name]
        for count in THREADS:
            with running(name.split()[0], values | {"procinfo.NBthread": count}):
                outputs, latencies, _ = drive("in", "out", frames, rate_hz // 2, rate_hz, SLEEP)
            check(outputs, expected)
            row.append(float(np.median(latencies)))
        rows.append(row)
    cores = len(os.sched_getaffinity(0))
    title = f"Threads on {cores} cores: p50 in µs, stream to stream with the sender asleep."
    report(title, ("", *map(str, THREADS)), rows)


def _mvm(scale: int) -> tuple[Callable[[], Any], Any]:
    modes = np.random.default_rng(0).standard_normal((97 * scale, 3907), np.float32)
    return partial(MVM, modes), modes[0]


def _centroider(scale: int) -> tuple[Callable[[], Any], Any]:
    frame, dark = (np.tile(image, (scale, 1)) for image in sensor_frame(23, 9))
    return partial(Centroider, 23, 9, THRESHOLD, n_source=scale, dark=dark), frame


def _tracker(scale: int) -> tuple[Callable[[], Any], Any]:
    base, image = speckle_pair()
    points = np.random.default_rng(0).integers(40, len(base) - 40, (700 * scale, 2))
    return partial(NormXCorr, base, points, 12, track=False), image


def _batch(scale: int) -> tuple[Callable[[], Any], Any]:
    reference, images = image_batch((100 * scale, 60, 52))
    return partial(XCorr, reference), images


def _picture(scale: int) -> tuple[Callable[[], Any], Any]:
    reference, images = image_batch((1, round(350 * scale**0.5), round(175 * scale**0.5)))
    return partial(XCorr, reference), images


def _peak_mib(make: Callable[[], Any], data: Any) -> float:
    tracemalloc.start()
    make()(data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 2**20


def growth() -> None:
    cases = {
        "mvm, rows of 97x3907": _mvm,
        "centroider, sources of 23x23x9": _centroider,
        "normxcorr, 700 points, c = 12": _tracker,
        "xcorr, 100 images of 60x52": _batch,
        "xcorr, pixels of 350x175": _picture,
    }
    rows = []
    for name, case in cases.items():
        both = [case(1), case(10)]
        jobs = {f"set-up {n}": make for n, (make, _) in enumerate(both)}
        jobs |= {f"call {n}": partial(make(), data) for n, (make, data) in enumerate(both)}
        set_up, call = median_seconds(jobs, rounds=5).reshape(2, 2)
        memory = [_peak_mib(*one) for one in both]
        figures = (set_up * 1e3, call * 1e6, memory)
        rows.append([name, *(x for small, large in figures for x in (small, large / small))])
    columns = ("", "set-up ms", "times", "call µs", "times", "peak MiB", "times")
    report("A kernel's cost, and how many times it grows with ten times as many.", columns, rows)


def avx2() -> None:
    print("\nWith AVX2 alone.", flush=True)
    for script in ("mvm_kernel.py", "images.py"):
        subprocess.run([sys.executable, HERE / script], env=os.environ | WITHOUT_AVX512, check=True)


PARTS = {part.__name__: part for part in (threads, growth, avx2)}


def main(*names: str) -> None:
    for name in names or PARTS:
        PARTS[name]()


if __name__ == "__main__":
    with private_folder():
        main(*sys.argv[1:])
