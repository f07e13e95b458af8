"""The product of a frame that the module before this one in a chain has left on the card."""

import ctypes
from ctypes import c_int64
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from fpsframe.gpu.launches import KernelCall, Launch, launch_kernel
from fpsframe.gpu.queues import Queue, check, enter
from fpsframe.gpu.replicas import Replica, refills
from fpsframe.gpu.shelves import Shelf, holds, leave_line, wait_in_line
from fpsframe.native.bound import Bound, invoke
from fpsframe.native.compiler import compiled
from fpsframe.streams.port import Stamp

from .exchange import Words, has_answered, send, unpack, wait_a_turn
from .gpu import GpuProduct, pinned_address, pinned_words
from .kernel import MVM
from .tiling import GRAPH_THREADS

_GATHER_THREADS = 256

Refin = tuple[NDArray[np.float64], Stamp]  # as `Run.input` and `Run.stamp` give them


class _State(ctypes.Structure):
    _fields_ = (
        ("begin", c_int64),  # the addresses of two Bounds
        ("send_refin", c_int64),
        ("begun_for", c_int64),  # the shelf's count of fills; 0 if no product is under way
        ("launch_status", c_int64),
        ("refin_sent", c_int64),  # its count of refills
        ("found_on_card", c_int64),  # the last frame was
    )


class _Arrays(NamedTuple):
    inbox: Words  # (block, row)
    blanks: Words
    gain: NDArray[np.float64]  # read at each launch
    refin_refills: NDArray[np.int64]
    block_rows: int
    y: Words


@compiled
def _begin(
    state: _State, shelf: Shelf, queue: Queue, gather: Any, multiply: Any, arrays: _Arrays
) -> None:
    send(arrays.inbox, arrays.blanks)
    state.begun_for = shelf.fills
    state.launch_status = (
        enter(queue) or launch_kernel(queue, gather) or launch_kernel(queue, multiply)
    )


@compiled
def _await_product(state: _State, queue: Queue, inbox: Words) -> None:
    check(state.launch_status)
    due = 0
    while state.begun_for and not has_answered(inbox):
        due = wait_a_turn(queue, due)
    state.begun_for = 0


@compiled
def _collect(
    state: _State, shelf: Shelf, queue: Queue, stamp: Stamp, intot: Any, arrays: _Arrays
) -> bool:
    """Fill y and give True, if the frame that the loop took is on the shelf."""
    gain, refin = 1 / intot[0], arrays.refin_refills[0]
    # The product was begun before this module's other inputs were read.
    is_current = (state.begun_for, arrays.gain[0], state.refin_sent) == (shelf.fills, gain, refin)
    _await_product(state, queue, arrays.inbox)
    state.found_on_card = holds(shelf, stamp)
    if state.found_on_card:
        if not is_current:
            if state.send_refin:
                invoke(state.send_refin)
            arrays.gain[0], state.refin_sent = gain, refin
            invoke(state.begin)
            _await_product(state, queue, arrays.inbox)
        unpack(arrays.inbox, arrays.block_rows, arrays.y)
    wait_in_line(shelf, state.begin)
    return bool(state.found_on_card)


class Follower:
    """`collect` is to be invoked for each frame, which `stamp` is of."""

    def __init__(
        self, kernel: MVM, shelf: Shelf, stamp: Stamp, refin: Refin | None, intot: NDArray[Any]
    ) -> None:
        import cupy

        product = cast(GpuProduct, kernel.product)
        tiling, held = product.tiling, product.held
        self._shelf, self._device = shelf, product.device
        refin_refills, gain = refills(refin[1] if refin else Stamp()), np.ones(1)
        with self._device:
            self._refin = Replica(refin[0], self._device, refin_refills) if refin else None
            x = cupy.zeros(tiling.padded_columns, np.float32)
            inbox = pinned_words((tiling.blocks, tiling.row_stride))
            grid = tiling.columns // _GATHER_THREADS + 1, 1
            gather = KernelCall(
                Launch(held.kernels.get_function("gather"), grid, _GATHER_THREADS),
                *(shelf.frame, cupy.asarray(kernel.columns)),
                *(self._refin.on_card if self._refin else np.uint64(0), gain, x),
            )
            multiply = KernelCall(
                Launch(held.kernels.get_function("multiply"), (tiling.blocks, 1), GRAPH_THREADS),
                # By address, so that the matrix goes when the product is closed.
                *(np.uint64(held.weights.data.ptr), x, pinned_address(inbox)),
            )
        y = product.y.view(np.uint32)
        self._arrays = _Arrays(inbox, held.slots.blanks, gain, refin_refills, tiling.rows, y)
        self._state = _State(send_refin=self._refin.address if self._refin else 0, refin_sent=-1)
        self._begin = Bound(_begin, self._state, shelf, shelf.queue, gather, multiply, self._arrays)
        self._state.begin = self._begin.address
        self.collect = Bound(_collect, self._state, shelf, shelf.queue, stamp, intot, self._arrays)

    @property
    def found_on_card(self) -> bool:
        return bool(self._state.found_on_card)

    def close(self) -> None:
        with self._device:
            leave_line(self._shelf, self._begin.address)
