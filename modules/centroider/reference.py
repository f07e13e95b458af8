"""The running centroider's reference: following its stream, and taking a new one."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fpsframe import Run, compiled

from .slopes import Recipe


class Taking(NamedTuple):
    """Shaped like the reference, which may be one for all the sources."""

    sums: NDArray[np.float64]
    counts: NDArray[np.int64]
    finished: NDArray[np.int64]  # how many times


@compiled
def accumulate(p: Any, taking: Taking, recipe: Recipe, valid: NDArray[Any]) -> None:
    """A cell that is never valid keeps the reference that it had."""
    if not p.status_refframes_left:
        return
    for source, axis, cell in np.ndindex(recipe.centroids.shape):
        if valid[source, cell]:
            place = source % len(taking.sums), axis, cell
            taking.sums[place] += recipe.centroids[source, axis, cell]
            taking.counts[place] += 1
    if p.status_refframes_left == 1:
        for place in np.ndindex(taking.sums.shape):
            if taking.counts[place]:
                recipe.reference[place] = taking.sums[place] / taking.counts[place]
        taking.finished[0] += 1
    p.status_refframes_left -= 1


class Reference:
    """Outlives the steps, which are built anew for each mask or filter."""

    def __init__(
        self, run: Run, default: NDArray[np.float32], shape: tuple[int, ...], place: bytes
    ) -> None:
        """`place` tells one list of cells from another."""
        self._run, self._saved = run, 0
        own = run.kept.setdefault(place, default.reshape(shape))  # the camera may be re-created
        self._image = run.input("sname_ref", np.float32) if run["sname_ref"] else own
        self.values = self._image.reshape(-1, *default.shape[1:])
        sums = np.zeros(self.values.shape)
        self.taking = Taking(sums, sums.astype(np.int64), np.zeros(1, np.int64))
        run.on("takeref", self._begin)
        run.watch(self._save)

    def _begin(self) -> None:
        self.taking.sums.fill(0)
        self.taking.counts.fill(0)
        self._run.report("status.refframes_left", self._run.current("refframes"))

    def _save(self) -> None:
        if self._saved != (finished := int(self.taking.finished[0])):
            self._saved = finished
            if self.taking.counts.any():
                self._run.store("sname_ref", self._image, or_beside="sname_out")
            else:
                self._run.say("kept the old reference: no cell was valid")
