"""The centroider and the correlators on a GPU, beside the same work in plain CuPy."""

from collections.abc import Callable
from functools import partial
from typing import Any

import cupy
import cupyx
import numpy as np
from fpsframe.modules.centroider import Centroider
from fpsframe.modules.correlation.fft import good_length
from fpsframe.modules.normxcorr import NormXCorr
from fpsframe.modules.xcorr import XCorr
from harness import check, drive, median_seconds, percentiles, private_folder, report, running
from images import THRESHOLD, image_batch, scattered_points, sensor_frame, speckle_pair

from fpsframe import Stream
from fpsframe.streams.waiting import SPIN

Job = Callable[[], Any]


def _plain_slopes(frame: Any, dark: Any, n: int, p: int) -> Job:
    dark, index = cupy.asarray(dark), cupy.arange(p, dtype=np.float32) - (p - 1) / 2

    def slopes() -> Any:
        weights = cupy.maximum(cupy.asarray(frame) - dark - THRESHOLD, 0).reshape(n, p, n, p)
        columns, rows = weights.sum(axis=1), weights.sum(axis=3).swapaxes(1, 2)
        return (cupy.stack([columns @ index, rows @ index]) / columns.sum(axis=2)).get()

    return slopes


def _plain_peaks(base: Any, image: Any, points: Any, c: int) -> Job:
    """Batched cuFFT, with all that depends on the base prepared, and only the peak read."""

    def patches(reach: int) -> Any:
        span = np.arange(-reach, reach + 1)
        return cupy.asarray(
            (points[:, 1, None, None] + span[:, None]) * base.shape[1] + points[:, :1, None] + span
        )

    side, shape, index = 2 * c + 1, (good_length(4 * c + 1, 2),) * 2, patches(c)
    windows = cupy.asarray(base).take(patches(2 * c)).astype(float)
    windows -= windows.mean(axis=(1, 2), keepdims=True)
    box = cupy.fft.rfft2(cupy.ones((side, side)), shape).conj()
    sums, squares = (
        cupy.fft.irfft2(cupy.fft.rfft2(w, shape) * box)[:, :side, :side]
        for w in (windows, windows**2)
    )
    inverse_norms = ((squares - sums**2 / side**2) ** -0.5).astype(np.float32)
    spectra = cupy.fft.rfft2(windows.astype(np.float32), shape)

    def peaks() -> Any:
        templates = image.take(index).astype(np.float32)
        templates -= templates.mean(axis=(1, 2), keepdims=True)
        products = cupy.fft.irfft2(spectra * cupy.fft.rfft2(templates, shape).conj())
        best = (products[:, :side, :side] * inverse_norms).max(axis=(1, 2))
        return (best / cupy.sqrt((templates * templates).sum(axis=(1, 2)))).get()

    return peaks


def _plain_scores(reference: Any, images: Any) -> Job:
    shape = tuple(2 * length for length in reference.shape)
    centred = cupy.asarray(reference - reference.mean(), np.float32)
    spectrum, own = cupy.fft.rfft2(centred, shape).conj(), float((centred**2).sum())

    def scores() -> Any:
        batch = cupy.asarray(images).astype(np.float32)
        batch -= batch.mean(axis=(1, 2), keepdims=True)
        peaks = cupy.fft.irfft2(cupy.fft.rfft2(batch, shape) * spectrum).max(axis=(1, 2)) / own
        return cupy.minimum(peaks, 1 / peaks).get()

    return scores


def _bare_copy(frames: Any) -> Job:
    """The floor: the input crosses the bus from pinned memory, or is read once on the card."""
    source, target = (
        cupyx.empty_pinned(frames.shape, frames.dtype),
        cupy.empty(frames.shape, frames.dtype),
    )
    start = frames.data.ptr if isinstance(frames, cupy.ndarray) else source.ctypes.data

    def copy() -> None:
        cupy.cuda.runtime.memcpy(
            target.data.ptr, start, frames.nbytes, cupy.cuda.runtime.memcpyDefault
        )
        cupy.cuda.runtime.deviceSynchronize()

    return copy


