"""`Stream`: a handle on a named array in shared memory."""

import collections.abc
import math
import os
import time
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from ..errors import BadFile, BadInput, NotFound, Refused, Timeout
from ..native.compiler import load_now
from ..native.libc import MILLISECOND, SECOND, SEMAPHORE_BYTES
from . import backlog, catalog, layout, reading, waiting, writing
from .keywords import Commented, Keywords, KeywordValue
from .mapping import KEYWORD_SLOTS, SEMAPHORES, Mapping, create_mapping, new_header, open_mapping

_WAIT_SLICE = 20 * MILLISECOND  # how soon a wait notices Ctrl-C or a re-created stream
_RECREATION_SECONDS = 0.2  # milk removes a stream before it makes the new one

load_now(writing.publish, 6)
load_now(reading.take, 3)
load_now(reading.release_semaphore, 1)
load_now(waiting.await_frame, 4)


class Semaphore(NamedTuple):
    value: int
    reader: int | None
    writer: int | None


class TraceEntry(NamedTuple):
    """A writer behind the newest frame, with the stream and frame that triggered it."""

    pid: int
    triggermode: int
    trigger_inode: int
    trigger_cnt0: int
    started_ns: int
    published_ns: int


class Stream:
    """Opens an existing stream, and follows it when it is re-created. Use one handle per thread.

    Shapes are in NumPy order. Times are nanoseconds on CLOCK_TAI, as milk keeps them.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self.path = catalog.stream_path(name)
        self._mapping: Mapping | None = open_mapping(self.path)

    @classmethod
    def create(
        cls,
        name: str,
        shape: int | Sequence[int] | None = None,
        dtype: DTypeLike | None = None,
        *,
        data: ArrayLike | None = None,
        keywords: collections.abc.Mapping[str, KeywordValue | Commented] | None = None,
        keyword_slots: int = KEYWORD_SLOTS,
        semaphores: int = SEMAPHORES,
        history: int = 0,
        rolling: bool = False,
        version: str | None = None,
    ) -> Self:
        """Make a stream, in place of any of that name: zeros, or `data` as its first frame.

        `history` keeps that many frames in a circular buffer. A `rolling` cube is written one
        slice at a time. `version` defaults to `$FPSFRAME_STREAM_VERSION`, else 2.00.
        """
        path = catalog.stream_path(name)
        if data is not None:
            data = np.asarray(data)
            shape = data.shape if shape is None else shape
            dtype = dtype or (np.uint8 if data.dtype == bool else data.dtype)
        if shape is None:
            raise BadInput(f"stream {name!r} needs a shape or data")
        header = new_header(
            shape,
            dtype or np.float32,
            keyword_slots=max(keyword_slots, len(keywords or ())),
            semaphores=semaphores,
            history=history,
            rolling=rolling,
            version=version,
        )
        stream = cls.__new__(cls)
        stream.name, stream.path = name, path
        with create_mapping(path, header, replace=True) as mapping:
            Keywords(lambda: mapping.keywords).replace(keywords or {})
            if data is not None:
                frame = stream._conformed(data, mapping.shape, mapping.dtype)
                writing.publish(mapping.address, frame.ctypes.data, 0, 0, 0, 0)
                mapping.port.seen = 1
        stream._mapping = mapping
        return stream

    def _current(self, patience: float = _RECREATION_SECONDS) -> Mapping:
        if self._mapping is None:
            raise Refused(f"this handle on stream {self.name!r} is closed")
        if not self._mapping.is_at(self.path):
            give_up = time.monotonic() + patience
            while True:
                try:
                    self._mapping = open_mapping(self.path)
                    break
                except (NotFound, BadFile):
                    if time.monotonic() >= give_up:
                        raise
                    time.sleep(0.002)
            self._mapping.port.seen = 0  # whatever the new stream holds is unseen
        self._mapping.port.pid = os.getpid()  # it changes in a forked child
        return self._mapping

    def _conformed(self, data: ArrayLike, shape: tuple[int, ...], dtype: Any) -> NDArray[Any]:
        """`data` as the stream stores it. Only a float stream may round values."""
        array = np.asarray(data)
        if array.shape != shape and array.squeeze().shape != tuple(n for n in shape if n != 1):
            raise BadInput(f"stream {self.name!r} takes shape {shape}, not {array.shape}")
        if array.dtype == dtype:
            return np.ascontiguousarray(array)
        if array.dtype.kind in ("biufc" if dtype.kind == "c" else "biuf"):
            with np.errstate(all="ignore"):
                frame = array.astype(dtype, order="C")
            if dtype.kind in "fc":
                array, kept = np.isfinite(array), np.isfinite(frame)
            else:
                kept = frame
            if np.array_equal(array, kept):
                return frame
        raise BadInput(
            f"stream {self.name!r} holds {dtype}, which cannot hold these "
            f"{np.asarray(data).dtype} values: round or clip them first"
        )

    def write(self, data: ArrayLike, *, atime_ns: int = 0) -> None:
        """Publish a frame, acquired at `atime_ns` if given. A rolling cube takes one slice too."""
        mapping = self._current()
        mapping.spool.serve()
        if mapping.rolling and np.ndim(data) < 3:
            self._write_slice(mapping, data, atime_ns)
        else:
            frame = self._conformed(data, mapping.shape, mapping.dtype)
            writing.publish(mapping.address, frame.ctypes.data, atime_ns, 0, 0, 0)

    def _write_slice(self, mapping: Mapping, data: ArrayLike, atime_ns: int) -> None:
        frame = self._conformed(data, mapping.shape[1:], mapping.dtype)
        slices, at = mapping.shape[0], mapping.sections
        index = (mapping.header.cnt1 + 1) % slices
        now = time.clock_gettime_ns(time.CLOCK_TAI)
        writing.raise_flag(mapping.address)
        mapping.pixels[index] = frame.reshape(mapping.shape[1:])
        for offset, moment in ((at.slice_atimes, atime_ns or now), (at.slice_writetimes, now)):
            mapping.array(offset, (slices, 2), np.int64)[index] = divmod(moment, SECOND)
        mapping.array(at.slice_counts, (slices,), np.uint64)[index] = mapping.header.cnt0 + 1
        mapping.header.cnt1 = index
        writing.announce(mapping.address, atime_ns, 0, 0, 0)

    def read(self, timeout: float = 1.0) -> NDArray[Any]:
        """A whole copy of the newest frame. Times out only if the writer never leaves a gap."""
        mapping = self._current()
        frame = np.empty(mapping.shape, mapping.dtype)
        if reading.take(mapping.address, frame.ctypes.data, int(timeout * SECOND)) == reading.TORN:
            raise catalog.no_whole_frame(self.name, timeout)
        return frame

    def wait(self, timeout: float | None = None, *, spin: bool = False) -> NDArray[Any]:
        """A whole copy of the newest frame that this handle has not seen or found at opening.

        Raises TimeoutError. `spin` spends a core to save the wake-up.
        """
        if timeout is not None and math.isnan(timeout):
            raise BadInput("the timeout is not a number")
        deadline = time.monotonic_ns() + (math.inf if timeout is None else timeout * SECOND)
        manner = waiting.SPIN if spin else waiting.SLEEP
        while True:
            until = int(min(deadline, time.monotonic_ns() + _WAIT_SLICE))
            try:
                mapping = self._current(patience=0)
            except (NotFound, BadFile) as error:
                reasons = [str(error)]
                time.sleep(max(until - time.monotonic_ns(), 0) / SECOND)
            else:
                reasons = []
                frame = np.empty(mapping.shape, mapping.dtype)
                address, target = mapping.address, frame.ctypes.data
                arrived = waiting.await_frame(address, waiting.ON_SEMAPHORE, manner, until)
                if arrived and reading.take(address, target, _WAIT_SLICE) != reading.TORN:
                    mapping.port.arrival = time.monotonic_ns()
                    return frame
            if time.monotonic_ns() >= deadline:
                raise Timeout(f"no new frame in stream {self.name!r} for {timeout:g} s", reasons)

    def past(self, cnt0: int) -> NDArray[Any]:
        """A whole copy of the frame with that count, while the circular buffer still has it."""
        mapping = self._current()
        frame, newest = np.empty(mapping.shape, mapping.dtype), mapping.header.cnt0
        if 1 <= cnt0 <= newest and backlog.from_history(mapping.address, cnt0, frame.ctypes.data):
            return frame
        raise NotFound(
            f"stream {self.name!r} does not hold frame {cnt0}: "
            f"it keeps the last {mapping.port.history_length}, and its count is {newest}"
        )

    @property
    def shape(self) -> tuple[int, ...]:
        return self._current().shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._current().dtype

    @property
    def cnt0(self) -> int:
        """How many frames have been published."""
        return int(self._current().header.cnt0)

    @property
    def cnt1(self) -> int:
        """The slice written last, where the stream is a ring."""
        return int(self._current().header.cnt1)

    @property
    def cnt2(self) -> int:
        return int(self._current().header.cnt2)

    @property
    def seen(self) -> int:
        """The count of the frame that `read` or `wait` gave last."""
        return int((self._mapping or self._current()).port.seen)

    @property
    def atime_ns(self) -> int:
        header = self._current().header
        return int(header.atime_s * SECOND + header.atime_ns)

    @property
    def writetime_ns(self) -> int:
        header = self._current().header
        return int(header.writetime_s * SECOND + header.writetime_ns)

    @property
    def slice_counts(self) -> list[int]:
        """For a rolling cube, the count of the frame in each slice."""
        mapping = self._current()
        slices = mapping.shape[0] if mapping.rolling else 0
        return list(map(int, mapping.array(mapping.sections.slice_counts, (slices,), np.uint64)))

    @property
    def keywords(self) -> Keywords:
        return Keywords(lambda: self._current().keywords)

    @property
    def semaphores(self) -> list[Semaphore]:
        mapping = self._current()
        count, at = mapping.port.semaphore_count, mapping.sections
        values = mapping.array(at.semaphores, (count, SEMAPHORE_BYTES // 4), np.uint32)[:, 0]
        readers, writers = (
            [int(pid) if pid > 0 else None for pid in mapping.array(offset, (count,), np.int32)]
            for offset in (at.reader_pids, at.writer_pids)
        )
        return list(map(Semaphore, values.tolist(), readers, writers))

    @property
    def trace(self) -> list[TraceEntry]:
        """The writers behind the newest frame, from this stream's own back to the source."""
        mapping = self._current()
        kind = layout.TraceRecord * mapping.port.trace_length
        return [
            TraceEntry(
                record.procwrite_PID,
                record.triggermode,
                record.trigger_inode,
                record.cnt0,
                record.procstart_s * SECOND + record.procstart_ns,
                record.streamupdate_s * SECOND + record.streamupdate_ns,
            )
            for record in kind.from_buffer_copy(mapping.memory, mapping.sections.trace)
            if record.procwrite_PID
        ]

    def close(self) -> None:
        """Give back the semaphore and the memory. The stream stays."""
        self._mapping = None

    def remove(self) -> None:
        self.close()
        self.path.unlink(missing_ok=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Stream({self.name!r})"
