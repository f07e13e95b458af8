"""`fps call --plot`: a module's own drawing of its last step, or else a plain one."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import BadInput
from ..plugins.run import Run

_ENDINGS = (".png", ".svg", ".pdf")


def checked_name(file: str | os.PathLike[str]) -> str:
    if not os.fspath(file).lower().endswith(_ENDINGS):
        raise BadInput(f"a plot is saved as {', '.join(_ENDINGS)}, not as {file}")
    return os.fspath(file)


def show_image(axes: Any, image: Any, title: str, **options: Any) -> None:
    """With a colour bar, and (0, 0) at the top left."""
    axes.figure.colorbar(axes.imshow(image, **options), ax=axes, shrink=0.8)
    axes.set_title(title, parse_math=False)


def _draw_first_output(run: Run, figure: Any) -> None:
    if not run.outputs:
        raise BadInput("this module has no output to draw")
    output, axes = run.outputs[0], figure.subplots()
    values = np.atleast_1d(output.array.real.squeeze())
    if values.ndim == 1:
        axes.plot(values, marker=".")
        axes.set(title=output.key, xlabel="index")
    else:
        show_image(axes, values.reshape(-1, values.shape[-1]), output.key)


def draw(run: Run, file: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 6), layout="compressed")
    if run.drawing:
        run.drawing(figure)
    else:
        _draw_first_output(run, figure)
    figure.savefig(file, dpi=130)
