"""What `fps call --plot` draws for the centroider and for shgrid."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fpsframe.calls.plots import show_image

from .kernel import Slopes


def draw_slopes(figure: Any, out: Slopes, centres: NDArray[Any] | None) -> None:
    """Maps of both slopes and of the flux, with the sources stacked and invalid cells left out."""
    by_axis = out.slopes.reshape(-1, 2, *out.slopes.shape[1:])
    maps = {"x slope": by_axis[:, 0], "y slope": by_axis[:, 1], "flux": out.flux}
    reach = max(float(np.abs(out.slopes).max()), 1e-6)
    figure.set_size_inches(13, 4.2)
    figure.suptitle(f"{np.count_nonzero(out.valid)} of {out.valid.size} cells valid")
    for axes, (title, values) in zip(figure.subplots(1, 3), maps.items(), strict=True):
        shown = np.where(out.valid, values.reshape(out.valid.shape), np.nan)
        style = {} if title == "flux" else {"cmap": "RdBu_r", "vmin": -reach, "vmax": reach}
        axes.set_facecolor("0.8")
        if centres is None:
            show_image(axes, shown.reshape(-1, shown.shape[-1]), title, **style)
        else:
            figure.colorbar(
                axes.scatter(*centres.T, c=shown, marker="s", s=90, **style), shrink=0.8
            )
            axes.plot(*centres[out.valid == 0].T, "kx", markersize=4)
            axes.set(title=title, aspect="equal", xlabel="x (px)")
            axes.invert_yaxis()


def draw_spots(figure: Any, frame: NDArray[Any], centres: NDArray[Any], title: str) -> None:
    axes, (low, high) = figure.subplots(), np.nanpercentile(frame, (1, 99.7))
    show_image(axes, frame, title, cmap="gray", vmin=low, vmax=high)
    axes.plot(*centres.T, "o", color="tab:orange", fillstyle="none", markersize=9)
