"""Rank 0 hires the other ranks into crews, and they wait to be hired.

Each crew has a communicator of its own, and a thread on each of its ranks, so that a new matrix can
be prepared while the old one is in use.
"""

import signal
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from typing import Any, Self

from mpi4py import MPI
from mpi4py.run import set_abort_status

from ..errors import FpsError
from ..native.team import even_shares
from ..processes import STOP_SIGNALS
from ..waits import wait_until
from .crew import Arrays, Crew, Part
from .place import AgreedFailure, Place, ending_the_job_on_failure

Maker = Callable[..., Part]

_GRACE_SECONDS = 2.0


class Ranks:
    """Rank 0's hold on the job. Leaving the `with` block lets the other ranks go."""

    def __init__(self, world: MPI.Intracomm) -> None:
        self._world, self.size = world, world.size
        self._crews: list[Crew] = []
        self._is_hiring = False

    def shares(self, count: int) -> list[slice]:
        """For as many ranks as there is work for."""
        return even_shares(count, self.size)

    def hire(
        self,
        make: Maker,
        arguments: Sequence[tuple[Any, ...]],
        *,
        dealt: Arrays = (),
        gathered: Arrays = (),
    ) -> Crew:
        """A crew with a rank for each tuple, whose part is `make(place, *arguments[rank])`.

        Rank 0 gets its own arguments, and the others copies. `make` must not communicate.
        """
        self._is_hiring = True
        self._tell_all(len(arguments))
        place = Place(self._world.Split(0))
        for rank in range(1, len(arguments)):
            place.comm.send((make, arguments[rank]), rank)
        try:
            crew = Crew(place, _made(place, make, arguments[0]), dealt, gathered)
        except AgreedFailure:
            self._is_hiring = False
            raise
        self._crews = [*(old for old in self._crews if not old.is_closed), crew]
        self._is_hiring = False
        return crew

    def _tell_all(self, crew_size: int) -> None:
        """0 ends the job."""
        for rank in range(1, self.size):
            self._world.send(crew_size, rank)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if self._is_hiring or not all(crew.is_idle for crew in self._crews):
            status = error.code if isinstance(error, SystemExit) else None
            set_abort_status(status or 1)  # at exit, once this process has cleaned up and said why
            return
        for crew in self._crews:
            crew.close()
        self._tell_all(0)


def _made(place: Place, make: Maker, arguments: tuple[Any, ...]) -> Part:
    with ExitStack() as undo:
        undo.callback(place.comm.Free)
        with place.agreeing():
            part = make(place, *arguments)
            undo.callback(part.close)
        undo.pop_all()
    return part


def _joined(place: Place) -> Crew:
    """A function of its own, so that the arguments, such as a matrix, are not kept."""
    make, arguments = place.comm.recv(source=0)
    return Crew(place, _made(place, make, arguments))


def _serve(comm: MPI.Comm) -> None:
    with ending_the_job_on_failure(), suppress(AgreedFailure):
        _joined(Place(comm)).follow()


def await_hire(world: MPI.Intracomm) -> None:
    """Serve in each crew that needs this rank, until rank 0 ends the job."""
    heard: list[tuple[str, float]] = []
    threads: list[threading.Thread] = []

    def note(number: int, _: object) -> None:
        heard.append((signal.Signals(number).name, time.monotonic()))

    def has_word() -> bool:
        # Ctrl-C reaches every rank, and rank 0 needs the others to stop in good order.
        if heard and time.monotonic() > heard[0][1] + _GRACE_SECONDS:
            raise FpsError(f"it was ended by {heard[0][0]}")
        return world.iprobe(source=0)

    old_handlers = {number: signal.signal(number, note) for number in STOP_SIGNALS}
    while wait_until(has_word, None) and (crew_size := world.recv(source=0)):
        comm = world.Split(0 if world.rank < crew_size else MPI.UNDEFINED)
        if comm != MPI.COMM_NULL:
            threads = [thread for thread in threads if thread.is_alive()]
            threads.append(threading.Thread(target=_serve, args=[comm], daemon=True))
            threads[-1].start()
    for thread in threads:
        thread.join()
    for number, handler in old_handlers.items():
        signal.signal(number, handler)
