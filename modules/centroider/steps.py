"""The `centroider` module's RUN: binds the kernel to streams."""

from contextlib import ExitStack
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fpsframe import Run, Step, compiled
from fpsframe.gpu.devices import open_gpu
from fpsframe.gpu.mirrors import Mirror
from fpsframe.native.bound import invoke

from .cpu import Cells
from .drawing import draw_slopes
from .kernel import Centroider, Slopes, centroid, finish_into, generator_state
from .keys import CELL_CENTRE, STREAMS
from .reference import Reference, accumulate
from .slopes import Recipe

_PREPARED = ("centres", "mask", "filter")


@compiled
def _on_cpu(p: Any, cells: Cells, recipe: Recipe, frame: NDArray[Any], out: Slopes) -> None:
    p.status_nonfinite += not centroid(p, cells, recipe, frame, out.slopes, out.flux, out.valid)


@compiled
def _count_valid(p: Any, valid: NDArray[Any]) -> None:
    p.status_valid = valid.sum()


@compiled
def _on_gpu(p: Any, levels: Any, jobs: Any, moments: Any, recipe: Recipe, out: Slopes) -> None:
    levels[0], levels[1] = p.bias, p.threshold
    for job in jobs:
        invoke(job)
    p.status_nonfinite += not finish_into(p, recipe, moments, out.slopes, out.flux, out.valid)


def set_up(run: Run) -> Step:
    frame = run.input("sname_in")
    keys = {name: STREAMS[name] for name in ("dark", "flat") if run[STREAMS[name]]}
    calibrations: dict[str, Any] = {name: run.input(key, np.float32) for name, key in keys.items()}
    mirrors = []
    if run.gpu is not None:
        mirrors = [
            Mirror(calibrations[name], run.stamp(key), open_gpu(run.gpu))
            for name, key in keys.items()
        ]
        calibrations = {name: mirror.on_card for name, mirror in zip(keys, mirrors, strict=True)}
    cx0, cy0 = (None if run[key] == CELL_CENTRE else run[key] for key in ("cx0", "cy0"))
    random = generator_state(None if run["seed"] < 0 else run["seed"])
    references: dict[bytes, Reference] = {}

    def build(centres: Any, mask: Any, filter: Any) -> Step:
        kernel = Centroider(
            run["n_lenslet"],
            run["n_pixel"],
            n_source=run["n_source"],
            centres=centres,
            cx0=cx0,
            cy0=cy0,
            mask=mask,
            filter=filter,
            swapxy=run["swapxy"],
            gpu=run.gpu,
            **calibrations,
        )
        cells, out = kernel.lay_out(frame.shape), _outputs(run, kernel)
        # A reference that was taken holds until the cells move.
        place = b"" if centres is None else centres.tobytes()
        if place not in references:
            references.clear()
            references[place] = Reference(run, kernel.recipe.reference, out.slopes.shape, place)
        reference = references[place]
        recipe = kernel.recipe._replace(reference=reference.values, random=random)
        if kernel.on_gpu:
            measure, moments = kernel.on_gpu.job(1, frame.dtype)
            jobs = [*mirrors, measure.tied(frame, moments)]
            addresses, keeper = np.array([job.address for job in jobs]), ExitStack()
            keeper.callback(jobs.clear)
            step = Step(_on_gpu, kernel.on_gpu.levels, addresses, moments[0], recipe, out)
            step.holding(keeper)
        else:
            step = Step(_on_cpu, cells, recipe, frame, out)
        valid = out.valid.reshape(recipe.allowed.shape)
        run.on("reset", lambda: _reset(out))
        run.plot(lambda figure: draw_slopes(figure, out, centres))
        step.then(accumulate, reference.taking, recipe, valid).then(_count_valid, valid)
        return step.holding(kernel)

    counters = {STREAMS[name]: f"status.{name}_cnt0" for name in _PREPARED}
    return run.prepared(build, *counters, counters=counters)


def _outputs(run: Run, kernel: Centroider) -> Slopes:
    def table(slopes: NDArray[Any]) -> dict[str, NDArray[Any]]:
        names = ("cell",) if kernel.geometry.listed else ("source", "row", "column")
        by_axis = slopes.reshape(kernel.recipe.centroids.shape)
        places: dict[str, Any] = dict(zip(names, np.indices(out.flux.shape), strict=True))
        return places | {
            "sx": by_axis[:, 0],
            "sy": by_axis[:, 1],
            "flux": out.flux,
            "valid": out.valid,
        }

    out = Slopes(
        run.output("sname_out", kernel.geometry.slope_shape, table=table),
        run.output("sname_out", kernel.geometry.flux_shape, suffix="_flux"),
        run.output("sname_out", kernel.geometry.flux_shape, np.uint8, suffix="_valid"),
    )
    return out


def _reset(out: Slopes) -> bool:
    for array in out:
        array.fill(0)
    return True
