"""Waiting for a frame: asleep, spinning, or asleep until just before it is due.

Waking a sleeping core takes longer than most steps, and spinning all the time takes the core.
Cameras are periodic, so the third way gets the latency of the one at little more than the load of
the other.
"""

from ..native.compiler import compiled
from ..native.libc import (
    MICROSECOND,
    MILLISECOND,
    back_off,
    monotonic,
    sem_trywait,
    sem_wait_until,
    sleep_until,
)
from ..native.memory import load, relax
from .port import Port, header_at, port_at
from .reading import hold_semaphore, own_semaphore, release_semaphore

ON_CNT0, ON_CNT1, ON_SEMAPHORE = 1, 2, 3  # milk's trigger modes
SLEEP, SPIN, SPIN_WHEN_DUE = range(3)

WAKE_UP_MARGIN = 50 * MICROSECOND
_LARGEST_ALLOWANCE = 200 * MICROSECOND  # for the frames' jitter, and again for late timers
_FRAMES_REMEMBERED = 256
# A core that idles for longer goes into a deep sleep, or is given away by a hypervisor, and the
# next step then starts with empty caches. Slow frames are not worth so many wake-ups.
_LONGEST_NAP = 150 * MICROSECOND
_LONGEST_PERIOD_OF_NAPS = 5 * MILLISECOND
_POLL_PERIOD = 20 * MICROSECOND
_SPINS_PER_CLOCK_READING = 64
# How long a post may run ahead of its count before it is taken for an uncounted frame.
_LINGER = 5 * MILLISECOND
_LINGER_IF_WRITER_NEVER_COUNTS = 20 * MICROSECOND


@compiled
def has_new_frame(port: Port, mode: int) -> bool:
    header = header_at(port.header)
    if mode == ON_CNT1:
        return bool(load(header, "cnt1") != port.seen_slice and not load(header, "write"))
    return bool(load(header, "cnt0") != port.seen and not load(header, "write"))


@compiled
def poll_period(silence: int) -> int:
    """The longer the silence, the less a late look costs."""
    return min(_POLL_PERIOD + silence // 256, MILLISECOND)


@compiled
def _fading_peak(peak: int, latest: int) -> int:
    return max(min(latest, _LARGEST_ALLOWANCE), peak - peak // _FRAMES_REMEMBERED)


@compiled
def note_arrival(address: int, now: int) -> None:
    """Learn the frames' period, as the median of three intervals, and their recent jitter."""
    port = port_at(address)
    latest, shorter = now - port.arrival, min(port.interval, port.interval_before)
    port.jitter = _fading_peak(port.jitter, abs(latest - port.period))
    port.period = max(shorter, min(latest, max(port.interval, port.interval_before)))
    port.arrival, port.interval, port.interval_before = now, latest, port.interval


@compiled
def _spin_from(port: Port, manner: int, now: int, deadline: int) -> int:
    """When spinning should begin: `now` or earlier means at once, `deadline` not at all."""
    if manner == SPIN:
        return now
    due, margin = port.arrival + port.period, WAKE_UP_MARGIN + port.jitter
    if manner == SLEEP or now > due + margin:
        return deadline
    return int(min(due - margin - port.oversleep, deadline))


@compiled
def _linger(port: Port, now: int) -> None:
    port.linger_until = now + (_LINGER if port.writer_counts else _LINGER_IF_WRITER_NEVER_COUNTS)


@compiled
def _posted_without_counting(port: Port, now: int) -> bool:
    """Consume waiting posts, and say whether one of them stands for a frame of its own.

    Some writers post before they count, and some never count.
    """
    while sem_trywait(own_semaphore(port)) == 0:
        port.posts_due -= 1
    # Writers skip a full semaphore, so only the newest frame's post can still be on its way.
    port.posts_due = min(port.posts_due, 1)
    if port.posts_due >= 0:
        return False
    if not port.linger_until or load(header_at(port.header), "write"):
        _linger(port, now)
    return bool(now >= port.linger_until)


@compiled
def await_frame(address: int, mode: int, manner: int, deadline: int) -> bool:
    """Wait until the stream holds a frame that the port has not taken, or until the deadline."""
    port = port_at(address)
    if mode != ON_SEMAPHORE:
        release_semaphore(address)
    has_semaphore = mode == ON_SEMAPHORE and hold_semaphore(address)
    attempt = 0
    while not has_new_frame(port, mode):
        now = monotonic()
        if has_semaphore and _posted_without_counting(port, now):
            port.writer_counts = False
            return True
        if has_new_frame(port, mode):  # its post may have been among those just consumed
            break
        if now >= deadline:
            return False
        spin_from = _spin_from(port, manner, now, deadline)
        if spin_from <= now:
            for _ in range(_SPINS_PER_CLOCK_READING):
                if has_new_frame(port, mode):
                    break
                relax()
        elif now < port.linger_until:
            back_off(attempt)
            attempt += 1
        elif not has_semaphore:
            sleep_until(min(now + poll_period(now - port.arrival), spin_from))
        else:
            port.linger_until = 0
            naps = spin_from < deadline and port.period < _LONGEST_PERIOD_OF_NAPS
            wake = min(spin_from, now + _LONGEST_NAP) if naps else spin_from
            if sem_wait_until(own_semaphore(port), wake):
                port.posts_due -= 1
                _linger(port, monotonic())
            if spin_from < deadline:
                port.oversleep = _fading_peak(port.oversleep, monotonic() - wake)
    port.writer_counts = True
    return True
