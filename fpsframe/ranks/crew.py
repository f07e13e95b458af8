"""Ranks that share one job of a frame, as a `Team`'s threads do.

Each round, rank 0 sends an order and the inputs, every rank does its part, and the results are
gathered. MPI is called by address, so that a compiled job has no Python in its way.
"""

import ctypes
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from mpi4py import MPI
from numpy.typing import NDArray

from ..native.bound import Bound, invoke
from ..native.compiler import compiled
from ..native.memory import call_c
from .exchange import row_type
from .place import AgreedFailure, Place

_DISMISSAL, _JOB, _ERRAND, _IDLE = range(4)

Arrays = Sequence[NDArray[Any]]


class Part(NamedTuple):
    """What one rank does in a round. Its arrays are contiguous, and are moved by whole rows."""

    job: Callable[[], object]  # a compiled Bound, or any Python function
    shared: Arrays = ()  # before the job, they get what rank 0's hold
    dealt: Arrays = ()  # before the job, they get their rows of an array that rank 0 has whole
    gathered: Arrays = ()  # after the job, they go to their rows of such an array
    errand: Callable[[], object] = lambda: None  # for between two rounds
    owner: Any = None  # what the job and the arrays belong to
    holding: Any = None  # kept alive, and closed with the crew

    def close(self) -> None:
        if self.holding is not None:
            self.holding.close()


class _Plan(NamedTuple):
    broadcast: int
    scatter: int
    gather: int
    comm: int
    byte: int
    order: NDArray[np.int8]  # that is being carried out, or _IDLE
    # For each array: its address, rows and row type; then the whole's address, counts and offsets.
    shared: NDArray[np.int64]
    dealt: NDArray[np.int64]
    gathered: NDArray[np.int64]


def _function(name: str) -> int:
    """In whichever MPI library mpi4py has loaded."""
    return ctypes.cast(getattr(ctypes.CDLL(MPI.__file__), name), ctypes.c_void_p).value or 0


def _handle(thing: MPI.Comm | MPI.Datatype) -> int:
    """As C takes it. MPICH's are integers, and may be negative."""
    return ctypes.c_int64(thing.handle).value


class Crew:
    """Every rank makes one. Rank 0 gives the whole arrays, and calls it; the others `follow`."""

    def __init__(self, place: Place, part: Part, dealt: Arrays = (), gathered: Arrays = ()) -> None:
        self.part, self._place, self.is_closed = part, place, False
        self._types: list[MPI.Datatype] = []
        self._in_use: list[NDArray[Any]] = []
        place.comm.Set_errhandler(MPI.ERRORS_ARE_FATAL)  # compiled code checks no status
        self._plan = _Plan(
            broadcast=_function("MPI_Bcast"),
            scatter=_function("MPI_Scatterv"),
            gather=_function("MPI_Gatherv"),
            comm=_handle(place.comm),
            byte=_handle(MPI.BYTE),
            order=np.full(1, _IDLE, np.int8),
            shared=self._moves(part.shared, ()),
            dealt=self._moves(part.dealt, dealt),
            gathered=self._moves(part.gathered, gathered),
        )
        self._job_address = part.job.address if isinstance(part.job, Bound) else 0
        # Bound on every rank, so that all have their code ready before the first frame.
        self.together = Bound(_follow if place.rank else _lead, self._plan, self._job_address)

    def _moves(self, arrays: Arrays, wholes: Arrays) -> NDArray[np.int64]:
        moves = np.zeros((len(arrays), 6), np.int64)
        for index, array in enumerate(arrays):
            self._types.append(row := row_type(array))
            counts = np.array(self._place.comm.allgather(len(array)), np.intc)
            offsets = counts.cumsum(dtype=np.intc) - counts
            moves[index, :3] = array.ctypes.data, len(array), _handle(row)
            if wholes:
                whole = wholes[index]
                assert whole.nbytes == int(counts.sum()) * row.size
                self._in_use += [whole, counts, offsets]
                moves[index, 3:] = whole.ctypes.data, counts.ctypes.data, offsets.ctypes.data
        return moves

    @property
    def is_idle(self) -> bool:
        """False after a round that broke off, when there is no telling what the others await."""
        return bool(self._plan.order[0] == _IDLE)

    def _carry_out(self, order: int) -> None:
        try:
            if order == _JOB:
                self.part.job()
                _finish(self._plan)
            elif order == _ERRAND:
                self.part.errand()
            else:
                self._place.meet()  # so that rank 0 does not end well when another has died
        except AgreedFailure:
            self._plan.order[0] = _IDLE
            raise
        self._plan.order[0] = _IDLE

    def __call__(self) -> None:
        """One round, from Python. From compiled code, invoke `together`."""
        self._carry_out(_begin(self._plan, _JOB))

    def do_errand(self) -> None:
        self._carry_out(_begin(self._plan, _ERRAND))

    def close(self) -> None:
        if self.is_idle and not self.is_closed:
            self._carry_out(_begin(self._plan, _DISMISSAL))
            self._release()

    def follow(self) -> None:
        """Obey rank 0 until it closes the crew."""
        order = _IDLE
        while order != _DISMISSAL:
            self.together()
            with suppress(AgreedFailure):  # rank 0 reports it
                self._carry_out(order := self._plan.order[0])
        self._release()

    def _release(self) -> None:
        self.is_closed = True
        self.part.close()
        for kind in self._types:
            kind.Free()
        self._place.comm.Free()


@compiled
def _begin(plan: _Plan, order: int) -> int:
    """Rank 0's order, with its inputs in place if it is a job."""
    plan.order[0] = order
    call_c(plan.broadcast, (plan.order.ctypes.data, 1, plan.byte, 0, plan.comm))
    if plan.order[0] == _JOB:
        for own, rows, row, _, _, _ in plan.shared:
            call_c(plan.broadcast, (own, rows, row, 0, plan.comm))
        for own, rows, row, whole, counts, offsets in plan.dealt:
            call_c(plan.scatter, (whole, counts, offsets, row, own, rows, row, 0, plan.comm))
    return int(plan.order[0])


@compiled
def _finish(plan: _Plan) -> None:
    for own, rows, row, whole, counts, offsets in plan.gathered:
        call_c(plan.gather, (own, rows, row, whole, counts, offsets, row, 0, plan.comm))
    plan.order[0] = _IDLE


@compiled
def _lead(plan: _Plan, job: int) -> None:
    _begin(plan, _JOB)
    invoke(job)
    _finish(plan)


@compiled
def _follow(plan: _Plan, job: int) -> None:
    """Do rounds until there is an order that takes Python."""
    while _begin(plan, _IDLE) == _JOB and job:
        invoke(job)
        _finish(plan)
