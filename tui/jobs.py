"""Calls that may be slow, kept off the screen's thread."""

import asyncio
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager

from fpsframe import FpsError
from fpsframe.errors import explain

from . import courtesy


async def in_thread[Result](call: Callable[[], Result]) -> Result:
    """Raises only FpsError, whatever a module's code does.

    The thread is a daemon and not one of asyncio's, for which quitting would have to wait.
    """
    outcome: Future[Result] = Future()
    outcome.set_running_or_notify_cancel()

    def work() -> None:
        try:
            outcome.set_result(call())
        except BaseException as error:
            outcome.set_exception(FpsError(explain(error)))

    threading.Thread(target=work, daemon=True).start()
    return await asyncio.wrap_future(outcome)


class Jobs:
    """What is being done to each FPS, in the order of the keys that asked for it."""

    def __init__(self) -> None:
        self._turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._under_way: list[tuple[str, str]] = []

    def doing(self, name: str) -> list[str]:
        return list(dict.fromkeys(what for subject, what in self._under_way if subject == name))

    @contextmanager
    def noting(self, name: str, what: str) -> Iterator[None]:
        self._under_way.append((name, what))
        try:
            yield
        finally:
            self._under_way.remove((name, what))

    async def do[Result](
        self, name: str, what: str, call: Callable[[], Result], *, overtakable: bool = False
    ) -> Result:
        """Later jobs wait for this one, unless it is `overtakable`, as a start is by a stop."""

        def anywhere() -> Result:
            courtesy.use_any_cpu()
            return call()

        with self.noting(name, what):
            async with self._turns[name]:
                if not overtakable:
                    return await in_thread(anywhere)
            return await in_thread(anywhere)
