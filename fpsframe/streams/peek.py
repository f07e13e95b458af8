"""Looking into a stream as a bystander: no semaphore, no numba, and no right to write.

The file is read rather than mapped, so one that is cut short meanwhile is an error, not a SIGBUS.
"""

import ctypes
import math
import os
import time
from typing import TYPE_CHECKING, Any, NamedTuple

from ..errors import BadFile, BadInput, Refused
from . import layout
from .catalog import StreamFile, no_whole_frame, open_stream_file
from .keywords import Commented, Keywords

if TYPE_CHECKING:
    from numpy.typing import NDArray

MAX_PEEK_BYTES = 256 * 2**20
_RETRY_SECONDS = 0.0002


class StreamDetails(NamedTuple):
    """The PIDs are as the stream has them: their processes may be gone."""

    writer: int | None  # of the newest frame
    readers: tuple[int, ...]  # those that hold a semaphore
    keywords: dict[str, Commented]


class Peek(NamedTuple):
    pixels: "NDArray[Any]"
    cnt0: int
    plane: int | None  # which slice of a cube the pixels are


def _items(file: StreamFile, kind: Any, count: int, offset: int) -> Any:
    items = (kind * count)()
    _read_into(file, items, offset)
    return items


def _read_into(file: StreamFile, target: Any, offset: int) -> None:
    if os.preadv(file.descriptor, [target], offset) != memoryview(target).nbytes:
        raise BadFile(f"{file.path} was cut short as it was being read")


def stream_details(name: str) -> StreamDetails:
    with open_stream_file(name) as file:
        header, at = file.header, file.sections
        readers = _items(file, ctypes.c_int32, header.sem, at.reader_pids)
        posters = _items(file, ctypes.c_int32, header.sem, at.writer_pids)
        trace = _items(file, layout.TraceRecord, min(header.NBproctrace, 1), at.trace)
        keywords = Keywords(lambda: _items(file, layout.KeywordRecord, header.NBkw, at.keywords))
        commented = keywords.commented()
    # Whoever posts signs the semaphores; only some writers keep the trace.
    writers = [*posters, *(record.procwrite_PID for record in trace)]
    return StreamDetails(
        writer=next((pid for pid in writers if pid > 0), None),
        readers=tuple(dict.fromkeys(pid for pid in readers if pid > 0)),
        keywords=commented,
    )


def peek_frame(name: str, plane: int | None = None, timeout: float = 0.2) -> Peek:
    """A whole copy of the newest frame or, of a cube, of one slice.

    `plane` counts round the cube. By default it is the first, or a rolling cube's newest.
    """
    import numpy as np

    with open_stream_file(name) as file:
        header, shape = file.header, layout.shape_of(file.header)
        if header.location != layout.ON_CPU:
            raise Refused(f"stream {name!r} keeps its pixels on GPU {header.location}")
        dtype, item_bytes = layout.DATATYPES[header.datatype]
        if (size := math.prod(shape[-2:]) * item_bytes) > MAX_PEEK_BYTES:
            raise BadInput(f"a frame of {size:,} bytes is over the limit of {MAX_PEEK_BYTES:,}")
        pixels, planes = np.empty(shape[-2:], dtype), math.prod(shape[:-2])
        deadline = time.monotonic() + timeout
        while True:
            before = _items(file, layout.Header, 1, 0)[0]
            newest = before.cnt1 if layout.is_rolling(header) else 0
            index = (newest if plane is None else plane) % planes
            if not before.write:
                _read_into(file, pixels.view(np.uint8), file.sections.pixels + index * size)
                # The flag must be read before the count, which one read of both cannot promise.
                flagged, counted = (_items(file, layout.Header, 1, 0)[0] for _ in range(2))
                if not flagged.write and counted.cnt0 == before.cnt0:
                    return Peek(pixels, before.cnt0, index if len(shape) == 3 else None)
            if time.monotonic() > deadline:
                raise no_whole_frame(name, timeout)
            time.sleep(_RETRY_SECONDS)
