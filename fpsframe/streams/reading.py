"""Taking whole frames from a stream, and holding one of its semaphores."""

from ..native.compiler import compiled
from ..native.libc import SECOND, SEMAPHORE_BYTES, back_off, getpgid, getpid, monotonic, sem_trywait
from ..native.memory import copy_frame, fence, load, swap_if
from .port import NO_SEMAPHORE, Port, header_at, pid_slot_at, port_at

TORN = -1


@compiled
def take(address: int, target: int, patience: int) -> int:
    """Copy a whole frame to `target` (0: only note it as seen); give how far the count moved.

    Gives TORN, with `target` spoilt, if the writer left no gap within `patience` nanoseconds.
    """
    port = port_at(address)
    header = header_at(port.header)
    attempt = deadline = 0
    while True:
        count = load(header, "cnt0")
        if not load(header, "write"):
            if target:
                copy_frame(target, port.pixels, port.frame_bytes)
            newest_slice = load(header, "cnt1")
            atime = header.atime_s * SECOND + header.atime_ns
            writetime = header.writetime_s * SECOND + header.writetime_ns
            fence()
            if not load(header, "write") and load(header, "cnt0") == count:
                break
        deadline = deadline or monotonic() + patience
        if monotonic() > deadline:
            return TORN
        back_off(attempt)
        attempt += 1
    port.seen_slice, port.atime, port.writetime = newest_slice, atime, writetime
    return note_taken(port, count)


@compiled
def note_taken(port: Port, count: int) -> int:
    # A count that went back was reset by its writer: that is one new frame.
    advance = count - port.seen if count >= port.seen else 1
    port.seen = count
    port.posts_due = max(port.posts_due + advance, 0)
    port.linger_until = 0
    return int(advance)


@compiled
def own_semaphore(port: Port) -> int:
    return int(port.semaphores + port.semaphore * SEMAPHORE_BYTES)


@compiled
def _claim(port: Port, index: int) -> bool:
    slot = pid_slot_at(port.reader_pids, index)
    holder = load(slot, "pid")
    if (holder > 0 and getpgid(holder) >= 0) or not swap_if(slot, "pid", holder, port.pid):
        return False
    port.semaphore = index
    while sem_trywait(own_semaphore(port)) == 0:
        pass
    # The post of a frame that is counted but not yet taken went with the stale ones.
    port.posts_due = 0
    return True


@compiled
def hold_semaphore(address: int) -> bool:
    """Keep or claim a semaphore, if one is free. milk's claims are not atomic, so ours can go."""
    port = port_at(address)
    if port.semaphore != NO_SEMAPHORE:
        if load(pid_slot_at(port.reader_pids, port.semaphore), "pid") == port.pid:
            return True
        port.semaphore = NO_SEMAPHORE
    preferred = port.preferred_semaphore
    if 0 <= preferred < port.semaphore_count and _claim(port, preferred):
        return True
    # From the top: some of milk's programs wait on the first few without claiming them.
    index = port.semaphore_count - 1
    while index >= 0 and not _claim(port, index):
        index -= 1
    return bool(index >= 0)


@compiled
def release_semaphore(address: int) -> None:
    port = port_at(address)
    if port.semaphore != NO_SEMAPHORE:
        # A forked child must leave its parent's claim alone.
        swap_if(pid_slot_at(port.reader_pids, port.semaphore), "pid", getpid(), -1)
        port.semaphore = NO_SEMAPHORE
