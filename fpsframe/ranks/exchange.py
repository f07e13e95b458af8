"""All-to-all moves of an array that is spread over the ranks. MPI picks the pieces out in place."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from mpi4py import MPI
from numpy.typing import NDArray

Types = list[MPI.Datatype]


def row_type(array: NDArray[Any]) -> MPI.Datatype:
    """MPI's counts have 32 bits, which is enough for rows, but not for bytes."""
    assert array.flags.c_contiguous
    return MPI.BYTE.Create_contiguous(math.prod(array.shape[1:]) * array.itemsize).Commit()


def _exchange(
    comm: MPI.Comm, source: NDArray[Any], sent: Types, target: NDArray[Any], received: Types
) -> None:
    for kind in (*sent, *received):
        kind.Commit()
    places = ([1] * comm.size, [0] * comm.size)
    comm.Alltoallw((source, places, sent), (target, places, received))
    for kind in (*sent, *received):
        kind.Free()


def _blocks(array: NDArray[np.float32], axis: int, shares: Sequence[slice]) -> Types:
    def block(share: slice) -> MPI.Datatype:
        lengths, starts = list(array.shape), [0] * array.ndim
        lengths[axis], starts[axis] = share.stop - share.start, share.start
        return MPI.FLOAT.Create_subarray(array.shape, lengths, starts)

    return [block(share) for share in shares]


def transpose(
    comm: MPI.Comm,
    source: NDArray[np.float32],
    target: NDArray[np.float32],
    axis: int,
    shares: Sequence[Sequence[slice]],
) -> None:
    """From each rank having its share along `axis`, 0 or 1, to its share along the other.

    `shares` has every rank's along axis 0, then along axis 1. None is empty.
    """
    sent, received = (
        _blocks(source, 1 - axis, shares[1 - axis]),
        _blocks(target, axis, shares[axis]),
    )
    _exchange(comm, source, sent, target, received)


def fetch_rows(
    comm: MPI.Comm, held: NDArray[Any], first: int, wanted: NDArray[Any], target: NDArray[Any]
) -> None:
    """Fill `target` with the wanted rows of an array, of which `held` has those from `first` on.

    A row that no rank holds is left as it is.
    """
    row, sent, received = row_type(target), [], []
    for start, count, asked in comm.allgather((first, len(held), wanted)):
        ours = asked[(first <= asked) & (asked < first + len(held))] - first
        theirs = np.flatnonzero((start <= wanted) & (wanted < start + count))
        sent.append(row.Create_indexed_block(1, ours.tolist()))
        received.append(row.Create_indexed_block(1, theirs.tolist()))
    _exchange(comm, held, sent, target, received)
    row.Free()
