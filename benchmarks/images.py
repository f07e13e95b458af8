"""The centroider and the correlators on the CPU, called from Python, beside their peers.

Needs the `peers` extra. One thread on each side; every result is checked against the peer's.
pyvale, which brings Qt and VTK with it, is timed too if it is installed.
"""

import tempfile
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
from floors import correlating, reading
from fpsframe.modules.centroider import Centroider
from fpsframe.modules.normxcorr import NormXCorr
from fpsframe.modules.xcorr import XCorr
from harness import check, median_seconds, report
from scipy import ndimage

SENSORS = [(20, 8), (13, 7), (40, 6), (80, 10)]
CORRSIZES = [5, 8, 12, 15, 31]
BATCHES = [(256, 64, 64), (256, 60, 52), (1, 512, 512)]
THRESHOLD = 30


def sensor_frame(n: int, p: int) -> tuple[Any, Any]:
    rng = np.random.default_rng(n)
    dark = rng.integers(90, 110, (n * p, n * p)).astype(np.float32)
    return rng.integers(100, 4000, dark.shape, np.uint16), dark


def speckle_pair(side: int = 1024) -> tuple[Any, Any]:
    rng = np.random.default_rng(0)
    scene = ndimage.gaussian_filter(rng.standard_normal((side, side)), 1.2)
    moved = ndimage.shift(scene, (-1.3, 2.4)) + 0.005 * rng.standard_normal(scene.shape)
    base, image = (np.uint8(np.clip(128 + 150 * array, 0, 255)) for array in (scene, moved))
    return base, image


def scattered_points(c: int, side: int = 1024) -> Any:
    return np.random.default_rng(c).integers(2 * c + 8, side - 2 * c - 8, (1000, 2))


def image_batch(shape: tuple[int, int, int]) -> tuple[Any, Any]:
    rng = np.random.default_rng(shape)
    reference = rng.integers(0, 200, shape[1:], np.uint8)
    return reference, reference + rng.integers(0, 56, shape, np.uint8)


def by_pyrtc(frame: Any, dark: Any, n: int, p: int) -> Callable[[], Any]:
    from pyrtc.slopes_process import compute_slopes_shwfs_optim_numba as slopes_of

    corrected, slopes, zeros = np.empty_like(dark), *np.zeros((2, 2 * n, n), np.float32)
    across = np.meshgrid(*[np.arange(p, dtype=np.float32) - np.float32((p - 1) / 2)] * 2)[0]
    settings = (np.float32(THRESHOLD), np.float32(p), across, 0, 0, p)
    return lambda: slopes_of(np.subtract(frame, dark, out=corrected), slopes, zeros, *settings)


def centroiders() -> None:
    rows = []
    for n, p in SENSORS:
        frame, dark = sensor_frame(n, p)
        ours, peer = (
            partial(Centroider(n, p, THRESHOLD, dark=dark), frame),
            by_pyrtc(frame, dark, n, p),
        )
        # pyRTC zeroes what is under the threshold, where we subtract it: alike to about 2%.
        check(ours().slopes, peer(), 0.05)
        floor = reading(frame.nbytes + dark.nbytes, 100)
        us = median_seconds({"ours": ours, "peer": peer, "floor": floor}) * 1e6
        rows.append([f"{n}x{n}x{p}", *us[:2], us[1] / us[0], us[2] / 100])
    columns = ("", "ours", "pyRTC", "gain", "floor")
    report("Centroider, uint16 with dark and threshold, µs.", columns, rows)


def by_opencv(base: Any, image: Any, points: Any, c: int) -> Any:
    import cv2

    cv2.setNumThreads(1)
    peaks = np.empty(len(points))
    for n, (x, y) in enumerate(points.tolist()):
        window = base[y - 2 * c : y + 2 * c + 1, x - 2 * c : x + 2 * c + 1]
        template = image[y - c : y + c + 1, x - c : x + c + 1]
        peaks[n] = cv2.minMaxLoc(cv2.matchTemplate(window, template, cv2.TM_CCOEFF_NORMED))[1]
    return peaks


