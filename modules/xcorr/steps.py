"""The `xcorr` module's RUN: binds the kernel to streams."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fpsframe import BadInput, Run, Step
from fpsframe.native.team import even_shares
from fpsframe.plugins.plots import show_image

from ..correlation.status import STATUS_NAMES
from ..correlation.step import compiled_step
from .geometry import images_misfit, surface_shape
from .kernel import XCorr

_ZOOM = 12.5


def _table(out: NDArray[Any]) -> dict[str, NDArray[Any]]:
    score, dx, dy, status = out.reshape(-1, 4).T
    return {"score": score, "dx": dx, "dy": dy, "status": status.astype(int)}


def set_up(run: Run) -> Step:
    frame = run.input("sname_in")
    images = frame.reshape(-1, *frame.shape[-2:])
    out = run.output("sname_out", (len(images), 4), table=_table)
    surfaces = np.zeros((0, 0, 0), np.float32)
    if run["sname_surface"]:
        surfaces = run.output("sname_surface", (len(images), *surface_shape(images.shape[1:])))

    def build(reference: NDArray[Any]) -> Step:
        if reason := images_misfit(frame.shape, reference.shape):
            raise BadInput(f"the input's {reason}")
        kernel = XCorr(reference, run["shift"], gpu=run.gpu, surface=surfaces.size > 0)
        run.plot(lambda figure: _draw(figure, reference, images[-1], out[-1]))
        shares = even_shares(len(images), run.threads if run.gpu is None else 1)
        jobs = [kernel.job(images[share], out[share], surfaces[share]) for share in shares]
        return compiled_step(kernel.limits, jobs, out)

    return run.prepared(build, "sname_ref", counters={"sname_ref": "status.ref_cnt0"})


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
