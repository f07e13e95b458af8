"""Finding, describing and removing streams, without NumPy and without touching a semaphore."""

import ctypes
import math
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import NamedTuple

from .. import folder
from ..errors import NotFound, Timeout
from . import layout


class StreamInfo(NamedTuple):
    """A stream as its header stood when it was read."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    cnt0: int = 0
    inode: int = 0
    version: str = ""
    writetime_ns: int = 0  # on CLOCK_TAI; 0 if the writer keeps no time
    gpu: int | None = None  # milk can keep the pixels on a card
    creator: int = 0  # a PID

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * dict(layout.DATATYPES.values())[self.dtype]


def stream_path(name: str) -> Path:
    return folder.shared_folder() / (folder.check_name(name, "a stream") + layout.SUFFIX)


def stream_names() -> list[str]:
    names = folder.names_with(layout.SUFFIX, folder.shared_folder())
    return [name for name in names if not name.endswith("_tmpcreate")]  # milk's drafts


def has_stream(name: str) -> bool:
    """Whether the name is taken, even by a file that cannot be opened."""
    return os.path.lexists(stream_path(name))


def opened_stream(path: Path, flags: int) -> AbstractContextManager[tuple[int, os.stat_result]]:
    """A stream's file, which may be a link to another's."""
    return folder.opened(folder.behind_links(path), flags | os.O_NOFOLLOW)


def read_layout(descriptor: int, size: int, path: Path) -> tuple[layout.Header, layout.Sections]:
    return layout.parse(os.pread(descriptor, ctypes.sizeof(layout.Header), 0), size, str(path))


def no_such_stream(path: Path) -> NotFound:
    return folder.missing("stream", path, layout.SUFFIX)


def no_whole_frame(name: str, seconds: float) -> Timeout:
    return Timeout(
        f"stream {name!r} held no whole frame for {seconds:g} s: "
        "its writer died while writing, or never pauses"
    )


class StreamFile(NamedTuple):
    """Open for reading, with its header as it was checked."""

    path: Path
    descriptor: int
    inode: int
    header: layout.Header
    sections: layout.Sections


@contextmanager
def open_stream_file(name: str) -> Iterator[StreamFile]:
    path = stream_path(name)
    try:
        with opened_stream(path, os.O_RDONLY) as (descriptor, found):
            header, sections = read_layout(descriptor, found.st_size, path)
            yield StreamFile(path, descriptor, found.st_ino, header, sections)
    except FileNotFoundError:
        raise no_such_stream(path) from None


def stream_info(name: str) -> StreamInfo:
    with open_stream_file(name) as file:
        header = file.header
    return StreamInfo(
        name=name,
        shape=layout.shape_of(header),
        dtype=layout.DATATYPES[header.datatype][0],
        cnt0=header.cnt0,
        inode=file.inode,
        version=header.version.decode(),
        writetime_ns=header.writetime_s * 10**9 + header.writetime_ns,
        creator=header.creatorPID,
        gpu=None if header.location == layout.ON_CPU else header.location,
    )


def remove_streams(*names: str) -> None:
    """Remove all of these streams or, if one is missing, none."""
    paths = [stream_path(name) for name in dict.fromkeys(names)]
    absent = [str(no_such_stream(path)) for path in paths if not os.path.lexists(path)]
    if absent:
        raise NotFound("nothing was removed", absent)
    for path in paths:
        path.unlink()
