"""Files that grow by a frame at a time, so that memory does not."""

import csv
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, TextIO

import numpy as np
from numpy.typing import NDArray

from ..errors import BadInput
from . import files

Add = Callable[[str, NDArray[Any]], object]  # takes a frame's label, and the frame
Table = Callable[[NDArray[Any]], Mapping[str, NDArray[Any]]]
Shape = tuple[int, ...]


def rows_to(file: TextIO, table: Table | None, labelled: bool) -> Add:
    """CSV. Without a table, an array is a row for each frame of a series, or else as it is."""
    writer, titled = csv.writer(file, lineterminator="\n"), False

    def add(label: str, data: NDArray[Any]) -> None:
        nonlocal titled
        if table:
            columns = table(data)
            if not titled:
                titled = writer.writerow(["frame"] * labelled + list(columns))
            rows = list(zip(*(np.ravel(c).astype(str) for c in columns.values()), strict=True))
        else:
            rows = data.reshape(-1, data.size if labelled else data.shape[-1]).astype(str).tolist()
        writer.writerows([label, *row] if labelled else row for row in rows)

    return add


@contextmanager
def _npy(draft: Path, shape: Shape, dtype: np.dtype[Any]) -> Iterator[Add]:
    with draft.open("wb") as file:
        header = {"descr": dtype.str, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        yield lambda _, frame: file.write(frame.tobytes())


@contextmanager
def _fits(draft: Path, shape: Shape, dtype: np.dtype[Any]) -> Iterator[Add]:
    from astropy.io import fits

    # A growing file cannot be offset by BZERO, so it gets the next type that needs none.
    kinds = (np.uint8, np.int16, np.int32, np.int64) if dtype.kind in "iu" else (np.float32, float)
    stored = next((kind for kind in kinds if np.can_cast(dtype, kind)), None)
    if stored is None:
        raise BadInput(f"a series of {dtype} cannot be saved as FITS: use .npy")
    header = fits.PrimaryHDU(np.zeros((1,) * len(shape), stored)).header
    header.update({f"NAXIS{axis}": length for axis, length in enumerate(reversed(shape), 1)})
    draft.touch()
    with fits.StreamingHDU(str(draft), header) as unit:
        yield lambda _, frame: unit.write(frame.astype(stored))


@contextmanager
def _tiff(draft: Path, shape: Shape, dtype: np.dtype[Any]) -> Iterator[Add]:
    import tifffile

    with tifffile.TiffWriter(draft, bigtiff=True) as file:
        yield lambda _, frame: file.write(np.atleast_2d(frame), contiguous=True, photometric=1)


def stack_in(draft: Path, shape: Shape, dtype: np.dtype[Any]) -> AbstractContextManager[Add]:
    """For exactly `shape[0]` frames, in the format of the draft's ending."""
    writers = {(".fits", ".fit", ".fts"): _fits, files.TIFF_ENDINGS: _tiff, (".npy",): _npy}
    for endings, writer in writers.items():
        if draft.name.lower().endswith(endings):
            return writer(draft, shape, dtype)
    raise BadInput(f"a series is saved as .fits, .tif, .npy or .csv, not {draft.suffix}")
