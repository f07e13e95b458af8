"""A folder of images or a cube, read one frame at a time so that memory does not grow with it."""

import functools
import math
import os
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..errors import BadFile, BadInput
from . import files

Reader = Callable[[int], NDArray[Any]]


class Likeness(NamedTuple):
    shape: tuple[int, ...]
    dtype: str

    def __str__(self) -> str:
        return f"{self.dtype} {self.shape}"


class Series:
    def __init__(self, path: Path, count: int, read: Reader, names: list[str] | None = None):
        self.path, self.count, self.names, self._read = path, count, names, read

    @functools.cached_property
    def like(self) -> Likeness:
        """What each frame must be. Whoever knows may set it, and spare reading the first."""
        first = self._read(0)
        return Likeness(first.shape, first.dtype.name)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.like.shape

    @property
    def dtype(self) -> str:
        return self.like.dtype

    def label(self, index: int) -> str:
        return self.names[index] if self.names else str(index)

    def frame(self, index: int) -> NDArray[Any]:
        frame = self._read(index)
        if (frame.shape, frame.dtype.name) != self.like:
            raise BadInput(
                f"frame {self.label(index)} of {self.path} is {frame.dtype.name} {frame.shape}, "
                f"but the first is {self.like}"
            )
        return frame

    def __iter__(self) -> Iterator[tuple[str, NDArray[Any]]]:
        """Each frame, with its file's name or its index."""
        return ((self.label(index), self.frame(index)) for index in range(self.count))

    def stacked(self) -> NDArray[Any]:
        with files.reading(self.path):
            files.check_size((self.count, *self.shape), np.dtype(self.dtype).itemsize)
        return np.fromiter((frame for _, frame in self), (self.dtype, self.shape), self.count)


class _Planes(NamedTuple):
    length: int
    read: Reader


def _in_natural_order(name: str) -> list[Any]:
    """So that 2.tif comes before 10.tif."""
    parts = re.split(r"(\d+)", name.lower())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def frame_files(path: Path) -> list[str]:
    names = sorted(filter(files.is_frame_file, os.listdir(path)), key=_in_natural_order)
    if not names:
        raise BadFile(f"the folder {path} holds no images")
    return names


def folder_series(path: Path) -> Series:
    names = frame_files(path)
    return Series(path, len(names), lambda n: files.read_image(path / names[n]).data, names)


def _fits_planes(path: Path, opened: ExitStack) -> _Planes | None:
    unit = files.first_fits_image(path, opened)
    is_cube = unit is not None and len(unit.shape) == 3
    return _Planes(unit.shape[0], unit.section.__getitem__) if unit and is_cube else None


def _plain_planes(
    path: Path, opened: ExitStack, offset: int, shape: tuple[int, ...], dtype: np.dtype[Any]
) -> _Planes:
    """Read rather than mapped, since mapped pages would pile up in this process."""
    file, size = opened.enter_context(path.open("rb")), math.prod(shape[1:]) * dtype.itemsize

    def read(index: int) -> NDArray[Any]:
        raw = os.pread(file.fileno(), size, offset + index * size)
        return np.frombuffer(raw, dtype).reshape(shape[1:])

    return _Planes(shape[0], read)


def _tiff_planes(path: Path, opened: ExitStack) -> _Planes | None:
    import tifffile

    file = opened.enter_context(tifffile.TiffFile(path))
    pages = file.pages
    if len(pages[0].shape) != 2:
        return None
    if len(pages) > 1:
        is_stack = pages[0].shape == pages[1].shape
        return _Planes(len(pages), lambda index: pages[index].asarray()) if is_stack else None
    stack = file.series[0]  # ImageJ describes only the first page of a large one
    if stack.ndim != 3 or stack.dataoffset is None:
        return None
    dtype = np.dtype(file.byteorder + stack.dtype.char)
    return _plain_planes(path, opened, stack.dataoffset, stack.shape, dtype)


def _npy_planes(path: Path, opened: ExitStack) -> _Planes | None:
    cube = np.lib.format.open_memmap(path, mode="r")
    is_colour = cube.shape[-1:] in ((3,), (4,))
    if cube.ndim != 3 or is_colour or not cube.flags.c_contiguous or not cube.size:
        return None
    return _plain_planes(path, opened, cube.offset, cube.shape, cube.dtype)


def cube_series(path: Path, opened: ExitStack) -> Series | None:
    """None if the file holds no cube. It stays open until `opened` closes."""
    openers = {
        files.FITS_ENDINGS: _fits_planes,
        files.TIFF_ENDINGS: _tiff_planes,
        (".npy",): _npy_planes,
    }
    opener = next((f for ends, f in openers.items() if path.name.lower().endswith(ends)), None)
    with files.reading(path):
        planes = opener(path, opened) if opener and path.is_file() else None
    if planes is None:
        return None

    def read(index: int) -> NDArray[Any]:
        with files.reading(path):
            return planes.read(index)

    return Series(path, planes.length, read)
