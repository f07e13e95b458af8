"""The bytes of a `NAME.im.shm` file. Field names are ImageStreamIO's own."""

import ctypes
import math
from ctypes import c_char, c_int8, c_int32, c_int64, c_uint8, c_uint16, c_uint32, c_uint64
from itertools import accumulate
from typing import NamedTuple

from ..errors import BadFile

SUFFIX = ".im.shm"
VERSIONS = ("2.00", "2.01")
MAX_STREAM_BYTES = 16 * 2**30  # ours, not the format's
SEMAPHORE_CAP = 10  # writers post no semaphore that has reached this value
PLAIN_IMAGE = 0x2
ROLLING_CUBE = 0x20001
ON_CPU = -1

# NumPy's name and the item size, by milk's datatype code.
DATATYPES = {
    1: ("uint8", 1),
    2: ("int8", 1),
    3: ("uint16", 2),
    4: ("int16", 2),
    5: ("uint32", 4),
    6: ("int32", 4),
    7: ("uint64", 8),
    8: ("int64", 8),
    9: ("float32", 4),
    10: ("float64", 8),
    11: ("complex64", 8),
    12: ("complex128", 16),
    13: ("float16", 2),
}

# The header's size and what follows the last section: plain, write-history and DAO builds.
_BUILDS = ((384, 0), (400, 3200), (4496, 0))


class Header(ctypes.Structure):
    """The plain header. The larger ones agree with it up to `imdatamemsize`."""

    _fields_ = (
        ("version", c_char * 32),
        ("name", c_char * 80),
        ("naxis", c_uint8),
        ("size", c_uint32 * 3),
        ("nelement", c_uint64),
        ("datatype", c_uint8),
        ("imagetype", c_uint64),
        ("creationtime_s", c_int64),
        ("creationtime_ns", c_int64),
        ("lastaccesstime_s", c_int64),
        ("lastaccesstime_ns", c_int64),
        ("atime_s", c_int64),
        ("atime_ns", c_int64),
        ("writetime_s", c_int64),
        ("writetime_ns", c_int64),
        ("creatorPID", c_int32),
        ("ownerPID", c_int32),
        ("shared", c_uint8),
        ("inode", c_uint64),
        ("location", c_int8),
        ("status", c_uint8),
        ("flag", c_uint64),
        ("logflag", c_uint8),
        ("sem", c_uint16),
        ("NBproctrace", c_uint16),
        ("cnt0", c_uint64),
        ("cnt1", c_uint64),
        ("cnt2", c_uint64),
        ("write", c_uint8),
        ("NBkw", c_uint16),
        ("CBsize", c_uint32),
        ("CBindex", c_uint32),
        ("CBcycle", c_uint64),
        ("imdatamemsize", c_uint64),
        ("cudaMemHandle", c_char * 64),
    )


class KeywordValue(ctypes.Union):
    _fields_ = (("L", c_int64), ("D", ctypes.c_double), ("S", c_char * 16))


class KeywordRecord(ctypes.Structure):
    _fields_ = (
        ("name", c_char * 16),
        ("type", c_char),
        ("value", KeywordValue),
        ("cnt", c_uint64),
        ("comment", c_char * 80),
    )


KEYWORD_BYTES = ctypes.sizeof(KeywordRecord)


class TraceRecord(ctypes.Structure):
    """One writer in the chain that led to a frame; the first is the stream's own."""

    _fields_ = (
        ("triggermode", c_int32),
        ("procwrite_PID", c_int32),
        ("trigger_inode", c_uint64),
        ("procstart_s", c_int64),
        ("procstart_ns", c_int64),
        ("streamupdate_s", c_int64),
        ("streamupdate_ns", c_int64),
        ("trigsemindex", c_int32),
        ("triggerstatus", c_int32),
        ("cnt0", c_uint64),
    )


class Sections(NamedTuple):
    """Where each part of the file starts."""

    pixels: int
    keywords: int
    semaphores: int
    semlog: int
    reader_pids: int
    writer_pids: int
    semctrl: int
    semstatus: int
    trace: int
    slice_atimes: int
    slice_writetimes: int
    slice_counts: int
    history_records: int
    history: int
    end: int


def shape_of(header: Header) -> tuple[int, ...]:
    return tuple(reversed(header.size[: header.naxis]))


def is_rolling(header: Header) -> bool:
    return bool(header.imagetype & 0xF000F == ROLLING_CUBE)


def frame_bytes(header: Header) -> int:
    return math.prod(shape_of(header)) * DATATYPES[header.datatype][1]


def sections(header: Header, header_bytes: int = ctypes.sizeof(Header)) -> Sections:
    frame = frame_bytes(header)
    slices = header.size[2] if is_rolling(header) else 0
    lengths = (
        frame if header.location == ON_CPU else 0,
        KEYWORD_BYTES * header.NBkw,
        32 * header.sem,
        32,
        *[4 * header.sem] * 4,
        ctypes.sizeof(TraceRecord) * header.NBproctrace,
        16 * slices,
        16 * slices,
        8 * slices,
        48 * header.CBsize,
        frame * header.CBsize,
    )
    return Sections(*accumulate((length + -length % 8 for length in lengths), initial=header_bytes))


def parse(start: bytes, file_bytes: int, label: str) -> tuple[Header, Sections]:
    """Check a file from its first bytes and its size, so that every section lies inside it."""
    if len(start) < ctypes.sizeof(Header):
        raise BadFile(f"{label} is truncated or not a stream: it has only {file_bytes} bytes")
    header = Header.from_buffer_copy(start)
    version = header.version.decode("latin-1")
    if version not in VERSIONS:
        if not version.replace(".", "", 1).isdecimal():
            raise BadFile(f"{label} is not a stream: it has no ImageStreamIO version")
        raise BadFile(
            f"{label} has ImageStreamIO version {version}; "
            f"only {' and '.join(VERSIONS)} can be opened"
        )
    if header.datatype not in DATATYPES:
        raise BadFile(f"{label} has the unknown datatype {header.datatype}")
    shape = shape_of(header)
    if not 1 <= header.naxis <= 3 or 0 in shape or math.prod(shape) != header.nelement:
        raise BadFile(f"{label} is damaged: its axes do not describe {header.nelement} pixels")
    # One version string covers several builds; only the size of the file tells them apart.
    for header_bytes, tail in _BUILDS:
        found = sections(header, header_bytes)
        if found.end + tail == file_bytes:
            return header, found
    raise BadFile(
        f"{label} is truncated or of an unknown build: it has {file_bytes:,} bytes, "
        f"where its header calls for {sections(header).end:,}"
    )
