"""The CPU MVM kernel beside OpenBLAS, one thread each, from compiled code and from Python."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.linalg  # noqa: F401 - loads the OpenBLAS that numba calls
from floors import read
from fpsframe.modules.mvm.kernel import MVM, apply
from harness import check, report
from threadpoolctl import threadpool_info, threadpool_limits

from fpsframe import compiled
from fpsframe.native.memory import aligned_zeros

SIZES = [(100, 256), (144, 242), (188, 25600), (931, 3907), (1377, 2480), (2500, 14400)]
ROUNDS = 9
MASKED_SHARE = 0.35


@compiled(checked=False)
def _ours(plan: int, x: Any, out: Any, repeats: int) -> None:
    for _ in range(repeats):
        apply(plan, x, 1.0, out)


@compiled(checked=False)
def _openblas(modes: Any, x: Any, out: Any, repeats: int) -> None:
    for _ in range(repeats):
        np.dot(modes, x, out)


def _from_python(function: Callable[[Any], Any], x: Any, repeats: int) -> None:
    for _ in range(repeats):
        function(x)


def _row(rows: int, columns: int) -> list[object]:
    rng = np.random.default_rng(rows)
    modes, x = aligned_zeros((rows, columns), np.float32), rng.standard_normal(columns, np.float32)
    modes[:] = rng.standard_normal(modes.shape, np.float32)
    mask, out = rng.random(columns) > MASKED_SHARE, np.zeros(rows, np.float32)
    kernels = {
        "dense": MVM(modes),
        "masked": MVM(modes, mask=mask),
        "float16": MVM(modes, precision="float16"),
        "both": MVM(modes, mask=mask, precision="float16"),
    }
    for name, kernel in kernels.items():
        exact = modes.astype(float) @ (x * mask if name in ("masked", "both") else x)
        check(kernel(x), exact, 1e-3 if name in ("float16", "both") else 1e-5)
    jobs: dict[str, Callable[[int], None]] = {
        **{name: lambda n, k=kernel: _ours(k.plan, x, out, n) for name, kernel in kernels.items()},
        "openblas": lambda n: _openblas(modes, x, out, n),
        "floor": lambda n: read(modes.ravel(), out, n),
        "call": lambda n: _from_python(kernels["dense"], x, n),
        "numpy": lambda n: _from_python(modes.dot, x, n),
    }
    repeats, times = max(8, 10**8 // modes.size), {name: [] for name in jobs}
    for _ in range(ROUNDS):
        for name, job in jobs.items():
            job(2)
            began = time.perf_counter()
            job(repeats)
            times[name].append((time.perf_counter() - began) / repeats * 1e6)
    us = {name: float(np.median(values)) for name, values in times.items()}
    gains = [us["openblas"] / us[name] for name in kernels]
    return [
        f"{rows}x{columns}",
        *(us[name] for name in ("dense", "openblas", "floor")),
        *gains,
        us["call"],
        us["numpy"],
    ]


def main() -> None:
    with threadpool_limits(1):
        rows = [_row(*size) for size in SIZES]
    blas = {f"{pool['version']} {pool.get('architecture')}" for pool in threadpool_info()}
    report(
        f"MVM kernel, µs, beside OpenBLAS {' and '.join(sorted(blas))}. Masked: 35% of the pixels.",
        (
            *("size", "ours", "OpenBLAS", "floor"),
            *("gain", "masked", "float16", "both"),
            *("MVM(x)", "ndarray.dot"),
        ),
        rows,
    )


if __name__ == "__main__":
    main()