def _row(
    name: str, ours: partial[Any], field: str, peer: Job, fuller: Job | None = None
) -> list[object]:
    check(getattr(ours(), field), peer(), 1e-4)
    jobs = {"ours": ours, "peer": peer, "floor": _bare_copy(*ours.args)}
    us = median_seconds(jobs | ({"fuller": fuller} if fuller else {})) * 1e6
    return [name, *us[:2], us[1] / us[0], us[2], us[3] if fuller else None]


def from_python() -> None:
    rows = []
    for n, p in ((20, 8), (47, 7), (80, 10)):
        frame, dark = sensor_frame(n, p)
        ours = partial(Centroider(n, p, THRESHOLD, dark=dark, gpu=0), frame)
        rows.append(
            _row(f"centroider {n}x{n}x{p}", ours, "slopes", _plain_slopes(frame, dark, n, p))
        )
    base, image = speckle_pair()
    for c in (5, 15, 22, 31, 60):
        points, on_card = scattered_points(c), cupy.asarray(image)
        quadratic, gradient = (
            partial(NormXCorr(base, points, c, refine, gpu=0, track=False), on_card)
            for refine in ("quadratic", "gradient")
        )
        name, peer = (
            f"normxcorr c={c}, 1000 points, on the card",
            _plain_peaks(base, on_card, points, c),
        )
        rows.append(_row(name, quadratic, "peak", peer, gradient))
    for shape in ((4096, 64, 64), (1000, 100, 75), (256, 200, 200), (1, 512, 512), (1, 2000, 2000)):
        reference, images = image_batch(shape)
        score, shift = (partial(XCorr(reference, shift, gpu=0), images) for shift in (False, True))
        name = f"xcorr {'x'.join(map(str, shape))}"
        rows.append(_row(name, score, "score", _plain_scores(reference, images), shift))
    columns = ("", "ours", "CuPy", "gain", "copy", "with gradient or shift")
    report(
        "On the GPU, µs, from host memory to host memory unless it says otherwise.", columns, rows
    )


def _loop_row(
    module: str, values: dict[str, object], frame: Any, exact: Any, part: Any
) -> list[object]:
    Stream.create("cam", data=frame)
    with running(module, {"sname_in": "cam", "sname_out": "out", "GPUindex": 0} | values):
        outputs, latencies, _ = drive("cam", "out", frame[None], 1000, 1000, SPIN)
    check(outputs[0][part], exact, 1e-4)
    return [module, "x".join(map(str, frame.shape)), *percentiles([latencies])]


def in_loops() -> None:
    (frame, dark), (base, image) = sensor_frame(80, 10), speckle_pair()
    points, (reference, batch) = scattered_points(15), image_batch((256, 64, 64))
    for name, data in {"dark": dark, "base": base, "points": points, "ref": reference}.items():
        Stream.create(name, data=data)
    sensor = {"n_lenslet": 80, "n_pixel": 10, "sname_dark": "dark"}
    tracker = {"sname_base": "base", "sname_points": "points", "track": False}
    rows = [
        _loop_row("centroider", sensor, frame, Centroider(80, 10, dark=dark)(frame).slopes, ...),
        _loop_row(
            "normxcorr", tracker, image, NormXCorr(base, points, 15)(image).peak, np.s_[:, 2]
        ),
        _loop_row("xcorr", {"sname_ref": "ref"}, batch, XCorr(reference)(batch).score, np.s_[:, 0]),
    ]
    title = "On the GPU, stream to stream at 1 kHz, µs, default settings."
    report(title, ("", "frame", "p50", "p99", "p99.9"), rows)


def main() -> None:
    with private_folder():
        in_loops()
    from_python()


if __name__ == "__main__":
    main()
