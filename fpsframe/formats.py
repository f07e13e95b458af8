"""What our own shared files are built from: a versioned preamble, and data that changes whole."""

import ctypes
import mmap
import os
import struct
from pathlib import Path
from typing import NamedTuple

from . import folder
from .errors import BadFile, BadInput

WORD = 8
_LENGTH = struct.Struct("Q")


class OtherVersion(BadFile):
    pass


class Format(NamedTuple):
    """A file starts with 8 magic bytes and a 64-bit version."""

    title: str
    magic: bytes
    version: int

    @property
    def preamble(self) -> bytes:
        return self.magic + _LENGTH.pack(self.version)

    def open(self, path: Path, least_bytes: int) -> tuple[mmap.mmap, int]:
        """Map a file of this format, and give its inode too."""
        # No links: in a shared folder, one could point a writer at any file of theirs.
        with folder.opened(path, os.O_RDWR | os.O_NOFOLLOW) as (descriptor, found):
            start = os.pread(descriptor, 2 * WORD, 0)
            if not start.startswith(self.magic):
                raise BadFile(f"{path} is not {self.title}")
            if len(start) == 2 * WORD and start != self.preamble:
                raise OtherVersion(
                    f"{path} is {self.title} of format version {_LENGTH.unpack(start[WORD:])[0]}; "
                    f"this fpsframe reads version {self.version}"
                )
            if found.st_size < least_bytes:
                raise BadFile(f"{path} is truncated: it has only {found.st_size} bytes")
            return mmap.mmap(descriptor, found.st_size), found.st_ino


def whole_words(size: int) -> int:
    return size + -size % WORD


class TwoCopies:
    """Bytes that one writer at a time replaces whole, while readers take no lock.

    In memory: the generation, then twice a length and `capacity` bytes. The writer fills the copy
    that is not current and then counts the generation up, so if it is killed the old one stands.
    """

    def __init__(self, memory: mmap.mmap, offset: int, capacity: int) -> None:
        self._memory, self._capacity = memory, capacity
        self._generation = ctypes.c_uint64.from_buffer(memory, offset)
        self._first = offset + WORD
        self.address = ctypes.addressof(self._generation)
        self.stride = WORD + capacity

    @staticmethod
    def size(capacity: int) -> int:
        return WORD + 2 * (WORD + capacity)

    @property
    def generation(self) -> int:
        return self._generation.value

    def read(self) -> tuple[int, bytes]:
        while True:
            generation = self._generation.value
            start = self._first + generation % 2 * self.stride
            length = min(_LENGTH.unpack_from(self._memory, start)[0], self._capacity)
            data = self._memory[start + WORD : start + WORD + length]
            if self._generation.value == generation:
                return generation, data

    def commit(self, data: bytes) -> int:
        if len(data) > self._capacity:
            raise BadInput(f"{len(data):,} bytes do not fit in the {self._capacity:,} reserved")
        generation = self._generation.value + 1
        start = self._first + generation % 2 * self.stride
        self._memory[start : start + WORD + len(data)] = _LENGTH.pack(len(data)) + data
        self._generation.value = generation
        return generation
