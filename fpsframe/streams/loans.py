"""Reading a frame where it lies in its stream, for a step to which a copy would only add time.

The step finds the frame with `lent_frame`, and asks `was_whole` once it has read it and before it
changes anything that lasts. If the writer came back meanwhile, the step returns False and that
frame counts as missed.
"""

import ctypes
from collections.abc import Callable
from ctypes import c_int64
from typing import Any

import numba
from numpy.typing import NDArray

from ..native.compiler import compiled
from ..native.memory import fence, load, pointer, viewer
from .port import header_at, port_at
from .reading import TORN, take

_MOST_COPIES_IN_A_ROW = 2**16


class Loan(ctypes.Structure):
    """`accepts(pixels)` is asked, for each stream that is attached, whether it may be lent."""

    _fields_ = (
        ("pixels", c_int64),  # 0 if the frame was copied after all
        ("header", c_int64),
        ("cnt0", c_int64),
        ("torn", c_int64),
        ("copies_due", c_int64),
        ("copies_after_a_tear", c_int64),
    )

    def __init__(self, accepts: Callable[[NDArray[Any]], bool]) -> None:
        super().__init__()
        self.accepts = accepts


loan_at = viewer(Loan)


@compiled
def lend_or_take(address: int, target: int, patience: int, loan: Loan, may_lend: bool) -> int:
    """As `take`, but a frame that is lent is not copied."""
    lends = may_lend and not loan.copies_due
    advance = take(address, 0 if lends else target, patience)
    port = port_at(address)
    loan.pixels = port.pixels if lends and advance != TORN else 0
    loan.header, loan.cnt0, loan.torn = port.header, port.seen, False
    loan.copies_due = max(loan.copies_due - 1, 0)
    return advance


@compiled
def lent_frame(loan: Loan, array: NDArray[Any]) -> Any:
    """The frame, be it in the stream or in the input's own array."""
    address = loan.pixels if loan.pixels else numba.int64(array.ctypes.data)
    return numba.carray(pointer(address), array.shape, array.dtype)


@compiled
def was_whole(loan: Loan) -> bool:
    """Frames are copied after a tear, twice as many each time, so a fast writer starves no one."""
    if not loan.pixels:
        return True
    fence()
    header = header_at(loan.header)
    loan.torn = load(header, "write") or load(header, "cnt0") != loan.cnt0
    twice = min(max(2 * loan.copies_after_a_tear, 1), _MOST_COPIES_IN_A_ROW)
    loan.copies_due = loan.copies_after_a_tear = twice if loan.torn else 0
    return not loan.torn
