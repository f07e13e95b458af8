"""The product on a GPU: buffers, kernels and graphs, set up through CuPy."""

import ctypes
import os
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fpsframe.errors import BadInput
from fpsframe.gpu.devices import open_gpu
from fpsframe.gpu.programs import program
from fpsframe.gpu.queues import new_queue
from fpsframe.gpu.tenancy import Tenant
from fpsframe.native.bound import Bound
from fpsframe.native.memory import aligned_zeros

from .exchange import BLANK, Link, Mailbox, Slots, exchange
from .tiling import GRAPH_THREADS, RESIDENT_THREADS, SLOTS, Tiling, tile

_FETCH_THREADS = 64


class GpuProduct:
    """`multiply` sets `y` to `weights @ x`; both are in host memory.

    `source` holds the address that x is read from, so a frame that needs no work needs no copy.
    If that is `link.lent` too, the card reads a long x there itself.
    """

    def __init__(self, weights: NDArray[Any], number: int, path: str) -> None:
        self.device = device = open_gpu(number)
        card = device.attributes
        self.tiling = tiling = tile(weights, card)
        fits = tiling.cached_tasks >= 0
        if path == "resident" and not fits:
            raise BadInput(f"a matrix of shape {weights.shape} is too wide for a resident kernel")
        # A card that drives a display ends any kernel that runs for long.
        resides = path == "resident" or (path == "auto" and fits and not card["KernelExecTimeout"])

        self.link = link = Link(columns=tiling.columns, block_rows=tiling.rows, pulls=tiling.pulls)
        with ExitStack() as undo, device:
            # First, since another product's resident kernel would hold up all that follows.
            tenant = Tenant(device, partial(_allow, link) if resides else None, path == "resident")
            undo.callback(tenant.leave)
            self.x = pinned_words((4 * tiling.quad_stride,), 0).view(np.float32)
            self.held = held = _OnCard(tiling, weights, link, resides)
            undo.callback(held.release, device, os.getpid())
            undo.callback(setattr, tenant, "allow", None)
            self.close = weakref.finalize(self, undo.pop_all().close)

        self.y = aligned_zeros(tiling.blocks * tiling.rows + tiling.row_stride, np.float32)
        self.source = np.array([self.x.ctypes.data])
        bits = (self.x.view(np.uint32), self.y.view(np.uint32))
        self.multiply = Bound(exchange, link, held.queue, held.slots, self.source, *bits)

    @property
    def path(self) -> str:
        return "resident" if self.link.may_reside else "graph"


def _allow(link: Link, allowed: bool) -> None:
    link.may_reside = allowed
    if link.mailbox and not allowed:
        Mailbox.from_address(link.mailbox).stop = 1


class _OnCard:
    """All that one product holds on the card or pinned for it. Fills in the link."""

    def __init__(self, tiling: Tiling, weights: NDArray[Any], link: Link, resides: bool) -> None:
        import cupy

        self._link, self.queue = link, new_queue()
        self._stream = stream = self.queue.owner
        # A pool of its own, so that the memory really goes back when a matrix is replaced.
        self._pool = cupy.cuda.MemoryPool()
        with stream, cupy.cuda.using_allocator(self._pool.malloc):
            self.weights = on_card = cupy.empty(
                (tiling.blocks * tiling.rows, tiling.padded_columns), weights.dtype
            )
            on_card.set(tiling.padded(weights))
            x = cupy.zeros(tiling.padded_columns, np.float32)
            relay = cupy.empty(4 * SLOTS * tiling.quad_stride + 1, np.uint32)
        stream.synchronize()
        host_x = pinned_words((SLOTS, tiling.sent_words))
        host_y = pinned_words((SLOTS, tiling.blocks, tiling.row_stride))
        mailbox = pinned_words((ctypes.sizeof(Mailbox) // 4,))

        self.kernels = kernels = program(__package__, "mvm.cu", **tiling.constants())
        fetch, multiply, resident = map(kernels.get_function, ("fetch", "multiply", "resident"))
        grid = (tiling.blocks,)

        def one_frame(slot: int) -> None:
            fetch_grid = (-(-tiling.quads // _FETCH_THREADS),)
            fetch(fetch_grid, (_FETCH_THREADS,), (pinned_address(host_x[slot]), x))
            multiply(grid, (GRAPH_THREADS,), (on_card, x, pinned_address(host_y[slot])))

        def every_frame() -> None:
            relay.data.memset_async(BLANK & 0xFF, relay.nbytes, stream)
            arguments = (
                on_card,
                pinned_address(host_x),
                relay,
                pinned_address(host_y),
                pinned_address(mailbox),
            )
            resident(grid, (RESIDENT_THREADS,), arguments, shared_mem=tiling.shared_bytes)

        graphs = [self._capture(partial(one_frame, slot)) for slot in range(SLOTS)]
        launchable = np.array([graph.graphExec for graph in graphs])
        blanks = np.full(max(host_x[0].size, host_y[0].size), BLANK, np.uint32)
        note = np.zeros(tiling.sent_words // 2 * tiling.pulls, np.int64)
        self.slots = Slots(host_x, host_y, launchable, blanks, note)
        if resides:
            resident.max_dynamic_shared_size_bytes = tiling.shared_bytes
            graphs.append(self._capture(every_frame))
            link.resident_graph = graphs[-1].graphExec
        link.mailbox = mailbox.ctypes.data
        self._in_use = [graphs, x, relay, mailbox]

    def _capture(self, launch: Callable[[], None]) -> Any:
        with self._stream as stream:
            stream.begin_capture()
            launch()
            graph = stream.end_capture()
            graph.upload(stream)
        return graph

    def release(self, device: Any, owner: int) -> None:
        if os.getpid() == owner:
            _allow(self._link, False)
            with device:
                self._stream.synchronize()
                self._link.mailbox = 0
                del self._in_use, self.weights, self.kernels
                self._pool.free_all_blocks()


def pinned_words(shape: tuple[int, ...], value: int = BLANK) -> NDArray[np.uint32]:
    import cupyx

    words: NDArray[np.uint32] = cupyx.empty_pinned(shape, np.uint32)
    words.fill(value)
    return words


def pinned_address(pinned: NDArray[Any]) -> np.uint64:
    """Pinned memory has the same address on the card."""
    return np.uint64(pinned.ctypes.data)
