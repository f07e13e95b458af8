"""A stream's spool: a file of its recent frames, which is there while a reader wants every one.

The reader makes it and rings the writer by changing the stream's time of last access. Our writers
then copy each frame into it, after publishing, and never wait. docs/formats.md gives its bytes.
"""

import ctypes
import mmap
import os
import time
import weakref
from contextlib import suppress
from pathlib import Path

from .. import drafts, folder
from ..errors import FpsError
from ..formats import WORD, Format
from ..waits import wait_until
from .backlog import SlotStamp
from .layout import Header
from .port import Spool

FORMAT = Format("an fpsframe spool", b"FPSF-SPL", 1)
_BYTES, _FEWEST_FRAMES, _MOST_FRAMES = 16 * 2**20, 4, 4096
_FED_AT, _STAMPS_AT = 2 * WORD, 3 * WORD


class SpoolHandle:
    """One mapping's hold on its stream's spool, as the writer or as a reader."""

    def __init__(self, home: Path, header: Header, inode: int, frame_bytes: int) -> None:
        self.addresses = Spool()
        self._header, self._rung_at, self._look_again_at = header, -1, 0.0
        self._path = home / f"{folder.SPOOL_PREFIX}{inode}-{header.creationtime_ns}"
        self._length = min(max(_BYTES // frame_bytes, _FEWEST_FRAMES), _MOST_FRAMES)
        self._pixels_at = _STAMPS_AT + self._length * ctypes.sizeof(SlotStamp)
        self._bytes = self._pixels_at + self._length * frame_bytes
        self._memory: mmap.mmap | None = None
        self._inode = 0

    def _map(self) -> mmap.mmap:
        memory, self._inode = FORMAT.open(self._path, self._bytes)
        base, spool = ctypes.addressof(ctypes.c_byte.from_buffer(memory)), self.addresses
        spool.stamps, spool.pixels = base + _STAMPS_AT, base + self._pixels_at
        self._memory, spool.length = memory, self._length
        return memory

    def _unmap(self) -> None:
        self.addresses.length = 0
        os.sched_yield()  # a full barrier: the loop's thread sees that, or we see that it is busy
        wait_until(lambda: not self.addresses.busy, None)
        self._memory = None

    def serve(self) -> None:
        """For the writer, in any thread: feed the spool if, and only if, it has a reader."""
        # A reader that is killed does not ring.
        is_due = self._memory and time.monotonic() > self._look_again_at
        if self._header.lastaccesstime_ns == self._rung_at and not is_due:
            return
        self._rung_at, self._look_again_at = self._header.lastaccesstime_ns, time.monotonic() + 1
        folder.remove_unless_locked(self._path)
        if self._memory and not folder.is_file_at(self._path, self._inode):
            self._unmap()
        if not self._memory:
            with suppress(OSError, FpsError):
                self._map()[_FED_AT] = True

    def request(self) -> None:
        """For a reader. The spool lasts until the last such handle is gone."""
        while (lock := folder.shared_lock(self._path)) is None:
            with (
                suppress(FileExistsError),
                drafts.new_shared_file(self._path, self._bytes, replace=False) as (memory, _),
            ):
                memory.write(FORMAT.preamble)
        weakref.finalize(self, _give_up, lock, self._path, self._header)
        self._map()
        _ring(self._header)

    @property
    def is_fed(self) -> bool:
        return bool(self._memory and self._memory[_FED_AT])


def _ring(header: Header) -> None:
    header.lastaccesstime_ns = (header.lastaccesstime_ns + 1) % 10**9


def _give_up(lock: int, path: Path, header: Header) -> None:
    os.close(lock)
    folder.remove_unless_locked(path)
    _ring(header)
