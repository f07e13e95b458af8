"""fpsCTRL's queues: lines are received in order, and done by the priority of their queue."""

import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ..errors import BadInput, FpsError, did_you_mean, explain
from ..fps import FPS
from .journal import Journal
from .verbs import CHECKS, VERBS, fps_named, target_of

QUEUES = 100
MAX_WAITING_TASKS = 1_000_000
_WAIT_MODES = {
    f"waiton{what}{word}".lower(): (what, word == "ON")
    for what in ("run", "conf")
    for word in ("ON", "OFF")
}
_OWN_VERBS = ("rescan", "exit", "cntinc", "logsymlink", "queueprio")
_ON_RECEIPT = ("setqindex", "setqprio", "taskcntzero", *_WAIT_MODES)


class Task(NamedTuple):
    number: int
    line: str
    verb: str
    rest: str
    waits_on: frozenset[str]
    refusal: FpsError | None = None  # it fails in its turn, after the lines before it

    def fps(self) -> str | None:
        return fps_named(self.rest) if self.verb in VERBS and self.rest else None


class Failure(NamedTuple):
    task: Task
    cause: str

    def __str__(self) -> str:
        return f"line {self.task.number}: {self.task.line[:200]}: {self.cause}"


@dataclass
class _Queue:
    priority: int = 1
    tasks: deque[Task] = field(default_factory=deque)
    under_way: Task | None = None


def _numbers(rest: str, *ranges: range) -> list[int]:
    words = rest.split("#")[0].split()
    with suppress(ValueError):
        values = [int(word) for word in words]
        if len(values) == len(ranges) and all(map(range.__contains__, ranges, values)):
            return values
    wanted = " and ".join(f"a whole number from {span[0]} to {span[-1]}" for span in ranges)
    raise BadInput(f"it needs {wanted}")


_INDICES, _PRIORITIES, _AMOUNTS = range(QUEUES), range(2**31), range(-(2**31), 2**31)


class Controller:
    """`report` hears of each failure, and `wake` of each task that ends in another thread."""

    def __init__(
        self, journal: Journal, report: Callable[[Failure], None], wake: Callable[[], None]
    ) -> None:
        self._journal, self._report, self._wake = journal, report, wake
        self._queues: dict[int, _Queue] = {}
        self._current, self._counter, self._received = 0, 0, 0
        self._waits_on: frozenset[str] = frozenset()
        self.exited = False

    def _queue(self, index: int) -> _Queue:
        return self._queues.setdefault(index, _Queue())

    def receive(self, number: int, line: str, refusal: FpsError | None = None) -> None:
        verb, rest = (*line.split(maxsplit=1), "", "")[:2]
        task = Task(number, line, verb.lower(), rest.strip(), self._waits_on, refusal)
        self._received += 1
        if task.verb in _ON_RECEIPT and not refusal:
            try:
                return self._on_receipt(task)
            except BadInput as error:
                task = task._replace(refusal=error)
        if sum(len(queue.tasks) for queue in self._queues.values()) >= MAX_WAITING_TASKS:
            return self._fail(task, BadInput(f"{MAX_WAITING_TASKS:,} lines are waiting already"))
        return self._queue(self._current).tasks.append(task)

    def _on_receipt(self, task: Task) -> None:
        if task.verb == "setqindex":
            [self._current] = _numbers(task.rest, _INDICES)
        elif task.verb == "setqprio":
            [self._queue(self._current).priority] = _numbers(task.rest, _PRIORITIES)
        elif task.verb == "taskcntzero":
            self._journal.write("STATUS", f"task counter was {self._received}")
            self._received = 0
        else:
            what, wanted = _WAIT_MODES[task.verb]
            self._waits_on = self._waits_on | {what} if wanted else self._waits_on - {what}

    def _is_held(self, task: Task) -> bool:
        if not task.waits_on or not (name := task.fps()):
            return False
        busy = [q.under_way for q in self._queues.values() if q.under_way]
        verbs = {other.verb for other in busy if other.fps() == name}
        if "conf" in task.waits_on and verbs.intersection(CHECKS):
            return True
        with suppress(FpsError, OSError):  # the task itself will say what is wrong
            return "run" in task.waits_on and ("runstart" in verbs or FPS(name).processinfo.is_live)
        return False

    def advance(self) -> bool:
        """Begin the next task of the ready queue with the highest priority, if there is one."""
        for _, queue in sorted(self._queues.items(), key=lambda item: (-item[1].priority, item[0])):
            ready = queue.priority and queue.tasks and not queue.under_way
            if ready and not self._is_held(queue.tasks[0]):
                task = queue.under_way = queue.tasks.popleft()
                if task.verb in VERBS and VERBS[task.verb].may_take_long:
                    threading.Thread(target=self._do, args=(queue, task), daemon=True).start()
                else:
                    self._do(queue, task)
                return True
        return False

    @property
    def is_busy(self) -> bool:
        """Whether anything will happen without a new line."""
        return any(q.under_way or (q.tasks and q.priority) for q in self._queues.values())

    def fail_what_is_left(self) -> None:
        for index, queue in self._queues.items():
            if queue.tasks:
                why = "was not done before exit" if queue.priority else "is still paused at the end"
                self._fail(queue.tasks[0], BadInput(f"queue {index} {why}"))

    def _do(self, queue: _Queue, task: Task) -> None:
        try:
            self._journal.write("DEBUG", f"CMDRCV [{task.line}]")
            self._perform(task)
            if task.verb == "exit":
                queue.tasks.clear()
            self._journal.write("DEBUG", f'CMDOK "{task.line}"')
        except Exception as error:
            self._fail(task, error)
        finally:
            queue.under_way = None
            self._wake()

    def _fail(self, task: Task, error: Exception) -> None:
        failure = Failure(task, explain(error))
        with suppress(OSError):  # the log may be what has failed
            self._journal.write("ERROR", f"line {task.number}: {failure.cause}")
            self._journal.write("CMDFAIL", f'"{task.line}" > {failure.cause}')
        self._report(failure)

    def _perform(self, task: Task) -> None:
        if task.refusal:
            raise task.refusal
        if verb := VERBS.get(task.verb):
            verb.do(target_of(task.rest, verb.needs_key), self._journal)
        elif task.verb == "exit":
            self.exited = True
        elif task.verb == "cntinc":
            self._counter += _numbers(task.rest, _AMOUNTS)[0]
            self._journal.write("DEBUG", f"TEST counter = {self._counter}")
        elif task.verb == "logsymlink":
            if not task.rest:
                raise BadInput("it needs a path")
            self._journal.link_from(Path(task.rest))
        elif task.verb == "queueprio":
            index, priority = _numbers(task.rest, _INDICES, _PRIORITIES)
            self._queue(index).priority = priority
        elif task.verb != "rescan":  # every line looks afresh
            known = (*VERBS, *_OWN_VERBS, *_ON_RECEIPT)
            raise BadInput(f"no command {task.verb!r}{did_you_mean(task.verb, known)}")
