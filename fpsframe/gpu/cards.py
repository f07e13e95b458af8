"""One card, for which a want of memory is an error that gives the sizes."""

import functools
import re
from collections.abc import Callable
from typing import Any, Self

from ..errors import FpsError

# How CuPy's pools, CUDA's runtime, its driver and its libraries each say it.
_NO_MEMORY = re.compile(
    r"Out of memory allocating (?P<bytes>[\d,]+) bytes"
    r"|cudaErrorMemoryAllocation|CUDA_ERROR_OUT_OF_MEMORY|CU\w+_ALLOC_FAILED"
)


@functools.cache
def nvml_handle(bus: str) -> Any:
    import pynvml

    pynvml.nvmlInit()
    return pynvml.nvmlDeviceGetHandleByPciBusId(bus)


class Card:
    """Stands for a `cupy.cuda.Device`, by default the current one. Work on it inside `with`."""

    def __init__(self, number: int | None = None) -> None:
        import cupy

        self._device = cupy.cuda.Device(number)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._device, name)

    def __enter__(self) -> Self:
        self._switch(self._device.__enter__)
        return self

    def __exit__(self, *failure: Any) -> None:
        self._switch(self._device.__exit__, *failure)
        if not isinstance(failure[1], FpsError | None):
            self._raise_if_full(failure[1])

    def _switch(self, way: Callable[..., object], *arguments: Any) -> None:
        try:
            way(*arguments)
        except Exception as error:  # the first switch to a card starts CUDA, which takes memory
            self._raise_if_full(error)
            raise

    def _raise_if_full(self, error: BaseException) -> None:
        if found := _NO_MEMORY.search(str(error)):
            import pynvml

            # CUDA cannot be asked, since there may have been no room to start it.
            memory = pynvml.nvmlDeviceGetMemoryInfo(nvml_handle(self.pci_bus_id))
            wanted = f"{found['bytes']} bytes more" if found["bytes"] else "CUDA's own needs"
            raise FpsError(
                f"GPU {self.id} has no room for {wanted}: "
                f"{memory.free:,} of its {memory.total:,} bytes are free"
            ) from None
