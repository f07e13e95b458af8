"""Between files and streams."""

from collections.abc import Mapping
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import BadInput, NotFound, Refused
from .catalog import stream_path
from .files import File, read_image, write_image, writer_for
from .keywords import MAX_COMMENT_BYTES, Commented, keyword_record
from .ownership import why_taken
from .stream import Stream

_MOST_KEYWORDS = 1000


def _fitting(keywords: Mapping[str, Commented]) -> dict[str, Commented]:
    """Those that a stream can hold whole: a cut value would be a wrong one."""
    kept = {}
    for name, (value, comment) in keywords.items():
        with suppress(BadInput):
            keyword_record(name, commented := (value, comment[:MAX_COMMENT_BYTES]))
            kept[name] = commented
    return dict(islice(kept.items(), _MOST_KEYWORDS))


def _refuse_if_taken(name: str) -> None:
    if reason := why_taken(stream_path(name)):
        raise Refused(reason)


def put(name: str, data: NDArray[Any], keywords: Mapping[str, Commented]) -> Stream:
    """Publish in the stream of that name if it fits, so that its readers stay; else make it."""
    _refuse_if_taken(name)
    keywords = _fitting(keywords)
    with suppress(NotFound):
        stream = Stream(name)
        if (stream.shape, stream.dtype) == (data.shape, data.dtype):
            stream.keywords.replace(dict(islice(keywords.items(), stream.keywords.slots)))
            stream.write(data)
            return stream
    return Stream.create(name, data=data, keywords=keywords)


def load_stream(file: File, name: str, hdu: int | None = None) -> Stream:
    """Publish a file's image, with the FITS cards that fit as keywords."""
    return put(name, *read_image(file, hdu))


def zero_stream(name: str) -> None:
    """As loading, it is refused while a RUN writes the stream."""
    _refuse_if_taken(name)
    with Stream(name) as stream:
        stream.write(np.zeros(stream.shape, stream.dtype))


def save_stream(name: str, file: File, average: int | None = None, timeout: float = 10.0) -> None:
    """Save the newest frame, or the mean of the next `average`, each within `timeout` seconds."""
    writer_for(file)  # before any waiting
    if average is not None and average < 1:
        raise BadInput(f"cannot average {average} frames")
    with Stream(name) as stream:
        data = stream.read() if average is None else _mean(stream, average, timeout)
        write_image(file, data, stream.keywords.commented())


def _mean(stream: Stream, count: int, timeout: float) -> NDArray[Any]:
    dtype = stream.dtype
    total = np.zeros(stream.shape, np.result_type(dtype, np.float64))
    for _ in range(count):
        frame = stream.wait(timeout)
        if frame.shape != total.shape:
            raise BadInput(f"stream {stream.name!r} went from {total.shape} to {frame.shape}")
        total += frame
    return (total / count).astype(np.result_type(dtype, np.float32))
