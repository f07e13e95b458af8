"""Ties a step's input arrays to streams."""

import ctypes
import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import FpsError
from ..native.bound import Bound
from ..native.compiler import compiled
from ..native.memory import CACHE_LINE, aligned_zeros
from ..streams.catalog import StreamInfo, stream_path
from ..streams.mapping import Mapping, open_mapping
from ..streams.ownership import run_writer
from ..streams.port import Stamp
from ..waits import wait_until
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


def _request_spool(mapping: Mapping) -> None:
    mapping.spool.request()
    if run_writer(mapping.inode):  # it looks ten times a second; others at each frame
        wait_until(lambda: mapping.spool.is_fed, 0.5)


class Tap:
    """One input stream. `array` is None for a trigger whose pixels are not wanted.

    A calibration, such as a dark, is copied only when it changes, and through a second buffer: if
    its writer is caught in mid-frame, the step still has the old one whole.
    """

    def __init__(
        self,
        key: str,
        source: StreamInfo,
        array: NDArray[Any] | None,
        converts: bool,
        stamp: Stamp,
        *,
        calibration: bool,
        in_order: bool = False,
        counts_when_blank: bool = False,
    ) -> None:
        self.key, self.source, self.calibration = key, source, calibration
        self.path = stream_path(source.name)
        self._array, self._converts = array, converts
        self._stamp, self._in_order, self._counts_when_blank = stamp, in_order, counts_when_blank
        self._refused: Mapping | None = None  # kept open, so that its inode is not reused
        mapping = open_mapping(self.path)
        if not self.fits(mapping):
            raise FpsError(f"{key}: stream {source.name!r} changed its shape during the set-up")
        self._attach(mapping)
        if calibration:
            mapping.port.seen = -1  # it may have changed since RUN read it

    def _attach(self, mapping: Mapping) -> None:
        if self._in_order:
            _request_spool(mapping)
        array, half = self._array, mapping.dtype == np.float16
        self.mapping, self._landing, self._converter = mapping, array, None
        if array is not None and (self.calibration or array.dtype != mapping.dtype):
            self._landing = aligned_zeros(array.size, np.uint16 if half else mapping.dtype)
            arrays = (self._landing, array.ravel(), *([_float16_table()] if half else []))
            self._converter = Bound(_look_up if half else _convert, *arrays)

    def fits(self, mapping: Mapping) -> bool:
        if self._array is None:
            return True
        convertible = self._converts and np.can_cast(mapping.dtype, self._array.dtype, "same_kind")
        same_dtype = mapping.dtype == self.source.dtype
        return mapping.shape == self._array.shape and bool(convertible or same_dtype)

    def feed(self) -> Feed:
        return Feed(
            port=self.mapping.address,
            target=0 if self._landing is None else self._landing.ctypes.data,
            convert=self._converter.address if self._converter else 0,
            # A value as small as a flux costs no more to copy than to check.
            every_step=not self.calibration or self.mapping.pixels.nbytes <= CACHE_LINE,
            in_order=self._in_order,
            stamp=ctypes.addressof(self._stamp),
        )

    def is_current(self) -> bool:
        return self.mapping.is_at(self.path)

    def successor(self) -> Mapping | None:
        """The stream that has taken this one's place, once it is ready to be used."""
        if self.is_current() or (self._refused and self._refused.is_at(self.path)):
            return None
        try:
            found = open_mapping(self.path)
        except (FpsError, OSError):
            return None
        # A calibration that has never been written is only zeros.
        is_ready = found.header.cnt0 or self._counts_when_blank or not self.calibration
        return found if is_ready else None

    def follow(self, successor: Mapping) -> None:
        is_blank = self._counts_when_blank and not successor.header.cnt0
        successor.port.seen = -1 if is_blank else 0  # whatever it holds is new
        successor.port.preferred_semaphore = self.mapping.port.preferred_semaphore
        self._attach(successor)

    def refuse(self, successor: Mapping) -> None:
        self._refused = successor
