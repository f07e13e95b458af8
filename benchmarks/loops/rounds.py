"""For mpirun: the rounds of an mvm of ROWS COLUMNS that only copies, beside bare mpi4py's."""

import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from mpi4py import MPI

from fpsframe import compiled, over_ranks
from fpsframe.native.bound import Bound
from fpsframe.native.team import even_shares
from fpsframe.ranks.crew import Part
from fpsframe.ranks.job import led_ranks
from fpsframe.ranks.place import Place

FRAMES = 10_000


@compiled(checked=False)
def _copy(x: Any, y: Any) -> None:
    for index in range(len(y)):
        y[index] = x[index]


def _part(_: Place, columns: int, rows: int) -> Part:
    x, y = np.zeros(columns, np.float32), np.zeros(rows, np.float32)
    return Part(Bound(_copy, x, y), shared=[x], gathered=[y])


def _microseconds(one_round: Callable[[], object], x: Any, y: Any) -> Any:
    times = np.zeros(FRAMES)
    for frame in range(FRAMES):
        x.fill(frame)
        began = time.perf_counter()
        one_round()
        times[frame] = time.perf_counter() - began
        if y[-1] != frame:
            raise SystemExit("a round gave the wrong frame's result")
    return np.percentile(times * 1e6, (50, 99))


def main(rows: int, columns: int) -> None:
    world, y = MPI.COMM_WORLD, np.zeros(rows, np.float32)
    counts = [share.stop - share.start for share in even_shares(rows, world.size)]
    x = np.zeros(columns, np.float32)

    def ours() -> Any:
        crew = led_ranks().hire(_part, [(columns, count) for count in counts], gathered=[y])
        return _microseconds(crew.together, crew.part.shared[0], y)

    def bare() -> None:
        world.Bcast(x)
        world.Gatherv(x[: counts[world.rank]], (y, counts))

    if (times := over_ranks(ours)) is not None:
        print(*times, *_microseconds(bare, x, y))
    else:
        for _ in range(FRAMES):
            bare()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
