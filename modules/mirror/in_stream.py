"""Compiled code that moves a frame's description and keywords out of a stream, and into one."""

import ctypes
from typing import Any

import numpy as np

from fpsframe import compiled
from fpsframe.native.compiler import specialised
from fpsframe.native.libc import MILLISECOND, SECOND
from fpsframe.native.memory import copy_bytes, copy_frame, viewer
from fpsframe.streams.layout import KEYWORD_BYTES, KeywordRecord
from fpsframe.streams.port import Port, header_at, port_at
from fpsframe.streams.reading import TORN, take
from fpsframe.streams.writing import announce_copy, raise_flag

from .wire import DESCRIPTION_BYTES, KEYWORDS_AT, Description


class _Name(ctypes.Structure):
    """The start of a keyword, which is 0 in the first that is unused."""

    _fields_ = (("initial", ctypes.c_uint8),)


_description_at, _name_at = viewer(Description), viewer(_Name)
_PATIENCE = 20 * MILLISECOND
_UNUSED = np.frombuffer(bytes(KeywordRecord(type=b"N")), np.uint8)


@compiled
def _keywords(port: Port) -> tuple[int, int, int]:
    """The addresses of the first keyword, of the first that is unused, and of the end."""
    start = unused = port.pixels + port.frame_bytes + -port.frame_bytes % 8
    while unused < port.semaphores and _name_at(unused).initial:
        unused += KEYWORD_BYTES
    return start, unused, port.semaphores


@compiled
def _copy_keywords(address: int, target: int) -> int:
    """Write them after the description at `target`; give the length of both."""
    start, unused, _ = _keywords(port_at(address))
    copy_bytes(target + DESCRIPTION_BYTES, start, unused - start)
    return DESCRIPTION_BYTES + unused - start


@compiled
def _capture(address: int, target: int, pixels: Any) -> int:
    """Copy the newest frame, and write its description and keywords; give their length, or 0."""
    if take(address, int(np.int64(pixels.ctypes.data)), _PATIENCE) == TORN:
        return 0
    port, description = port_at(address), _description_at(target)
    header = header_at(port.header)
    description.created = header.creationtime_s * SECOND + header.creationtime_ns
    description.cnt0, description.cnt1, description.cnt2 = port.seen, port.seen_slice, header.cnt2
    description.atime, description.writetime = port.atime, port.writetime
    return _copy_keywords(address, target)


@compiled
def _publish(outlet: int, head: Any, pixels: Any) -> None:
    port, length = port_at(outlet), len(head) - KEYWORDS_AT
    start, unused, end = _keywords(port)
    if len(pixels) != port.frame_bytes or length > end - start:
        raise ValueError("a frame does not fit the mirror, whose header has been damaged")
    keywords = np.int64(np.frombuffer(head, np.uint8).ctypes.data) + KEYWORDS_AT
    header, description = header_at(port.header), _description_at(keywords - DESCRIPTION_BYTES)
    raise_flag(outlet)
    copy_frame(port.pixels, np.frombuffer(pixels, np.uint8).ctypes.data, port.frame_bytes)
    copy_bytes(start, keywords, length)
    for record in range(start + length, unused, KEYWORD_BYTES):
        copy_bytes(record, _UNUSED.ctypes.data, KEYWORD_BYTES)
    header.cnt1, header.cnt2 = description.cnt1, description.cnt2
    announce_copy(outlet, description.cnt0, description.atime, description.writetime)


copy_keywords = specialised(_copy_keywords, 0, 0)
capture = specialised(_capture, 0, 0, np.empty(0, np.uint8))
publish = specialised(_publish, 0, b"", memoryview(b""))
