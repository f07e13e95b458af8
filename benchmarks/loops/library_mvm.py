"""The MVM's peers, as compiled steps in the same loop: OpenBLAS, and milk's GPU recipe.

The recipe copies the input to the card, calls `cublasSgemv`, copies the result and the product of
the reference back, and subtracts one from the other.
"""

import ctypes
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from fpsframe import Module, Run, Step, compiled, param
from fpsframe.gpu.devices import driver_function, open_gpu
from fpsframe.native.memory import call_c

_TRANSPOSE = 1

module = Module(
    "Multiply by a library",
    {
        "sname_in": param.input_stream("Frames"),
        "sname_modes": param.input_stream("Matrix (N, pixels)"),
        "sname_outmodesval": param.output_stream("Result"),
        "GPUindex": param.gpu_index(),
    },
)


@compiled(checked=False)
def with_openblas(p: Any, modes: Any, frame: Any, out: Any) -> None:
    np.dot(modes, frame, out)


@compiled(checked=False)
def with_cublas(
    p: Any, calls: Any, card: Any, scalars: Any, frame: Any, ref: Any, out: Any
) -> None:
    to_card, gemv, to_host = calls
    handle, modes, x, y, card_ref = card
    one, zero = scalars.ctypes.data, scalars[1:].ctypes.data
    n, m = out.size, frame.size
    failed = call_c(to_card, (x, frame.ctypes.data, frame.nbytes))
    failed |= call_c(gemv, (handle, _TRANSPOSE, m, n, one, modes, m, x, 1, zero, y, 1))
    failed |= call_c(to_host, (out.ctypes.data, y, out.nbytes))
    failed |= call_c(to_host, (ref.ctypes.data, card_ref, ref.nbytes))
    if failed:
        raise RuntimeError("a CUDA call failed")
    for k in range(n):
        out[k] -= ref[k]


def _cublas_function(name: str) -> int:
    """From the copy of cuBLAS that CuPy has loaded."""
    mapped = Path("/proc/self/maps").read_text().split()
    library = next(word for word in mapped if "/libcublas.so" in word)
    return ctypes.cast(getattr(ctypes.CDLL(library), name), ctypes.c_void_p).value or 0


@module.run
def run(run: Run) -> Step:
    frame = run.input("sname_in").ravel()
    out = run.output("sname_outmodesval", (1, run.source("sname_modes").shape[0])).ravel()

    def build(modes: Any) -> Step:
        if run.gpu is None:
            return Step(with_openblas, modes, frame, out)
        import cupy

        device = open_gpu(run.gpu)
        device.use()
        arrays = [cupy.asarray(array) for array in (modes, frame, out, np.zeros_like(out))]
        card = (device.cublas_handle, *(array.data.ptr for array in arrays))
        to_card, to_host = map(driver_function, ("cuMemcpyHtoD_v2", "cuMemcpyDtoH_v2"))
        calls = (to_card, _cublas_function("cublasSgemv_v2"), to_host)
        keeper = ExitStack()
        keeper.callback(arrays.clear)
        scalars = np.array([1, 0], np.float32)
        return Step(with_cublas, calls, card, scalars, frame, out.copy(), out).holding(keeper)

    return run.prepared(build, "sname_modes")
