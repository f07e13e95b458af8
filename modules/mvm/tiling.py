"""How a matrix is laid over a card. The fields are the constants of mvm.cu."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

GRAPH_THREADS = 1024
RESIDENT_THREADS = 512
SLOTS = 4
_QUIET_NANOSECONDS = 250_000_000
_WARP = 32
_WARP_LOAD_BYTES = _WARP * 16
_LOADS_IN_REGISTERS = 24  # 96 of the 128 that a resident thread has
_CACHE_SHARE = 0.5  # of the L2 cache, which holds much of its contents twice
_LINE_WORDS = 16
# A longer x takes the host more time to send than the card to be told of it, and to fetch it.
_MOST_COLUMNS_SENT = 2000
_MOST_TASKS = 8192  # their partial sums must fit a block's static shared memory


def _ceil_div(amount: int, unit: int) -> int:
    return -(-amount // unit)


class Tiling(NamedTuple):
    blocks: int
    rows: int  # in each block
    row_stride: int  # words between the results of two blocks
    segments: int  # in each row
    loads: int  # by each thread in one segment
    columns: int
    pulls: int  # the host sends the address of x, on a cache line for each block, and not x
    quads: int  # groups of four inputs
    quad_stride: int  # quads between two slots
    half: int
    kept_tasks: int  # segments that a block can count on finding in the L2 cache
    held_turns: int  # segments that each warp of a resident block keeps in registers
    cached_tasks: int  # segments that a resident block keeps in shared memory; < 0: x does not fit

    @property
    def padded_columns(self) -> int:
        return self.segments * self.loads * _WARP_LOAD_BYTES // (2 if self.half else 4)

    @property
    def sent_words(self) -> int:
        return self.blocks * _LINE_WORDS if self.pulls else 4 * self.quad_stride

    @property
    def shared_bytes(self) -> int:
        working = 4 * (self.padded_columns + self.rows * self.segments)
        return working + self.cached_tasks * self.loads * _WARP_LOAD_BYTES

    def constants(self) -> dict[str, int]:
        fixed = {"graph_threads": GRAPH_THREADS, "resident_threads": RESIDENT_THREADS}
        fixed |= {"slots": SLOTS, "quiet_nanoseconds": _QUIET_NANOSECONDS}
        return self._asdict() | fixed | {"cached_tasks": max(self.cached_tasks, 0)}

    def padded(self, weights: NDArray[Any]) -> NDArray[Any]:
        padded = np.zeros((self.blocks * self.rows, self.padded_columns), weights.dtype)
        padded[: weights.shape[0], : weights.shape[1]] = weights
        return padded


def tile(weights: NDArray[Any], card: dict[str, int]) -> Tiling:
    """`card` has a CuPy device's attributes."""
    multiprocessors, warps = card["MultiProcessorCount"], RESIDENT_THREADS // _WARP
    rows, columns = (max(length, 1) for length in weights.shape)
    row_loads = _ceil_div(columns * weights.itemsize, _WARP_LOAD_BYTES)
    # The deepest pipeline among those that pad the rows least.
    loads = min(range(8, 3, -1), key=lambda count: -row_loads % count)
    loads = row_loads if row_loads <= 8 else loads
    segments = _ceil_div(row_loads, loads)
    block_rows = min(_ceil_div(rows, multiprocessors), max(_MOST_TASKS // segments, 1))
    blocks, tasks = _ceil_div(rows, block_rows), block_rows * segments
    task_bytes = loads * _WARP_LOAD_BYTES
    tiling = Tiling(
        blocks=blocks,
        rows=block_rows,
        row_stride=_ceil_div(block_rows, _LINE_WORDS) * _LINE_WORDS,
        segments=segments,
        loads=loads,
        columns=weights.shape[1],
        pulls=int(columns > _MOST_COLUMNS_SENT),
        quads=_ceil_div(columns, 4),
        quad_stride=_ceil_div(columns, 2 * _LINE_WORDS) * _LINE_WORDS // 2,
        half=int(weights.dtype == np.float16),
        kept_tasks=int(_CACHE_SHARE * card["L2CacheSize"] / (blocks * task_bytes)),
        held_turns=min(_LOADS_IN_REGISTERS // loads, _ceil_div(tasks, warps)),
        cached_tasks=0,
    )
    room = (card["MaxSharedMemoryPerBlockOptin"] - tiling.shared_bytes) // task_bytes
    unheld = max(tasks - tiling.held_turns * warps, 0)
    return tiling._replace(cached_tasks=min(room, unheld) if blocks <= multiprocessors else -1)
