"""normxcorr's points over MPI ranks. A point keeps its rank, and so its track."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fpsframe import Run, Step
from fpsframe.ranks.crew import Part
from fpsframe.ranks.hiring import Ranks
from fpsframe.ranks.place import Place

from ..correlation.ranks import crew_step, part_of
from .kernel import NormXCorr

_SETTINGS = ("corrsize", "refine", "track")


def step_over(
    ranks: Ranks,
    run: Run,
    image: NDArray[Any],
    base: NDArray[Any],
    points: NDArray[Any],
    outputs: list[NDArray[Any]],
) -> Step:
    """`outputs` are the results and, if they are wanted, the maps."""
    settings = {key: run[key] for key in _SETTINGS}
    arguments = [
        (image, base, points[share], settings, run.gpu, run.threads, len(outputs) > 1)
        for share in ranks.shares(len(points))
    ]
    crew = ranks.hire(_part, arguments, gathered=outputs)
    run.on("reset", crew.do_errand)
    run.say(f"the points are split over {len(arguments)} of {ranks.size} ranks")
    return crew_step(crew, outputs[0])


def _part(
    place: Place,
    image: NDArray[Any],
    base: NDArray[Any],
    points: NDArray[Any],
    settings: dict[str, Any],
    gpu: int | None,
    threads: int,
    has_maps: bool,
) -> Part:
    kernel = NormXCorr(base, points, gpu=place.gpu(gpu), **settings)
    out = np.zeros((len(points), 4), np.float32)
    if has_maps:
        maps = np.zeros((len(points), *[6 * settings["corrsize"] + 1] * 2), np.float32)
        part = Part(kernel.job_with_maps(image, out, maps), gathered=[out, maps], owner=kernel)
    else:
        part = part_of(kernel, kernel.jobs(image, out, threads))._replace(gathered=[out])
    return part._replace(shared=[kernel.limits, image], errand=kernel.reset)
