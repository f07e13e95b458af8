"""What `mpirun` has given this process. Only joining its job imports mpi4py."""

import os
import warnings
from typing import TYPE_CHECKING

from ..errors import FpsError

if TYPE_CHECKING:
    from mpi4py import MPI

_SIZE_VARIABLES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE")  # Open MPI's, and MPICH's


def launched_size() -> int:
    """How many ranks the launcher says that there are; 1 if there is no launcher."""
    return next((int(os.environ[name]) for name in _SIZE_VARIABLES if name in os.environ), 1)


def gpu_in_turn(first: int, rank_on_host: int, cards: int) -> int:
    """A host's ranks take its cards in turn, and share them only when there are too few."""
    return (first + rank_on_host) % cards


def join_world() -> "MPI.Intracomm":
    refusal = f"mpirun started {launched_size()} ranks, but they cannot work together"
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "suspicious MPI")  # an error, below
            from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        reason = str(error).partition("\n")[0]
        needs = "they need mpi4py (the extra `cluster`) and an MPI library"
        raise FpsError(refusal, [f"{needs}: {reason}"]) from error
    if MPI.COMM_WORLD.size != launched_size():
        vendor = MPI.get_vendor()[0]
        raise FpsError(refusal, [f"mpi4py loaded {vendor}, and this mpirun is another MPI's"])
    if MPI.Query_thread() < MPI.THREAD_MULTIPLE:
        raise FpsError(refusal, ["this MPI library was built without threads"])
    return MPI.COMM_WORLD
