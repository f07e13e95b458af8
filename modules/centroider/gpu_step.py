"""The centroider's step on a GPU: the card fetches the frame from its stream, and gives slopes."""

from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fpsframe import Run, Step, compiled
from fpsframe.gpu.devices import open_gpu
from fpsframe.gpu.launches import KernelCall, launch_kernel
from fpsframe.gpu.queues import Queue, await_mark, check, copy, drain, enter, mark
from fpsframe.gpu.replicas import Count, Replica, refills
from fpsframe.gpu.shelves import Shelf, clear, hand_over, note_published, shelf_for
from fpsframe.gpu.uploads import address_on_card, loan_to, page_lock
from fpsframe.native.bound import invoke
from fpsframe.streams.loans import Loan, lent_frame, was_whole

from .gpu import GpuMoments
from .kernel import Slopes, finish_into
from .slopes import Recipe


class _Work(NamedTuple):
    replicas: NDArray[np.int64]  # their addresses
    frame: NDArray[Any]
    card_frame: int
    levels: NDArray[np.float64]  # this and the next are read at each launch
    criteria: NDArray[np.float64]
    card_moments: int
    moments: NDArray[np.float32]
    spoilt: NDArray[np.int32]
    recipe: Recipe
    out: Slopes


@compiled
def _centroid(
    p: Any, work: _Work, loan: Loan, shelf: Shelf, queue: Queue, measure: Any, finish: Any
) -> bool:
    clear(shelf)
    frame, out = lent_frame(loan, work.frame), work.out
    check(enter(queue))
    check(copy(queue, work.card_frame, frame.ctypes.data, frame.nbytes))
    for replica in work.replicas:
        invoke(replica)
    work.levels[0], work.levels[1] = p.bias, p.threshold
    check(launch_kernel(queue, measure))
    # The filter, the noise and the taking of a reference are the host's work.
    if work.recipe.filter or p.noise or p.status_refframes_left:
        check(copy(queue, work.moments.ctypes.data, work.card_moments, work.moments.nbytes))
        check(drain(queue))
        if not was_whole(loan):
            return False
        clean = finish_into(p, work.recipe, work.moments, out.slopes, out.flux, out.valid)
        work.spoilt[0] = not clean
    else:
        work.criteria[0], work.criteria[1], work.criteria[2] = p.minflux, p.minarea, p.units
        work.spoilt[0] = 0
        check(launch_kernel(queue, finish) or mark(queue))
        hand_over(shelf)
        check(await_mark(queue))
        if not was_whole(loan):
            return False
    p.status_nonfinite += work.spoilt[0]
    return True


class OnCard:
    """What outlives the steps, which are built anew for each mask or filter."""

    def __init__(self, run: Run) -> None:
        self._run, self._device = run, open_gpu(run.gpu or 0)
        self._replicas: list[Replica] = []
        self.loan = loan_to(self._device)

    def calibration(self, key: str) -> Any:
        """An input, as an array on the card."""
        run = self._run
        replica = Replica(run.input(key, np.float32), self._device, refills(run.stamp(key)))
        self._replicas.append(replica)
        return replica.on_card

    def step(
        self, gpu: GpuMoments, recipe: Recipe, references_taken: Count, frame: Any, out: Slopes
    ) -> Step:
        import cupy

        run, criteria, spoilt = self._run, np.zeros(3), np.zeros(1, np.int32)
        shelf = shelf_for(run["sname_out"], out.slopes.shape, self._device)
        rewrites = [refills(run.stamp("sname_ref"))] if run["sname_ref"] else []
        reference = Replica(recipe.reference, self._device, references_taken, *rewrites)
        layout = np.array([recipe.allowed.shape[1], len(recipe.reference), recipe.swapxy], np.int32)
        with self._device:
            page_lock(frame)
            [moments] = gpu.host_moments(1)
            card_frame = cupy.empty(frame.shape, frame.dtype)
            card_moments = cupy.empty(moments.shape, moments.dtype)
            measuring, finishing = gpu.launches(1, frame.dtype)
            measure = KernelCall(measuring, card_frame, card_moments, *gpu.arguments(1))
            finish = KernelCall(
                finishing,
                *(card_moments, criteria, layout, cupy.asarray(recipe.allowed)),
                *(reference.on_card, shelf.frame),
                np.array([address_on_card(array) for array in (*out, spoilt)]),
            )
        replicas = [*self._replicas, reference]
        work = _Work(
            replicas=np.array([replica.address for replica in replicas]),
            frame=frame,
            card_frame=card_frame.data.ptr,
            levels=gpu.levels,
            criteria=criteria,
            card_moments=card_moments.data.ptr,
            moments=moments,
            spoilt=spoilt,
            recipe=recipe,
            out=out,
        )
        keeper = ExitStack()
        keeper.callback(replicas.clear)
        step = Step(_centroid, work, self.loan, shelf, shelf.queue, measure, finish)
        return step.then(note_published, shelf, run.outputs[0].port).holding(keeper)
