"""An FPS's log: what its processes print, and the framework's messages. It lives in memory."""

import io
import os
import time
from contextlib import suppress
from typing import TextIO

from .. import drafts, folder
from ..plugins.instance import Instance

MAX_BYTES = 2**20  # past this, the log is moved aside, in place of the one before
_MOST_READ_BYTES = 2 * MAX_BYTES  # it is moved only now and then


class Log:
    def __init__(self, instance: Instance) -> None:
        self.path, self._older = instance.companion("log"), instance.companion("oldlog")

    def open(self) -> int:
        """A descriptor that appends."""
        flags = os.O_RDWR | os.O_APPEND | os.O_NOFOLLOW | os.O_NONBLOCK
        with suppress(FileExistsError):
            descriptor = os.open(self.path, flags | os.O_CREAT | os.O_EXCL, 0o600)
            folder.share_like_folder(descriptor, self.path.parent)
            return descriptor
        return os.open(self.path, flags)

    def trim(self, descriptor: int) -> None:
        size = os.fstat(descriptor).st_size
        if size > MAX_BYTES:
            tail = os.pread(descriptor, MAX_BYTES, size - MAX_BYTES)
            os.ftruncate(descriptor, 0)
            with drafts.new_shared_file(self._older, len(tail), replace=True) as (memory, _):
                memory.write(tail)

    def read(self) -> str:
        parts = []
        for path in (self._older, self.path):
            with suppress(FileNotFoundError):
                parts.append(folder.read_end(path, _MOST_READ_BYTES))
        return b"".join(parts).decode(errors="replace")


def stamped(role: str, text: str) -> str:
    return f"{time.strftime('%Y-%m-%dT%H:%M:%SZ', time.gmtime())} {role} {os.getpid()}: {text}"


class Tee(io.TextIOBase):
    """Writes to a terminal and to the log."""

    def __init__(self, terminal: TextIO, descriptor: int) -> None:
        self._terminal, self._descriptor = terminal, descriptor

    def write(self, text: str) -> int:
        with suppress(OSError):
            os.write(self._descriptor, text.encode(errors="replace"))
        with suppress(OSError):
            self._terminal.write(text)
            self._terminal.flush()
        return len(text)
