"""The `xcorr` module's RUN: binds the kernel to streams."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fpsframe import BadInput, Run, Step
from fpsframe.calls.plots import show_image
from fpsframe.streams.rows import read_rows
from fpsframe.streams.series import Likeness

from ..correlation.status import STATUS_NAMES
from ..correlation.step import compiled_step
from .geometry import images_misfit, splits_rows, surface_shape
from .kernel import XCorr

_ZOOM = 12.5


def _table(out: NDArray[Any]) -> dict[str, NDArray[Any]]:
    score, dx, dy, status = out.reshape(-1, 4).T
    return {"score": score, "dx": dx, "dy": dy, "status": status.astype(int)}


def set_up(run: Run) -> Step:
    source = run.source("sname_in")
    by_rows = bool(run.ranks) and splits_rows(run["split"], run.gpu, source.shape)
    unread = run.unread("sname_in") if by_rows else None
    images: Any = unread or run.input("sname_in").reshape(-1, *source.shape[-2:])
    count = math.prod(source.shape[:-2])
    out = run.output("sname_out", (count, 4), table=_table)
    surfaces = np.zeros((0, 0, 0), np.float32)
    if run["sname_surface"]:
        surfaces = run.output("sname_surface", (count, *surface_shape(source.shape[-2:])))

    def build(reference: Any) -> Step:
        if reason := images_misfit(source.shape, reference.shape):
            raise BadInput(f"the input's {reason}")
        if run.ranks:
            from . import ranks

            step_over = ranks.rows_step if by_rows else ranks.images_step
            outputs = [out, surfaces] if surfaces.size else [out]
            step = step_over(run.ranks, run, reference, images, outputs)
        else:
            kernel = XCorr(reference, run["shift"], gpu=run.gpu, surface=surfaces.size > 0)
            jobs = kernel.jobs(images, out, surfaces, run.threads)
            step = compiled_step(kernel.limits, jobs, out)
        run.plot(
            lambda figure: _draw(figure, run.read("sname_ref"), _last_image(run, images), out[-1])
        )
        return step

    if by_rows and (reference := run.unread("sname_ref")):
        return build(reference)
    return run.prepared(build, "sname_ref", counters={"sname_ref": "status.ref_cnt0"})


def _last_image(run: Run, images: Any) -> Any:
    if run.frame_numbers is None:
        return images[-1]
    like = Likeness(images.shape[-2:], images.dtype)
    return read_rows(Path(images.name), int(run.frame_numbers[-1]), slice(None), like)


def _draw(figure: Any, reference: NDArray[Any], image: NDArray[Any], result: NDArray[Any]) -> None:
    surface = XCorr(reference, shift=False, surface=True)(image).surface
    assert surface is not None
    (rows, columns), (score, dx, dy, status) = reference.shape, result
    found = STATUS_NAMES[int(status)] if np.isnan(dx) else f"shift ({dx:.2f}, {dy:.2f}) px"
    extent = (0.5 - columns, columns - 0.5, rows - 0.5, 0.5 - rows)
    figure.set_size_inches(12, 5)
    figure.suptitle(f"Correlation surface: score {score:.3f}, {found}")
    whole, near = figure.subplots(1, 2)
    for axes, title in ((whole, "every shift"), (near, "around the peak")):
        show_image(axes, surface[0], title, extent=extent, cmap="viridis")
        axes.set(xlabel="dx (px)", ylabel="dy (px)")
    top, left = np.argwhere(surface[0] == surface.max())[0] + 1 - (rows, columns)
    near.plot(dx, dy, "r+", markersize=12)
    near.set(xlim=(left - _ZOOM, left + _ZOOM), ylim=(top + _ZOOM, top - _ZOOM))
