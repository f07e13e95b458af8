"""Choosing where one process does its product."""

from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from .cpu import CpuProduct

if TYPE_CHECKING:
    from .gpu import GpuProduct


def local_product(
    weights: NDArray[Any], gpu: int | None, path: str, threads: int
) -> "CpuProduct | GpuProduct":
    if gpu is None:
        return CpuProduct(weights, threads)
    from .gpu import GpuProduct

    return GpuProduct(weights, gpu, path)
