"""The CPU kernels from Python on odd sizes, each dtype and each option, beside their peers.

Needs the `peers` extra.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from fpsframe.modules.centroider import Centroider
from fpsframe.modules.mvm import MVM
from fpsframe.modules.normxcorr import NormXCorr
from fpsframe.modules.xcorr import XCorr
from harness import check, median_seconds, report
from images import (
    THRESHOLD,
    by_opencv,
    by_pyfftw,
    by_pyrtc,
    image_batch,
    sensor_frame,
    speckle_pair,
)
from threadpoolctl import threadpool_limits

Job = Callable[[], Any]
Case = tuple[str, Job, Job]  # its name, ours and the peer's
DTYPES = ("uint8", "uint16", "int16", "int32", "float32", "float64")


def _mvm(rows: int, columns: int, dtype: str = "float32", **options: Any) -> Case:
    rng = np.random.default_rng(0)
    modes = rng.standard_normal((rows, columns), np.float32)
    is_expand = options.get("axmode") == 1
    x = rng.integers(0, 100, rows if is_expand else columns).astype(dtype)
    matrix = modes.T if is_expand else modes

    def peer() -> Any:
        return matrix.dot(x.astype(np.float32, copy=False))

    ours = partial(MVM(modes, **options), x)
    check(ours(), matrix.astype(float) @ x)
    name = " ".join([f"mvm {rows}x{columns} {dtype}", *(f"{k}={v}" for k, v in options.items())])
    return name, ours, partial(matrix.dot, x) if dtype == "float32" else peer


def mvms() -> Iterator[Case]:
    for size in ((1, 1), (3, 10007), (10007, 3), (5000, 17), (17, 97), (97, 98), (333, 777)):
        yield _mvm(*size)
    yield from (_mvm(*size) for size in ((1, 10007), (10007, 1), (16, 100_000)))
    yield _mvm(931, 3907, axmode=1)
    yield _mvm(60, 9409, axmode=1)
    yield from (_mvm(144, 242, dtype) for dtype in DTYPES)


def _centroider(n: int, p: int, dtype: str = "uint16", **options: Any) -> Case:
    frame, dark = sensor_frame(n, p)
    frame = (frame // 40 + 145).astype(dtype)
    ours, peer = (
        partial(Centroider(n, p, THRESHOLD, dark=dark, **options), frame),
        by_pyrtc(frame, dark, n, p),
    )
    cells = np.maximum(frame - dark.astype(float) - THRESHOLD, 0).reshape(n, p, n, p)
    moments = [np.einsum(f"aybx,{axis}->ab", cells, np.arange(p)) for axis in "xy"]
    exact = np.array(moments)[:: -1 if "swapxy" in options else 1] / cells.sum(axis=(1, 3))
    check(ours().slopes + (p - 1) / 2, exact, 0.2 if "noise" in options else 1e-5)
    return " ".join([f"centroider {n}x{n}x{p} {dtype}", *options]), ours, peer


def centroiders() -> Iterator[Case]:
    for sensor in ((2, 4), (13, 7), (74, 2), (31, 4), (12, 22), (5, 101)):
        yield _centroider(*sensor)
    yield from (_centroider(23, 9, dtype) for dtype in DTYPES)
    flat = np.ones((207, 207), np.float32)
    for option in ({"flat": flat}, {"minarea": 4}, {"noise": 0.1}, {"swapxy": True}):
        yield _centroider(23, 9, **option)


def _tracker(count: int, c: int, dtype: str = "uint8", refine: str = "quadratic") -> Case:
    base, image = (picture.astype(dtype) for picture in speckle_pair())
    points = np.random.default_rng(0).integers(2 * c + 8, len(base) - 2 * c - 8, (count, 2))
    ours = partial(NormXCorr(base, points, c, refine, track=False), image)
    # OpenCV takes only these two, and the conversion is not charged to it.
    pair = (picture.astype(dtype if dtype == "uint8" else "float32") for picture in (base, image))
    peer = partial(by_opencv, *pair, points, c)
    check(ours().peak, peer(), 1e-3)
    return f"normxcorr {count} points c={c} {dtype} {refine}", ours, peer


def trackers() -> Iterator[Case]:
    for count, c in ((1, 5), (1, 12), (1, 100), (100_000, 4), (300, 8), (300, 16), (50, 47)):
        yield _tracker(count, c)
    yield from (_tracker(300, 12, dtype) for dtype in DTYPES)
    yield from (_tracker(300, c, refine="gradient") for c in (4, 16))


def _matcher(shape: tuple[int, int, int], dtype: str = "uint8", **options: Any) -> Case:
    reference, images = (array.astype(dtype) for array in image_batch(shape))
    ours = partial(XCorr(reference, **{"shift": False} | options), images)
    peer = by_pyfftw(reference, images)
    check(ours().score, peer(), 1e-4)
    return " ".join(["xcorr {}x{}x{}".format(*shape), dtype, *options]), ours, peer


def matchers() -> Iterator[Case]:
    for shape in ((1, 8, 8), (1, 60, 52), (10_000, 16, 16), (9, 65, 33), (1, 350, 175)):
        yield _matcher(shape)
    yield from (
        _matcher(shape) for shape in ((4, 5, 700), (4, 700, 5), (4, 1, 700), (1, 1250, 1250))
    )
    yield from (_matcher((20, 60, 52), dtype) for dtype in DTYPES)
    yield from (_matcher((20, 60, 52), **{option: True}) for option in ("shift", "surface"))


def main() -> None:
    rows = []
    with threadpool_limits(1):
        for cases in (mvms, centroiders, trackers, matchers):
            for name, ours, peer in cases():
                us = median_seconds({"ours": ours, "peer": peer}, rounds=5) * 1e6
                rows.append([name, *us, us[1] / us[0]])
    title = "From Python, µs, beside OpenBLAS, pyRTC, OpenCV and pyFFTW, which lack the options."
    report(title, ("", "ours", "peer", "gain"), rows)


if __name__ == "__main__":
    main()
