"""An output's copy on the card, where a later member of the same chain can read it.

The writer queues the kernel that fills the shelf and calls `hand_over`, which lets one reader queue
its own work right behind. So the card goes straight on, while the host publishes the stream.
"""

import ctypes
import weakref
from ctypes import c_int64
from typing import Any

import numpy as np

from ..native.bound import invoke
from ..native.compiler import compiled
from ..native.memory import load, store, swap_if, viewer
from ..streams.port import Port, Stamp
from ..waits import wait_until
from .cards import Card
from .jobs import Shape
from .queues import new_queue
from .tenancy import Tenant

_BEING_CALLED = -1


class Shelf(ctypes.Structure):
    """`frame` is float32. All work on it goes through `queue`, which keeps it in order."""

    _fields_ = (
        ("fills", c_int64),
        ("is_next", c_int64),  # it holds the frame that is about to be published
        ("writetime", c_int64),  # of the published frame that it holds, or 0
        ("waiter", c_int64),  # a Bound that must not raise, to be called at the next fill; or 0
    )

    def __init__(self, shape: Shape, device: Card) -> None:
        import cupy

        super().__init__()
        # A resident kernel in this process would leave no room for the writer's.
        weakref.finalize(self, Tenant(device, None, insists=False).leave)
        with device:
            self.frame, self.queue = cupy.empty(shape, np.float32), new_queue()


_shelf_at = viewer(Shelf)
_shelves: weakref.WeakValueDictionary[tuple[Any, ...], Shelf] = weakref.WeakValueDictionary()


def find_shelf(stream: str, shape: Shape, gpu: int | None) -> Shelf | None:
    return _shelves.get((stream, shape, gpu))


def shelf_for(stream: str, shape: Shape, device: Card) -> Shelf:
    """A writer that is set up again gets the shelf that its readers know."""
    shelf = find_shelf(stream, shape, device.id) or Shelf(shape, device)
    _shelves[stream, shape, device.id] = shelf
    return shelf


@compiled
def clear(shelf: Shelf) -> None:
    """For the writer, at the start of each step."""
    shelf.is_next = shelf.writetime = 0


@compiled
def hand_over(shelf: Shelf) -> None:
    shelf.fills, shelf.is_next = shelf.fills + 1, True
    waiter = load(shelf, "waiter")
    if waiter and swap_if(shelf, "waiter", waiter, _BEING_CALLED):
        invoke(waiter)
        store(shelf, "waiter", 0)


@compiled
def note_published(p: Any, shelf: Shelf, port: Port) -> None:
    """For the writer's `Step.then`."""
    shelf.writetime = port.writetime if shelf.is_next else 0


@compiled
def holds(shelf: Shelf, stamp: Stamp) -> bool:
    """Whether the shelf has the very frame that a reader took from the stream."""
    return bool(shelf.writetime and shelf.writetime == stamp.writetime)


@compiled
def wait_in_line(shelf: Shelf, waiter: int) -> None:
    """Only for the next fill, so that a reader that is paused costs the card nothing."""
    swap_if(shelf, "waiter", 0, waiter)


@compiled
def _has_left(address: int, waiter: int) -> bool:
    shelf = _shelf_at(address)
    return bool(swap_if(shelf, "waiter", waiter, 0) or load(shelf, "waiter") != _BEING_CALLED)


def leave_line(shelf: Shelf, waiter: int) -> None:
    """From any thread. Afterwards neither the writer nor the card uses what the waiter has."""
    wait_until(lambda: _has_left(ctypes.addressof(shelf), waiter), None)
    shelf.queue.owner.synchronize()
