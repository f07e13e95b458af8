"""The `procinfo.*` parameters, which every module has."""

import os
import re

from ..errors import BadInput
from ..parameters import param

TRIGGER_NAMES = ("immediate", "cnt0", "cnt1", "semaphore", "delay")
IMMEDIATE, ON_CNT0, ON_CNT1, ON_SEMAPHORE, DELAY = range(5)
WAIT_NAMES = ("auto", "spin", "sleep")
WAIT_AUTO, WAIT_SPIN, WAIT_SLEEP = range(3)
LIMIT_ACTIONS = ("count", "pause")
LIMIT_PAUSES = 1
_MOST_CPUS = 8192

SETTINGS = {
    "procinfo.triggermode": param.integer(
        ON_SEMAPHORE, "What starts a step", names=TRIGGER_NAMES, live=True
    ),
    "procinfo.triggersname": param.input_stream(
        "Stream to wait on, if not the first input", required=False
    ),
    "procinfo.triggerdelay": param.seconds(0.001, "Period in delay mode", live=True),
    "procinfo.triggertimeout": param.seconds(
        1.0, "Silence that is counted as a timeout; 0 for none", live=True
    ),
    "procinfo.semindexrequested": param.integer(
        -1, "Semaphore to take if it is free; -1 for any", min=-1
    ),
    "procinfo.wait": param.choice(
        WAIT_NAMES, "How to wait; auto spins when a frame is due, if a core is free", live=True
    ),
    "procinfo.everyframe": param.switch(
        False, "When behind, catch up frame by frame rather than skip to the newest"
    ),
    "procinfo.loopcntMax": param.integer(-1, "Steps to do; -1 for no end", min=-1, live=True),
    "procinfo.RTprio": param.integer(0, "SCHED_FIFO priority; 0 or -1 for none", min=-1, max=99),
    "procinfo.taskset": param.text("", "CPUs to run on, such as 2,4-7; empty for any"),
    "procinfo.NBthread": param.integer(
        1, "Threads that a step may use; 0 for one per CPU", min=0, max=256
    ),
    "procinfo.after": param.fps_name(
        "FPS in whose process, and right after whose step, this one runs", required=False
    ),
    "procinfo.restart": param.switch(False, "Restart RUN, with a back-off, if it dies"),
    "procinfo.execlimit": param.seconds(0.0, "Longest time for a step; 0 for none", live=True),
    "procinfo.iterlimit": param.seconds(
        0.0, "Longest time from one step to the next; 0 for none", live=True
    ),
    "procinfo.limitaction": param.choice(LIMIT_ACTIONS, "What a passed limit does", live=True),
}


def thread_count(wish: int) -> int:
    """What a `procinfo.NBthread` comes to. More threads than CPUs would only take turns."""
    cpus = len(os.sched_getaffinity(0))
    return min(wish or cpus, cpus)


def parse_cpus(taskset: str) -> set[int]:
    """The CPUs of this machine that a list such as "2,4-7" names."""
    cpus: set[int] = set()
    for part in taskset.split(","):
        span = re.fullmatch(r"\s*(\d{1,9})\s*(?:-\s*(\d{1,9})\s*)?", part)
        if not span or int(span[2] or span[1]) < int(span[1]):
            raise BadInput(f"{taskset!r} is not a list of CPUs such as 2,4-7")
        cpus.update(range(int(span[1]), min(int(span[2] or span[1]), _MOST_CPUS) + 1))
    count = os.sysconf("SC_NPROCESSORS_CONF")
    if not (present := cpus.intersection(range(count))):
        raise BadInput(f"{taskset!r} names no CPU of this machine, which has 0-{count - 1}")
    return present
