"""The messages of a link. docs/several-hosts.md gives their bytes.

A receiver keeps sending a `Request`, which says how far it has come. The sender answers with
frames, of which only so many may be under way, or with a beat while it has none. So frames wait
nowhere but in the sender's one slot for the newest: not in ZeroMQ's queues, nor in TCP's.
"""

import ctypes
import functools
import math
import struct
from ctypes import c_int64
from typing import NamedTuple

from fpsframe import BadInput
from fpsframe.streams.layout import DATATYPES, KEYWORD_BYTES

MAGIC, VERSION = b"FPSF-MIR", 1
MOST_FRAME_BYTES = 2**29
MOST_KEYWORDS = 2**16 - 1  # as in a stream
WIDEST_WINDOW = 100
BEAT_SECONDS = 0.2  # neither side is silent for longer
LONGEST_PERIOD = 10**15  # ns

BEAT = struct.pack("<8sq", MAGIC, VERSION)  # every message begins like this
_REQUEST = struct.Struct("<16s3q")
TICKET = struct.Struct("<16s2q")  # a frame's number, and how many the cap has just passed over


class Description(ctypes.Structure):
    """Of a frame. It follows the ticket, and is followed by the keywords."""

    _fields_ = (
        ("datatype", c_int64),
        ("size_x", c_int64),
        ("size_y", c_int64),  # 0 for an axis that is not used
        ("size_z", c_int64),
        ("created", c_int64),  # tells the source from another stream of its name
        ("cnt0", c_int64),
        ("cnt1", c_int64),
        ("cnt2", c_int64),
        ("atime", c_int64),
        ("writetime", c_int64),
    )


DESCRIPTION_BYTES = ctypes.sizeof(Description)
KEYWORDS_AT = TICKET.size + DESCRIPTION_BYTES
_HEAD = struct.Struct(f"{TICKET.format}32s2q")  # as far as cnt0, with dtype and shape as bytes


class Request(NamedTuple):
    done: int  # the number of the last frame that has been dealt with
    window: int  # how many may be under way
    period: int  # the least time between two, in ns


class Form(NamedTuple):
    shape: tuple[int, ...]
    dtype: str
    nbytes: int


class Frame(NamedTuple):
    """A message that has been checked."""

    number: int
    capped: int
    form: Form
    created: int
    cnt0: int
    head: bytes
    pixels: memoryview

    @property
    def keywords(self) -> int:
        return (len(self.head) - KEYWORDS_AT) // KEYWORD_BYTES

    @property
    def writetime(self) -> int:
        return int(Description.from_buffer_copy(self.head, TICKET.size).writetime)


def why_too_large(frame_bytes: int) -> str | None:
    if frame_bytes <= MOST_FRAME_BYTES:
        return None
    return f"a frame of {frame_bytes:,} bytes is over a link's limit of {MOST_FRAME_BYTES:,}"


def period_of(rate: float) -> int:
    return int(min(1e9 / rate, LONGEST_PERIOD)) if rate else 0


def request(done: int, window: int, period: int) -> bytes:
    return _REQUEST.pack(BEAT, done, window, period)


def _foreign(message: bytes) -> BadInput:
    if len(message) < len(BEAT) or not message.startswith(MAGIC):
        return BadInput("it is not in fpsframe's format")
    if not message.startswith(BEAT):
        version = int.from_bytes(message[len(MAGIC) : len(BEAT)], "little")
        return BadInput(f"it has version {version} of the format, and this side has {VERSION}")
    return BadInput(f"its header has the wrong length, {len(message)} bytes")


def read_request(message: bytes) -> Request:
    if len(message) != _REQUEST.size or not message.startswith(BEAT):
        raise _foreign(message)
    _, done, window, period = _REQUEST.unpack(message)
    if not (0 <= done < 2**62 and 1 <= window <= WIDEST_WINDOW and 0 <= period <= LONGEST_PERIOD):
        raise BadInput("it asks for what is out of bounds")
    return Request(done, window, period)


def read_beat(message: bytes) -> None:
    if message != BEAT:
        raise _foreign(message)


@functools.lru_cache(maxsize=1)
def _form(words: bytes) -> Form:
    datatype, *sizes = struct.unpack("<4q", words)
    if datatype not in DATATYPES:
        raise BadInput(f"it has the unknown datatype {datatype}")
    while len(sizes) > 1 and not sizes[-1]:
        sizes.pop()
    shape, (dtype, item_bytes) = tuple(reversed(sizes)), DATATYPES[datatype]
    if min(shape) < 1:
        raise BadInput(f"no frame can have the shape {shape}")
    return Form(shape, dtype, math.prod(shape) * item_bytes)


def read_frame(head: bytes, pixels: memoryview) -> Frame:
    keywords, rest = divmod(len(head) - KEYWORDS_AT, KEYWORD_BYTES)
    if rest or not 0 <= keywords <= MOST_KEYWORDS or not head.startswith(BEAT):
        raise _foreign(head)
    _, number, capped, words, created, cnt0 = _HEAD.unpack_from(head)
    form = _form(words)
    if len(pixels) != form.nbytes:
        raise BadInput(f"it has {len(pixels):,} bytes for {form.dtype} {form.shape}")
    if number < 1 or capped < 0 or cnt0 < 0:
        raise BadInput("one of its counts is below zero")
    return Frame(number, capped, form, created, cnt0, head, pixels)
