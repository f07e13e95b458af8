"""Some rows of an image in a file, for one that is too large to be read whole."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import BadInput
from . import files
from .series import Likeness, cube_series, frame_files


def _fits(path: Path, opened: ExitStack) -> Any:
    unit = files.first_fits_image(path, opened)
    return None if unit is None else unit.section


def _tiff(path: Path, opened: ExitStack) -> Any:
    import tifffile

    file = opened.enter_context(tifffile.TiffFile(path))
    series = file.series[0]
    is_grey = series.keyframe.photometric == tifffile.PHOTOMETRIC.MINISBLACK
    is_plain = len(file.series) == 1 and "S" not in series.axes and series.dataoffset is not None
    return tifffile.memmap(path, mode="r") if is_grey and is_plain else None


def _npy(path: Path, opened: ExitStack) -> Any:
    return np.lib.format.open_memmap(path, mode="r")


def _unread(path: Path, opened: ExitStack) -> Any:
    """An image or a cube that is read only as far as it is indexed; None if the format forbids."""
    openers = {files.FITS_ENDINGS: _fits, files.TIFF_ENDINGS: _tiff, (".npy",): _npy}
    for endings, opener in openers.items():
        if path.name.lower().endswith(endings) and path.is_file():
            with files.reading(path):
                pixels = opener(path, opened)
                if pixels is not None and len(pixels.shape) in (2, 3) and all(pixels.shape):
                    return pixels if np.dtype(_dtype_of(pixels)).kind in "iuf" else None
    return None


def _dtype_of(pixels: Any) -> str:
    """FITS settles it only as it scales the values."""
    return str(pixels[(slice(1),) * len(pixels.shape)].dtype.name)


def describe(path: Path) -> Likeness | None:
    """What the file holds, if that can be told without reading it."""
    with ExitStack() as opened:
        pixels = _unread(path, opened)
        return None if pixels is None else Likeness(tuple(pixels.shape), _dtype_of(pixels))


def read_rows(path: Path, number: int, rows: slice, like: Likeness) -> NDArray[Any]:
    """Of that frame of a folder or a cube, or of the file's one image, which must be `like` this.

    If the format has no way to a part of a frame, it is read whole and cut.
    """
    if in_folder := path.is_dir():
        path /= frame_files(path)[number]
    with ExitStack() as opened:
        pixels = _unread(path, opened)
        if pixels is None:
            cube = None if in_folder else cube_series(path, opened)
            pixels = cube.frame(number) if cube else files.read_image(path).data
        plane = (number,) if len(pixels.shape) == 3 and not in_folder else ()
        found = Likeness(tuple(pixels.shape[len(plane) :]), _dtype_of(pixels))
        if found != like:
            raise BadInput(f"{path} is {found}, but {like} is expected")
        with files.reading(path):
            return np.array(pixels[(*plane, rows)], like.dtype, order="C")