def trackers() -> None:
    (base, image), rows = speckle_pair(), []
    for c in CORRSIZES:
        points = scattered_points(c)
        jobs = {
            "quadratic": partial(NormXCorr(base, points, c, "quadratic", track=False), image),
            "OpenCV": partial(by_opencv, base, image, points, c),
            "floor": correlating(len(points), (4 * c + 1) ** 2),
            "gradient": partial(NormXCorr(base, points, c, track=False), image),
            "set-up": partial(NormXCorr, base, points, c),
        }
        check(jobs["quadratic"]().peak, jobs["OpenCV"](), 1e-3)
        check(np.nanmean(jobs["gradient"]().shift, axis=0), np.array([2.4, -1.3]), 3e-3)
        ms = median_seconds(jobs) * 1e3
        rows.append([c, *ms[:2], ms[1] / ms[0], *ms[2:]])
    columns = ("c", "quadratic", "OpenCV", "gain", "floor", "gradient", "set-up")
    report(
        "normxcorr, 1000 points of a uint8 image, ms. OpenCV's is to whole pixels.", columns, rows
    )


def subset_fits(c: int = 15, step: int = 10) -> None:
    """pyvale works from set-up to a file in one call, so ours does the same."""
    from pyvale import dic

    (base, image), margin = speckle_pair(400), 2 * c + 8
    region = np.zeros(base.shape, bool)
    region[margin:-margin, margin:-margin] = True
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        settings = {"subset_size": 2 * c + 1, "subset_step": step, "max_displacement": c}
        settings |= {"num_threads": 1, "output_basepath": folder, "output_binary": True}
        peer = partial(dic.calculate_2d, base, image, region, [200, 200], print_level=0, **settings)
        peer()
        theirs = dic.import_2d(f"{folder}/dic_results_*", ",", binary=True, print_level=0)
        points = np.column_stack([theirs.ss_x.ravel(), theirs.ss_y.ravel()])
        prepared = partial(NormXCorr(base, points, c, track=False), image)
        check(prepared().shift, np.column_stack([theirs.u_px.ravel(), theirs.v_px.ravel()]), 0.02)
        jobs = {
            "ours": lambda: np.save(f"{folder}/ours", NormXCorr(base, points, c)(image).shift),
            "pyvale": peer,
            "prepared": prepared,
        }
        ms = median_seconds(jobs) * 1e3
    row = [len(points), *ms[:2], ms[1] / ms[0], ms[2]]
    columns = ("points", "ours", "pyvale", "gain", "ours, a further image")
    report(f"Affine subsets, c = {c}, from set-up to a binary file, ms.", columns, [row])


def by_pyfftw(reference: Any, images: Any) -> Callable[[], Any]:
    """Image by image, which keeps its arrays in the cache and is its quickest."""
    import pyfftw

    rows, columns = reference.shape
    padded_shape = [pyfftw.next_fast_len(2 * length) for length in reference.shape]
    options = {"planner_effort": "FFTW_MEASURE", "threads": 1}
    forward = pyfftw.builders.rfft2(pyfftw.empty_aligned(padded_shape, np.float32), **options)
    backward = pyfftw.builders.irfft2(forward.output_array.copy(), padded_shape, **options)
    forward.input_array[:] = 0
    corner = forward.input_array[:rows, :columns]

    def transform(image: Any) -> Any:
        corner[:] = image
        np.subtract(corner, corner.mean(), out=corner)
        forward.execute()
        return forward.output_array

    spectrum = transform(reference).conj() / np.float32(np.prod(padded_shape))
    own = float(np.square(corner).sum())

    def scores() -> Any:
        peaks = np.empty(len(images))
        for n, image in enumerate(images):
            np.multiply(transform(image), spectrum, out=backward.input_array)
            backward.execute()
            peaks[n] = backward.output_array.max() / own
        return np.minimum(peaks, 1 / peaks)

    return scores


def matchers() -> None:
    rows = []
    for shape in BATCHES:
        reference, images = image_batch(shape)
        jobs = {
            "score": partial(XCorr(reference, shift=False), images),
            "pyFFTW": by_pyfftw(reference, images),
            "floor": correlating(len(images), 4 * reference.size),
            "shift": partial(XCorr(reference), images),
        }
        check(jobs["score"]().score, jobs["pyFFTW"](), 1e-4)
        ms = median_seconds(jobs) * 1e3
        rows.append(["x".join(map(str, shape)), *ms[:2], ms[1] / ms[0], *ms[2:]])
    report("xcorr, uint8, ms.", ("", "score", "pyFFTW", "gain", "floor", "score and shift"), rows)


def main() -> None:
    centroiders()
    trackers()
    if find_spec("pyvale"):
        subset_fits()
    matchers()


if __name__ == "__main__":
    main()
