"""Ties a step's input arrays to streams."""

import functools
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import FpsError
from ..folder import is_file_at
from ..native.bound import Bound
from ..native.compiler import compiled
from ..native.memory import CACHE_LINE, aligned_zeros
from ..streams.catalog import StreamInfo, stream_info, stream_path
from ..streams.mapping import Mapping, open_mapping
from .stage import Feed


@compiled
def _convert(source: NDArray[Any], target: NDArray[Any]) -> None:
    for i in range(source.size):
        target[i] = source[i]


@compiled
def _look_up(source: NDArray[Any], target: NDArray[Any], table: NDArray[Any]) -> None:
    for i in range(source.size):
        target[i] = table[source[i]]


@functools.cache
def _float16_table() -> NDArray[np.float32]:
    """numba has no float16 arrays."""
    return np.arange(2**16, dtype=np.uint16).view(np.float16).astype(np.float32)


class Tap:
    """One input stream. `array` is None for a trigger whose pixels are not wanted.

    A calibration, such as a dark, is copied only when it changes, and through a second buffer: if
    its writer is caught in mid-frame, the step still has the old one whole.
    """

    def __init__(
        self, key: str, source: StreamInfo, array: NDArray[Any] | None, *, calibration: bool
    ) -> None:
        self.key, self.source, self.calibration = key, source, calibration
        self.path: Path = stream_path(source.name)
        self.mapping: Mapping = open_mapping(self.path)
        if not self.fits(self.mapping.shape, self.mapping.dtype.name):
            raise FpsError(f"{key}: stream {source.name!r} changed its shape during the set-up")
        self.refused_inode = 0
        self._landing, self._converter = array, None
        if array is not None and (calibration or array.dtype != source.dtype):
            half = source.dtype == "float16"
            self._landing = aligned_zeros(array.size, np.uint16 if half else source.dtype)
            arrays = (self._landing, array.ravel(), *([_float16_table()] if half else []))
            self._converter = Bound(_look_up if half else _convert, *arrays)
        if calibration:
            self.mapping.port.seen = -1  # it may have changed since RUN read it

    def fits(self, shape: tuple[int, ...], dtype: str) -> bool:
        return (shape, dtype) == (self.source.shape, self.source.dtype)

    def feed(self) -> Feed:
        return Feed(
            port=self.mapping.address,
            target=0 if self._landing is None else self._landing.ctypes.data,
            convert=self._converter.address if self._converter else 0,
            # A value as small as a flux costs no more to copy than to check.
            every_step=not self.calibration or self.mapping.pixels.nbytes <= CACHE_LINE,
        )

    def is_current(self) -> bool:
        return is_file_at(self.path, self.mapping.inode)

    def successor(self) -> StreamInfo | None:
        """The stream that has taken this one's place, once it is ready to be used."""
        if self.is_current():
            return None
        try:
            found = stream_info(self.source.name)
        except (FpsError, OSError):
            return None
        # A calibration that has never been written is only zeros.
        unready = found.inode == self.refused_inode or (self.calibration and not found.cnt0)
        return None if unready else found

    def follow(self) -> None:
        """Move to the successor, if it still fits. What it holds has not been seen."""
        mapping = open_mapping(self.path)
        if self.fits(mapping.shape, mapping.dtype.name):
            mapping.port.seen = 0
            mapping.port.preferred_semaphore = self.mapping.port.preferred_semaphore
            self.mapping = mapping
