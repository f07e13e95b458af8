"""A rank's place in a crew, and the two ways for ranks to fail together."""

import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from mpi4py import MPI
from mpi4py.util import pkl5

from ..errors import FpsError, explain
from ..gpu.devices import list_gpus, open_gpu
from ..waits import wait_until
from .launcher import gpu_in_turn


class AgreedFailure(FpsError):
    """Raised on every rank of a crew at once, so that none is left waiting for another."""


def _blame(reason: str) -> str:
    return f"rank {MPI.COMM_WORLD.rank} on {socket.gethostname()}: {reason}"


@contextmanager
def ending_the_job_on_failure() -> Iterator[None]:
    """For where the other ranks may be waiting for this one, and so cannot be told."""
    try:
        yield
    except BaseException as error:
        print(f"Error: {_blame(explain(error))}", file=sys.stderr, flush=True)
        MPI.COMM_WORLD.Abort(1)


class Place:
    """`comm` is the crew's own, and takes Python objects of any size."""

    def __init__(self, comm: MPI.Comm) -> None:
        self.comm = pkl5.Intracomm(comm)
        self.rank, self.size = comm.rank, comm.size
        hosts = self.comm.allgather(socket.gethostname())
        self._rank_on_host = hosts[: self.rank].count(hosts[self.rank])

    def gpu(self, first: int | None) -> int | None:
        """This rank's card, where `first` is the one that was asked for."""
        if first is None:
            return None
        open_gpu(first)  # refuses one that is not there
        return gpu_in_turn(first, self._rank_on_host, len(list_gpus()))

    def meet(self) -> None:
        """Wait for the others asleep: MPI's own waits spin, and are deaf to signals."""
        wait_until(self.comm.Ibarrier().Test, None)

    @contextmanager
    def agreeing(self) -> Iterator[None]:
        """If the block fails on one rank, it does on all. It must not itself communicate."""
        reason = cause = None
        try:
            yield
        except Exception as error:
            reason, cause = _blame(explain(error)) if self.rank else explain(error), error
        self.meet()
        if first := next(filter(None, self.comm.allgather(reason)), None):
            raise AgreedFailure(first) from cause
