"""The lock that writers of one block share: a System V semaphore, freed if its holder is killed.

It is made whenever it is missing, so whoever holds it may remove it.
"""

import os
import time
import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import sysv_ipc

from .. import folder
from ..errors import Refused, Timeout

_PATIENCE_SECONDS = 10
_ABANDONED_AFTER_SECONDS = 0.5
# Ours are known by the top of the key, and by an execute bit, which System V stores but ignores.
_KEY_PREFIX, _HASH_BITS = 0x7B, 24
_MARK = 0o100


def _key(block: Path) -> int:
    home = block.parent.stat()  # the same however the folder is reached
    identity = f"{home.st_dev} {home.st_ino} {block.name}".encode()
    return _KEY_PREFIX << _HASH_BITS | zlib.crc32(identity) % (1 << _HASH_BITS)


def _ready(semaphore: sysv_ipc.Semaphore) -> sysv_ipc.Semaphore:
    semaphore.undo = True
    semaphore.block = False  # the wheels cannot time out, so we retry instead
    return semaphore


class WriterLock:
    def __init__(self, block: Path) -> None:
        self._block = block
        self._semaphore: sysv_ipc.Semaphore | None = None

    def _find_or_make(self) -> sysv_ipc.Semaphore:
        key, home = _key(self._block), self._block.parent
        mode = folder.file_mode(home) | 0o600 | _MARK
        try:
            semaphore = sysv_ipc.Semaphore(key, sysv_ipc.IPC_CREX, mode, initial_value=1)
            semaphore.gid = home.stat().st_gid
        except sysv_ipc.ExistentialError:
            semaphore = sysv_ipc.Semaphore(key)
        return _ready(semaphore)

    def __enter__(self) -> None:
        started = time.monotonic()
        while True:
            try:
                semaphore = self._semaphore = self._semaphore or self._find_or_make()
                try:
                    semaphore.acquire()
                    return
                except sysv_ipc.BusyError:
                    self._wait(semaphore, time.monotonic() - started)
            except sysv_ipc.ExistentialError:
                self._semaphore = None
            except sysv_ipc.PermissionsError:
                raise Refused(f"you may not change {self._block}: its lock is private") from None

    def _wait(self, semaphore: sysv_ipc.Semaphore, waited: float) -> None:
        if waited > _ABANDONED_AFTER_SECONDS and semaphore.last_pid == 0:
            semaphore.remove()  # its maker was killed before giving it a value
        elif waited > _PATIENCE_SECONDS:
            raise Timeout(
                f"process {semaphore.last_pid} has kept {self._block} locked "
                f"for {_PATIENCE_SECONDS} s: let it continue, or end it"
            )
        time.sleep(min(waited / 8, 0.002))

    def __exit__(self, *_: object) -> None:
        if self._semaphore:
            with suppress(sysv_ipc.ExistentialError):
                self._semaphore.release()

    def remove(self) -> None:
        """Call it last while holding the lock. Another user's lock stays for their `fps clean`."""
        if self._semaphore:
            with suppress(sysv_ipc.PermissionsError, PermissionError):
                self._semaphore.remove()


def sweep_locks(blocks: Iterable[Path]) -> list[int]:
    """Remove this user's idle locks, but for those of these blocks, and give their keys."""
    kept, swept = {_key(block) for block in blocks}, []
    for row in Path("/proc/sysvipc/sem").read_text().splitlines()[1:]:
        key, _, mode, _, owner = row.split()[:5]
        ours = int(key) >> _HASH_BITS == _KEY_PREFIX and int(mode, 8) & _MARK
        if ours and int(owner) == os.geteuid() and int(key) not in kept:
            with suppress(sysv_ipc.Error):
                semaphore = _ready(sysv_ipc.Semaphore(int(key)))
                semaphore.acquire()
                semaphore.remove()
                swept.append(int(key))
    return swept
