"""Which GPUs there are, and why one cannot be used."""

import ctypes
import importlib.util
from pathlib import Path
from typing import NamedTuple

from ..errors import NotFound
from .cards import Card


class Gpu(NamedTuple):
    number: int
    name: str
    memory_bytes: int
    multiprocessors: int
    capability: str


def gpu_number(index: int) -> int | None:
    """A `GPUindex` as kernels take it: -1, and milk's 99, mean the CPU."""
    return None if index in (-1, 99) else index


def driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def driver_function(name: str) -> int:
    """The address of a CUDA driver call, for `call_c` in a compiled step."""
    return ctypes.cast(getattr(driver(), name), ctypes.c_void_p).value or 0


def why_unavailable(number: int) -> str | None:
    """What can be told without starting CUDA, which takes too long for a CONF."""
    reasons = []
    try:
        driver()
    except OSError:
        reasons.append("this machine has no NVIDIA driver")
    if importlib.util.find_spec("cupy") is None:
        reasons.append("CuPy is not installed (use the extra cuda12 or cuda13)")
    cards = len(list(Path("/dev").glob("nvidia[0-9]*")))
    if 0 < cards <= number:
        reasons.append(f"this machine has {cards}, numbered from 0")
    return f"GPU {number} is not available: {', and '.join(reasons)}" if reasons else None


def open_gpu(number: int) -> Card:
    """The card, or an error that says what is missing."""
    if reason := why_unavailable(number):
        raise NotFound(reason)
    import cupy

    try:
        count = cupy.cuda.runtime.getDeviceCount()
    except cupy.cuda.runtime.CUDARuntimeError as error:
        raise NotFound(f"GPU {number} is not available: {error}") from None
    if not 0 <= number < count:
        raise NotFound(f"GPU {number} is not available: CUDA sees {count}, numbered from 0")
    return Card(number)


def list_gpus() -> list[Gpu]:
    """Raises NotFound, with the reason, if there is none."""
    open_gpu(0)
    import cupy

    runtime = cupy.cuda.runtime
    cards = map(runtime.getDeviceProperties, range(runtime.getDeviceCount()))
    return [
        Gpu(
            number,
            card["name"].decode(),
            card["totalGlobalMem"],
            card["multiProcessorCount"],
            f"{card['major']}.{card['minor']}",
        )
        for number, card in enumerate(cards)
    ]
