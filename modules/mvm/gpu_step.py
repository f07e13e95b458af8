"""The step of a product on a GPU: it reads each frame in its stream, or else on the card."""

import math
from typing import Any, cast

from numpy.typing import NDArray

from fpsframe import Run, Step, compiled
from fpsframe.gpu.devices import open_gpu
from fpsframe.gpu.shelves import find_shelf
from fpsframe.gpu.uploads import loan_to
from fpsframe.native.bound import invoke
from fpsframe.streams.loans import Loan, lent_frame, was_whole

from .exchange import Link
from .follower import Follower, Refin
from .gpu import GpuProduct
from .kernel import MVM, apply, conclude


@compiled
def _multiply(
    p: Any, plan: int, link: Link, loan: Loan, collect: int, frame: Any, intot: Any, out: Any
) -> bool:
    if collect and 0 < intot[0] < math.inf and invoke(collect):
        usable = conclude(plan, out)
    else:
        link.lent = loan.pixels
        usable = apply(plan, lent_frame(loan, frame), intot[0], out)
        if not was_whole(loan):
            return False
    p.status_rejected += not usable
    return usable


@compiled
def _reclaim(p: Any, note: NDArray[Any], x: NDArray[Any]) -> None:
    """If the card read x, win its cache lines back now and not while the next frame waits."""
    if note[0] == x.ctypes.data:
        x[:] = 0


class OnCard:
    """What outlives the steps, which are built anew for each matrix or mask."""

    def __init__(self, run: Run) -> None:
        self._loan = loan_to(open_gpu(run.gpu or 0))
        # In the stream's own dtype, since it is converted as it is read there.
        self.frame = run.input("sname_in", loan=self._loan)
        self._stamp, self._shelf = run.stamp("sname_in"), None
        if run["option.gpupath"] == "auto":
            self._shelf = find_shelf(run["sname_in"], self.frame.shape, run.gpu)
        self._newest: Follower | None = None

    def step(self, kernel: MVM, refin: Refin | None, intot: Any, out: NDArray[Any]) -> Step:
        shelf, product = self._shelf, cast(GpuProduct, kernel.product)
        follower = Follower(kernel, shelf, self._stamp, refin, intot) if shelf else None
        collect = follower.collect.address if follower else 0
        arrays = (self.frame.ravel(), intot, out)
        step = Step(_multiply, kernel.plan, product.link, self._loan, collect, *arrays)
        step.holding(kernel)
        if product.tiling.pulls:
            step.then(_reclaim, product.held.slots.note, product.x)
        self._newest = follower
        return step.holding(follower) if follower else step

    @property
    def found_the_last_frame_there(self) -> bool:
        return bool(self._newest and self._newest.found_on_card)
