"""One recorded cube as a file, which appears whole and never in place of another."""

import itertools
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits
from numpy.typing import NDArray

from fpsframe.streams.files import fits_image
from fpsframe.streams.keywords import Commented

COLUMNS = ("CNT0", "ATIME", "WRITETIME", "LOGTIME")


@contextmanager
def _new_file(folder: Path, stem: str) -> Iterator[Any]:
    """It is NAME.fits.part until it is on the disk."""
    for attempt in itertools.count(1):
        path = folder / (f"{stem}.fits" if attempt == 1 else f"{stem}_{attempt}.fits")
        draft = path.with_name(f"{path.name}.part")
        with suppress(FileExistsError):
            draft.touch(exist_ok=False)  # while we have this name, no recorder takes the other
            if not os.path.lexists(path):
                break
            draft.unlink()
    try:
        with open(draft, "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
            # A night's cubes would otherwise push all else out of the page cache.
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_cube(
    folder: Path,
    stream: str,
    frames: NDArray[Any],
    stamps: NDArray[np.int64],
    keywords: Mapping[str, Commented],
) -> None:
    """`stamps` has a row of COLUMNS for each frame, with times in ns on CLOCK_TAI."""
    tai_offset = round(time.clock_gettime(time.CLOCK_TAI) - time.time())
    began = datetime.fromtimestamp(stamps[0, -1] / 1e9 - tai_offset, UTC)
    cards: dict[str, Commented] = {
        "STREAM": (stream, "The stream that was recorded"),
        "NFRAMES": (len(frames), "The first axis runs over the frames"),
        "DATE-BEG": (f"{began:%Y-%m-%dT%H:%M:%S.%f}", "UTC of the first LOGTIME"),
        "TAI-UTC": (tai_offset, "[s] FRAMES times less this are Unix times"),
    }
    columns = [
        fits.Column(name, "K", "ns" if index else None, array=stamps[:, index])
        for index, name in enumerate(COLUMNS)
    ]
    table = fits.BinTableHDU.from_columns(columns, name="FRAMES")
    units = fits.HDUList([fits_image(frames, {**keywords, **cards}), table])
    with _new_file(folder, f"{stream}_{began:%Y%m%dT%H%M%S.%f}") as file:
        units.writeto(file, output_verify="silentfix")
