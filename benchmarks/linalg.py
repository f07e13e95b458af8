"""`pinv` and `pca` beside NumPy, or with --gpu beside CuPy: `linalg.py [--gpu] [ROWSxCOLUMNS...]`.

Both sides take float32 from host memory and give it back there, with the same cut-off, and on the
CPU with one thread.
"""

import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from fpsframe.modules.linalg import pca, pinv
from harness import check, median_seconds, report
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from fpsframe.gpu.arrays import to_host

# As planes × pixels: KalAO, AO3k, two in between, and the largest both ways round.
PINV_SIZES = ("144x242", "188x25600", "931x3907", "1377x2480", "2500x14400", "14400x2500")
PCA_SIZES = ("200x256", "1000x4096", "10000x1024")
SVDLIM, PCA_MODES = 0.01, 50
_LONG_SECONDS = 2


def _matrix(size: str) -> NDArray[np.float32]:
    """The weakest tenth of its modes is well below the cut-off, so that both sides drop it."""
    rows, columns = map(int, size.split("x"))
    rng, short = np.random.default_rng(0), min(rows, columns)
    strengths = np.geomspace(1, 0.1, short, dtype=np.float32)
    strengths[-short // 10 :] = 1e-3
    mixing = np.linalg.qr(rng.standard_normal((short, short), np.float32)).Q * strengths
    wide = mixing @ rng.standard_normal((short, max(rows, columns)), np.float32)
    return np.ascontiguousarray(wide if rows <= columns else wide.T)


def _milliseconds(jobs: dict[str, Callable[[], Any]], exact: NDArray[Any]) -> list[float]:
    """Each of ours is held to 1e-4. Jobs that take seconds need no warming up, and run once."""
    first = []
    for name, job in jobs.items():
        began = time.perf_counter()
        result = job()
        first.append(time.perf_counter() - began)
        check(result, exact, 1e-2 if name == "peer" else 1e-4)  # CuPy's SVD is in float32
    seconds = first if min(first) > _LONG_SECONDS else median_seconds(jobs, rounds=3)
    return [1000 * float(each) for each in seconds]


def _pinv_row(size: str, xp: Any, gpu: int | None) -> list[object]:
    matrix = _matrix(size)
    exact = to_host(xp.linalg.pinv(xp.asarray(matrix, np.float64), SVDLIM)).T
    jobs = {
        "peer": lambda: to_host(xp.linalg.pinv(xp.asarray(matrix), SVDLIM)).T,
        "gram": lambda: pinv(matrix, SVDLIM, details=False, gpu=gpu).inverse,
        "details": lambda: pinv(matrix, SVDLIM, gpu=gpu).inverse,
        "svd": lambda: pinv(matrix, SVDLIM, method="svd", details=False, gpu=gpu).inverse,
    }
    peer, *ours = _milliseconds(jobs, exact)
    return [size, peer, *(cell for each in ours for cell in (each, peer / each))]


def _plain_residual(frames: NDArray[Any], xp: Any) -> NDArray[Any]:
    centred = xp.asarray(frames)
    centred = centred - centred.mean(axis=0)
    left, values, right = xp.linalg.svd(centred, full_matrices=False)
    return to_host(centred - left[:, :PCA_MODES] * values[:PCA_MODES] @ right[:PCA_MODES])


def _pca_row(size: str, xp: Any, gpu: int | None) -> list[object]:
    frames = _matrix(size)
    jobs = {
        "peer": lambda: _plain_residual(frames, xp),
        "gram": lambda: pca(frames, PCA_MODES, gpu=gpu).residual,
    }
    peer, ours = _milliseconds(jobs, _plain_residual(frames.astype(float), xp))
    return [size, peer, ours, peer / ours]


def main(gpu: int | None = None, sizes: Sequence[str] = ()) -> None:
    xp: Any = np
    if gpu is not None:
        import cupy as xp
    with threadpool_limits(1 if gpu is None else None):
        report(
            f"pinv, ms, beside {xp.__name__}.linalg.pinv. Details: also the vectors and the check.",
            ("size", "peer", "gram", "gain", "with details", "gain", "svd", "gain"),
            [_pinv_row(size, xp, gpu) for size in sizes or PINV_SIZES],
        )
        report(
            f"pca, {PCA_MODES} modes and the residual, ms, beside {xp.__name__}.linalg.svd.",
            ("size", "peer", "gram", "gain"),
            [_pca_row(size, xp, gpu) for size in sizes or PCA_SIZES],
        )


if __name__ == "__main__":
    main(0 if "--gpu" in sys.argv else None, [word for word in sys.argv[1:] if word != "--gpu"])
