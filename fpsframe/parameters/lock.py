"""The lock that writers of one block share: a System V semaphore, freed if its holder is killed.

It is made whenever it is missing, so whoever holds it may remove it.
"""

import os
import signal
import time
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

import sysv_ipc

from .. import folder
from ..errors import Refused, Timeout
from ..processes import kernel_view

_PATIENCE_SECONDS = 10
_ABANDONED_AFTER_SECONDS = 0.5
_SUSPECT_AFTER_SECONDS = 0.1
# Ours are known by the top of the key, and by an execute bit, which System V stores but ignores.
_KEY_PREFIX, _HASH_BITS = 0x7B, 24
_MARK = 0o100


def lock_key(block: Path) -> int:
    home = block.parent.stat()  # the same however the folder is reached
    identity = os.fsencode(f"{home.st_dev} {home.st_ino} {block.name}")
    return _KEY_PREFIX << _HASH_BITS | zlib.crc32(identity) % (1 << _HASH_BITS)


def _ready(semaphore: sysv_ipc.Semaphore) -> sysv_ipc.Semaphore:
    semaphore.undo = True
    semaphore.block = False  # the wheels cannot time out, so we retry instead
    return semaphore


def _while_held(semaphore: sysv_ipc.Semaphore, work: Callable[[], object]) -> None:
    """Ctrl-C can fall just after any call, in Python 3.14 even after a `with`'s `__enter__`.

    A process that lives on, such as a notebook, would then keep the lock. So one call into C both
    takes it and notes that, and one gives back what was noted.
    """
    held: list[sysv_ipc.Semaphore] = []
    releases = map(sysv_ipc.Semaphore.release, held)
    try:
        held.extend(map(sysv_ipc.Semaphore.__enter__, [semaphore]))
        work()
    finally:
        next(releases, None)


def _remove_if_idle(semaphore: sysv_ipc.Semaphore) -> bool:
    removed: list[None] = []
    with suppress(sysv_ipc.Error, PermissionError):
        _while_held(semaphore, lambda: removed.append(semaphore.remove()))
    return bool(removed)


class WriterLock:
    def __init__(self, block: Path) -> None:
        self._block = block
        self._semaphore: sysv_ipc.Semaphore | None = None

    def _find_or_make(self) -> sysv_ipc.Semaphore:
        key, home = lock_key(self._block), self._block.parent
        mode = folder.file_mode(home) | 0o600 | _MARK
        try:
            semaphore = sysv_ipc.Semaphore(key, sysv_ipc.IPC_CREX, mode, initial_value=1)
            semaphore.gid = home.stat().st_gid
        except sysv_ipc.ExistentialError:
            semaphore = sysv_ipc.Semaphore(key)
        return _ready(semaphore)

    def holding[Result](self, work: Callable[[], Result]) -> Result:
        """Do `work` with the lock held. A context manager would not be safe from Ctrl-C."""
        started, results, woken = time.monotonic(), list[Result](), list[int]()

        def work_once() -> None:
            _suspend_again(woken)
            results.append(work())

        try:
            while not results:
                try:
                    semaphore = self._semaphore = self._semaphore or self._find_or_make()
                    try:
                        _while_held(semaphore, work_once)
                    except sysv_ipc.BusyError:
                        self._wait(semaphore, time.monotonic() - started, woken)
                except sysv_ipc.ExistentialError:
                    self._semaphore = None
        except sysv_ipc.PermissionsError:
            raise Refused(f"you may not change {self._block}: its lock is private") from None
        finally:
            _suspend_again(woken)
        return results[0]

    def _wait(self, semaphore: sysv_ipc.Semaphore, waited: float, woken: list[int]) -> None:
        holder = semaphore.last_pid
        if waited > _PATIENCE_SECONDS:
            raise Timeout(
                f"process {holder} has kept {self._block} locked "
                f"for {_PATIENCE_SECONDS} s: let it continue, or end it"
            )
        if waited > _ABANDONED_AFTER_SECONDS and holder == 0:
            semaphore.remove()  # its maker was killed before giving it a value
        elif waited > _SUSPECT_AFTER_SECONDS and _is_suspended(holder):
            # Ctrl-Z in one terminal must not freeze the gain for all: it may finish its change.
            with suppress(ProcessLookupError, PermissionError):
                os.kill(holder, signal.SIGCONT)
                woken.append(holder)
        time.sleep(0 if woken else min(waited / 8, 0.002))

    def discard_if_unused(self) -> None:
        """Once its block is gone. Another user's lock stays for their `fps clean`."""
        if self._semaphore and not os.path.lexists(self._block):
            _remove_if_idle(self._semaphore)


def _is_suspended(pid: int) -> bool:
    return bool((view := kernel_view(pid)) and view.state == "T")


def _suspend_again(woken: list[int]) -> None:
    while woken:
        with suppress(ProcessLookupError):
            os.kill(woken.pop(), signal.SIGSTOP)


def sweep_locks(blocks: Iterable[Path]) -> list[int]:
    """Remove this user's idle locks, but for those of these blocks, and give their keys."""
    kept, swept = {lock_key(block) for block in blocks}, []
    for row in Path("/proc/sysvipc/sem").read_text().splitlines()[1:]:
        key, _, mode, _, owner = row.split()[:5]
        ours = int(key) >> _HASH_BITS == _KEY_PREFIX and int(mode, 8) & _MARK
        if ours and int(owner) == os.geteuid() and int(key) not in kept:
            with suppress(sysv_ipc.Error):
                swept += [int(key)] * _remove_if_idle(_ready(sysv_ipc.Semaphore(int(key))))
    return swept
