"""The `normxcorr` module's RUN: binds the kernel to streams."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fpsframe import BadInput, Run, Step
from fpsframe.gpu.arrays import on_host

from ..correlation.status import GOOD, STATUS_NAMES
from ..correlation.step import compiled_step, python_step
from ..images import same_shape_misfit
from .geometry import points_misfit
from .kernel import NormXCorr, grid_points

_COUNTERS = {"sname_base": "status.base_cnt0", "sname_points": "status.points_cnt0"}


def set_up(run: Run) -> Step:
    image, c = run.input("sname_in"), run["corrsize"]

    def build(base: NDArray[Any], given: NDArray[Any] | None) -> Step:
        if reason := same_shape_misfit(base.shape, image.shape, "the input's"):
            raise BadInput(f"the base's {reason}")
        points = grid_points(base.shape, c, run["gridstep"]) if given is None else given
        if reason := points_misfit(points.shape, c):
            raise BadInput(f"the points' {reason}")
        points = on_host(points, "the points").astype(np.float64)
        outputs = [run.output("sname_out", (len(points), 4), table=partial(_table, points))]
        if given is None:
            run.constant("sname_out", "_points", points)
        if run["sname_maps"]:
            outputs.append(run.output("sname_maps", (len(points), 6 * c + 1, 6 * c + 1)))
        if run.ranks:
            from .ranks import step_over

            step = step_over(run.ranks, run, image, base, points, outputs)
        else:
            step = _step_here(run, image, base, points, outputs)
        run.plot(lambda figure: _draw(figure, base, points, outputs[0]))
        return step

    step = run.prepared(build, "sname_base", "sname_points", counters=_COUNTERS)
    _tell_when_most_are_lost(run, run.outputs[0].array[:, 3])
    return step


def _tell_when_most_are_lost(run: Run, statuses: NDArray[Any]) -> None:
    were_lost = False

    def look() -> None:
        nonlocal were_lost
        counts = np.bincount(statuses.astype(int), minlength=len(STATUS_NAMES))
        are_lost = bool(2 * counts[GOOD] < len(statuses))
        if are_lost != were_lost:
            were_lost, worst = are_lost, 1 + counts[1:].argmax()
            cause = f"; {counts[worst]} are {STATUS_NAMES[worst]}" * are_lost
            run.say(f"{counts[GOOD]} of {len(statuses)} points followed in the last image{cause}")

    run.watch(look)


def _step_here(run: Run, image: Any, base: Any, points: Any, outputs: list[Any]) -> Step:
    kernel = NormXCorr(
        base, points, run["corrsize"], run["refine"], gpu=run.gpu, track=run["track"]
    )
    out, *maps = outputs
    if maps:
        step = python_step(kernel.limits, kernel.job_with_maps(image, *outputs), out)
    else:
        step = compiled_step(kernel.limits, kernel.jobs(image, out, run.threads), out)
    run.on("reset", kernel.reset)
    return step


def _table(points: NDArray[Any], out: NDArray[Any]) -> dict[str, NDArray[Any]]:
    (x, y), (dx, dy, peak, status) = points.T, out.T
    return {"x": x, "y": y, "dx": dx, "dy": dy, "peak": peak, "status": status.astype(int)}


def _draw(figure: Any, base: NDArray[Any], points: NDArray[Any], out: NDArray[Any]) -> None:
    figure.set_size_inches(2 + min(max(8 * base.shape[1] / len(base), 4), 12), 8)
    axes, good = figure.subplots(), out[:, 3] == GOOD
    axes.imshow(base, cmap="gray", alpha=0.35)
    if good.any():
        lengths = np.hypot(*out[good, :2].T)
        # The longest arrows about reach the next point.
        spacing = np.sqrt(np.prod(np.maximum(np.ptp(points[good], axis=0), 20)) / good.sum())
        spacing = min(spacing, max(base.shape) / 20)
        longest = max(np.percentile(lengths, 98), 1e-3)
        scale = longest / spacing
        # From zero if the motion is about uniform, or its noise would get all the colours.
        least = lengths.min() if np.ptp(lengths) > longest / 4 else 0
        style = {"angles": "xy", "units": "xy", "width": spacing / 8, "cmap": "plasma"}
        arrows = axes.quiver(*points[good].T, *out[good, :2].T, lengths, scale=scale, **style)
        arrows.set_clim(least, longest)
        figure.colorbar(arrows, ax=axes, label="displacement (px)", shrink=0.8)
    for status in np.unique(out[~good, 3]):
        axes.plot(*points[out[:, 3] == status].T, "x", label=STATUS_NAMES[int(status)])
    if not good.all():
        figure.legend(loc="outside lower center", ncols=3)
    axes.set(xlim=(-0.5, base.shape[1] - 0.5), ylim=(base.shape[0] - 0.5, -0.5))
    title = f"{good.sum()} of {len(good)} points followed in the last image"
    axes.set(title=title, xlabel="x (px)", ylabel="y (px)")
