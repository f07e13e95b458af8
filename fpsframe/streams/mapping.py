"""One stream file, mapped into this process."""

import ctypes
import math
import mmap
import operator
import os
import time
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .. import drafts, folder
from ..errors import BadFile, BadInput, Refused
from . import catalog, layout
from .layout import MAX_STREAM_BYTES
from .port import NO_SEMAPHORE, Port
from .reading import release_semaphore
from .spool import SpoolHandle
from .writing import open_semaphores

KEYWORD_SLOTS = 50  # as pyMilk
SEMAPHORES = 10
_TRACE_LENGTH = 10
_NOBODY = 1  # as the owner, it keeps milk's purge from deleting the stream
_CODES = {name: code for code, (name, _) in layout.DATATYPES.items()}


class Mapping:
    """The sections of one file. Every view of them keeps the memory mapped."""

    def __init__(
        self,
        memory: mmap.mmap,
        checked: layout.Header,
        sections: layout.Sections,
        inode: int,
        home: Path,
    ) -> None:
        self.memory, self.sections, self.inode = memory, sections, inode
        self.header = layout.Header.from_buffer(memory)
        # Sizes come from the checked copy, since anyone may write to the shared one.
        self.shape = layout.shape_of(checked)
        self.dtype: np.dtype[Any] = np.dtype(layout.DATATYPES[checked.datatype][0])
        self.rolling = layout.is_rolling(checked)
        self.pixels = self.array(sections.pixels, self.shape, self.dtype)
        self.keywords = (layout.KeywordRecord * checked.NBkw).from_buffer(memory, sections.keywords)
        self.spool = SpoolHandle(home, self.header, inode, self.pixels.nbytes)
        base = ctypes.addressof(self.header)
        self.port = Port(
            header=base,
            pixels=base + sections.pixels,
            frame_bytes=self.pixels.nbytes,
            semaphores=base + sections.semaphores,
            semaphore_count=checked.sem,
            reader_pids=base + sections.reader_pids,
            writer_pids=base + sections.writer_pids,
            trace=base + sections.trace,
            trace_length=checked.NBproctrace,
            history=base + sections.history,
            history_length=checked.CBsize,
            spool=ctypes.addressof(self.spool.addresses),
            inode=inode,
            pid=os.getpid(),
            seen=checked.cnt0,
            seen_slice=checked.cnt1,
            semaphore=NO_SEMAPHORE,
            preferred_semaphore=NO_SEMAPHORE,
            writer_counts=True,
        )
        self.address = ctypes.addressof(self.port)
        weakref.finalize(self, _release, self.port, memory, self.header)

    def is_at(self, path: Path) -> bool:
        """False also of a file that was cut short, which it would be a SIGBUS to touch."""
        return folder.is_file_at(path, self.inode, len(self.memory))

    def array(self, offset: int, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        return np.frombuffer(self.memory, dtype, math.prod(shape), offset).reshape(shape)


def _release(port: Port, memory: mmap.mmap, _keeps_it_open: layout.Header) -> None:
    if port.semaphore != NO_SEMAPHORE and port.inode and memory.size() == len(memory):
        release_semaphore(ctypes.addressof(port))


def open_mapping(path: Path) -> Mapping:
    try:
        with catalog.opened_stream(path, os.O_RDWR) as (descriptor, found):
            header, sections = catalog.read_layout(descriptor, found.st_size, path)
            if header.location != layout.ON_CPU:
                raise Refused(f"{path} keeps its pixels on GPU {header.location}, out of reach")
            if (size := layout.frame_bytes(header) * (1 + header.CBsize)) > MAX_STREAM_BYTES:
                raise BadFile(f"{path} has {size:,} bytes, over the limit of {MAX_STREAM_BYTES:,}")
            if found.st_blocks * 512 < found.st_size:  # milk reserves nothing
                drafts.reserve(descriptor, found.st_size, path)
            memory = mmap.mmap(descriptor, found.st_size, mmap.MAP_SHARED | mmap.MAP_POPULATE)
    except FileNotFoundError:
        raise catalog.no_such_stream(path) from None
    return Mapping(memory, header, sections, found.st_ino, path.parent)


def new_header(
    shape: int | Sequence[int],
    dtype: DTypeLike,
    *,
    keyword_slots: int = KEYWORD_SLOTS,
    semaphores: int = SEMAPHORES,
    history: int = 0,
    rolling: bool = False,
    version: str | None = None,
) -> layout.Header:
    """Describe a new stream, or refuse it with every reason."""
    axes = [operator.index(length) for length in np.atleast_1d(np.asarray(shape, object))]
    version = version or os.environ.get("FPSFRAME_STREAM_VERSION") or layout.VERSIONS[0]
    kind = np.dtype(dtype)
    size = math.prod(axes) * kind.itemsize * (1 + history)
    checks = {
        f"shape {tuple(axes)} must have 1 to 3 axes, each of 1 to 2^32 - 1": (
            1 <= len(axes) <= 3 and all(0 < length < 2**32 for length in axes)
        ),
        f"dtype {kind.name} is none of {', '.join(_CODES)}": kind.name in _CODES,
        f"{size:,} bytes are over the limit of {MAX_STREAM_BYTES:,}": size <= MAX_STREAM_BYTES,
        f"version {version} is neither {' nor '.join(layout.VERSIONS)}": version in layout.VERSIONS,
        "a rolling cube needs 3 axes": len(axes) == 3 or not rolling,
        "keyword slots, semaphores and history must each be 0 to 65535": all(
            0 <= count < 2**16 for count in (keyword_slots, semaphores, history)
        ),
    }
    if not all(checks.values()):
        raise BadInput("cannot create the stream", (text for text, ok in checks.items() if not ok))
    now_s, now_ns = divmod(time.clock_gettime_ns(time.CLOCK_TAI), 10**9)
    return layout.Header(
        version=version.encode(),
        naxis=len(axes),
        size=tuple(reversed(axes)),
        nelement=math.prod(axes),
        datatype=_CODES[kind.name],
        imagetype=layout.ROLLING_CUBE if rolling else layout.PLAIN_IMAGE,
        creationtime_s=now_s,
        creationtime_ns=now_ns,
        lastaccesstime_s=now_s,
        lastaccesstime_ns=now_ns,
        creatorPID=os.getpid(),
        ownerPID=_NOBODY,
        shared=1,
        location=layout.ON_CPU,
        sem=semaphores,
        NBproctrace=_TRACE_LENGTH,
        NBkw=keyword_slots,
        CBsize=history,
        imdatamemsize=math.prod(axes) * kind.itemsize,
    )


def _formatted(memory: mmap.mmap, header: layout.Header, home: Path) -> Mapping:
    memory[: ctypes.sizeof(header)] = bytes(header)
    mapping = Mapping(memory, header, layout.sections(header), header.inode, home)
    open_semaphores(mapping.address)
    for record in mapping.keywords:
        record.type = b"N"
    return mapping


@contextmanager
def create_mapping(path: Path, header: layout.Header, *, replace: bool) -> Iterator[Mapping]:
    """A new stream, which others can open once the `with` block has filled it."""
    size = layout.sections(header).end
    with drafts.new_shared_file(path, size, replace=replace) as (memory, inode):
        header.name, header.inode = os.fsencode(path.name.removesuffix(layout.SUFFIX)), inode
        yield _formatted(memory, header, path.parent)


def scratch_mapping(header: layout.Header) -> Mapping:
    """A stream that no one else can see."""
    return _formatted(mmap.mmap(-1, layout.sections(header).end), header, Path())
