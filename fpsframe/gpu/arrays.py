"""Arrays as kernels take them: NumPy's, or any with `__cuda_array_interface__`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import BadInput


def _is_on_card(array: object) -> bool:
    return hasattr(array, "__cuda_array_interface__")


def _usable(array: Any, what: str) -> Any:
    """Contiguous, and of a dtype that compiled code can read. No value changes."""
    if array.dtype.kind not in "biuf":
        raise BadInput(f"{what} has dtype {array.dtype}, which is not real")
    widened = {"?": np.uint8, "e": np.float32, "g": np.float64}.get(array.dtype.char)
    return array.astype(widened or array.dtype.newbyteorder("="), order="C", copy=False)


def to_host(array: Any) -> NDArray[Any]:
    if _is_on_card(array):
        import cupy

        array = cupy.asarray(array).get()
    return np.asarray(array, order="C")


def on_host(array: Any, what: str) -> NDArray[Any]:
    usable: NDArray[Any] = _usable(to_host(array), what)
    return usable


def on_card(array: Any, what: str) -> Any:
    """On the current device. An array that is there already is not copied."""
    import cupy

    return _usable(cupy.asarray(array if _is_on_card(array) else on_host(array, what)), what)


def within_reach(array: Any, what: str, device: Any) -> Any:
    """On the host; but given a CuPy device, an array that is on the card stays there."""
    if device is None or not _is_on_card(array):
        return on_host(array, what)
    with device:
        return on_card(array, what)
