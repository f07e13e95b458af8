"""The centroider and the correlators on a GPU, beside the same work in plain CuPy."""

from collections.abc import Callable
from functools import partial
from typing import Any

import cupy
import numpy as np
from fpsframe.modules.centroider import Centroider
from fpsframe.modules.correlation.fft import good_length
from fpsframe.modules.normxcorr import NormXCorr
from fpsframe.modules.xcorr import XCorr
from harness import check, median_seconds, report
from images import THRESHOLD, image_batch, scattered_points, sensor_frame, speckle_pair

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


def _row(name: str, ours: Job, field: str, peer: Job, fuller: Job | None = None) -> list[object]:
    check(getattr(ours(), field), peer(), 1e-4)
    us = median_seconds({"ours": ours, "peer": peer} | ({"fuller": fuller} if fuller else {})) * 1e6
    return [name, *us[:2], us[1] / us[0], us[2] if fuller else None]


def main() -> None:
    rows = []
    for n, p in ((20, 8), (80, 10)):
        frame, dark = sensor_frame(n, p)
        ours = partial(Centroider(n, p, THRESHOLD, dark=dark, gpu=0), frame)
        rows.append(
            _row(f"centroider {n}x{n}x{p}", ours, "slopes", _plain_slopes(frame, dark, n, p))
        )
    base, image = speckle_pair()
    for c in (5, 15, 31):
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
    for shape in ((4096, 64, 64), (1, 512, 512)):
        reference, images = image_batch(shape)
        score, shift = (partial(XCorr(reference, shift, gpu=0), images) for shift in (False, True))
        name = f"xcorr {'x'.join(map(str, shape))}"
        rows.append(_row(name, score, "score", _plain_scores(reference, images), shift))
    columns = ("", "ours", "CuPy", "gain", "with gradient or shift")
    report(
        "On the GPU, µs, from host memory to host memory unless it says otherwise.", columns, rows
    )


if __name__ == "__main__":
    main()
