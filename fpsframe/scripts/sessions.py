"""Feeding the controller: from a script, which stops at a failure, or a FIFO, which goes on."""

import fcntl
import os
import re
import select
import stat
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from ..errors import BadInput, FpsError, Refused
from ..leftovers import if_killed
from .controller import Controller, Failure
from .journal import Journal

MAX_LINE_BYTES = 65536
_READ_BYTES = 2**20
_HELD_POLL_SECONDS = 0.005
_LINE_END = re.compile(rb"\r\n?|\n")

Say = Callable[[str], None]


class _Session(ExitStack):
    def __init__(self, source: int, log: str | None, report: Callable[[Failure], None], say: Say):
        super().__init__()
        self._source, self._say = source, say
        self._unfinished, self._number, self.at_end = b"", 0, False
        self._is_discarding = False  # the rest of a line that is too long
        self._is_after_cr = False
        # A file rather than a descriptor, so that a late thread cannot write to another's.
        self._woken, waker = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self.callback(os.close, self._woken)
        self._waker = self.enter_context(open(waker, "wb", buffering=0))  # noqa: SIM115
        self.controller = Controller(
            self.enter_context(closing(Journal(log, say))), report, self._wake
        )

    def _wake(self) -> None:
        with suppress(OSError, ValueError):
            self._waker.write(b".")

    def turn(self, may_wait: bool) -> None:
        """Receive what has come, waiting for that or for a task if allowed."""
        wait = _HELD_POLL_SECONDS if self.controller.is_busy else None
        watched = [self._woken] if self.at_end else [self._woken, self._source]
        ready = select.select(watched, [], [], wait if may_wait else 0)[0]
        if self._woken in ready:
            os.read(self._woken, _READ_BYTES)
        if self._source in ready:
            self._split(os.read(self._source, _READ_BYTES))

    def _split(self, chunk: bytes) -> None:
        """A line may come in pieces, and so may a CRLF; the last one of a file may lack its end."""
        self.at_end = not chunk
        fresh = chunk.removeprefix(b"\n") if self._is_after_cr else chunk
        self._is_after_cr = chunk.endswith(b"\r")
        *lines, self._unfinished = _LINE_END.split(self._unfinished + (fresh if chunk else b"\n"))
        if self._is_discarding:
            self._is_discarding, lines = not lines, lines[1:]
        if len(self._unfinished) > MAX_LINE_BYTES:  # refused now: its end may never come
            lines += [] if self._is_discarding else [self._unfinished]
            self._unfinished, self._is_discarding = b"", True
        for line in lines:
            self._receive(line)

    def _receive(self, raw: bytes) -> None:
        self._number += 1
        line = raw.decode("utf-8-sig", "replace").rstrip()
        if not line.strip() or line.lstrip().startswith("#"):
            return
        if len(raw) > MAX_LINE_BYTES:
            refusal = BadInput(f"it is over the limit of {MAX_LINE_BYTES:,} bytes")
            self.controller.receive(self._number, line[:80], refusal)
        elif "\N{REPLACEMENT CHARACTER}" in line or "\0" in line:
            self.controller.receive(self._number, line, BadInput("it is not UTF-8 text"))
        elif line.startswith(" "):
            self._say(f"line {self._number} is skipped, as in milk, since it starts with a space")
        else:
            self.controller.receive(self._number, line)


def run_script(
    script: str | os.PathLike[str] | int, *, log: str | None = None, say: Say = lambda _: None
) -> None:
    """Do the lines of a file or a descriptor. The first that fails ends it, and is raised."""
    failures: list[Failure] = []
    with (
        open(script, "rb", closefd=not isinstance(script, int)) as source,
        _Session(source.fileno(), log, failures.append, say) as session,
    ):
        controller, began = session.controller, True
        while not failures:
            session.at_end |= controller.exited  # other queues may still finish
            if session.at_end and not controller.is_busy:
                controller.fail_what_is_left()
                break
            session.turn(may_wait=not began)
            began = not failures and controller.advance()
    if failures:
        raise FpsError(str(failures[0]))


def serve(fifo: str | os.PathLike[str], *, log: str | None = None, say: Say = print) -> None:
    """Do the lines sent to a FIFO, until one says `exit`. Failures go to `say` and to the log."""
    with (
        _listening(Path(fifo).absolute()) as source,
        _Session(source, log, lambda failure: say(str(failure)), say) as session,
    ):
        while not session.controller.exited:
            began = session.controller.advance()
            session.turn(may_wait=not began)
        session.controller.fail_what_is_left()


@contextmanager
def _listening(path: Path) -> Iterator[int]:
    """A new FIFO is for its owner alone, since whoever writes to it can start programs."""
    with suppress(FileExistsError):
        os.mkfifo(path, 0o600)
    if not stat.S_ISFIFO(path.stat().st_mode):
        raise Refused(f"{path} exists, and is not a FIFO")
    # Open for writing too, so that it never reads as ended between two senders.
    with open(os.open(path, os.O_RDWR | os.O_NONBLOCK), "rb") as fifo:
        try:
            fcntl.flock(fifo, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Refused(f"another controller serves {path}") from None
        # A FIFO that nobody reads blocks its senders, so it must go even if we are killed.
        with if_killed("rm", "-f", "--", str(path)):
            try:
                yield fifo.fileno()
            finally:
                path.unlink(missing_ok=True)
