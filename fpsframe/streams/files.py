"""Arrays in and out of FITS, TIFF, PNG, BMP, `.npy` and CSV files, chosen by the file's ending."""

import logging
import math
import os
import re
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .. import drafts
from ..errors import BadFile, BadInput, FpsError, NotFound
from . import tables
from .keywords import Commented
from .layout import MAX_STREAM_BYTES

File = str | os.PathLike[str]
Cards = Mapping[str, Commented]

FITS_ENDINGS = (".fits", ".fit", ".fts", ".fits.gz", ".fz")
TIFF_ENDINGS = (".tif", ".tiff")
TEXT_ENDINGS = (".csv", ".txt")

# Cards that describe how the pixels are stored, or that carry no value.
_STRUCTURAL = re.compile(
    r"SIMPLE|XTENSION|BITPIX|NAXIS\d*|EXTEND|[PG]COUNT|GROUPS|BSCALE|BZERO|BLANK|CHECKSUM|DATASUM"
    r"|EXT(NAME|VER|LEVEL)|INHERIT|NEXTEND|TFIELDS|COMMENT|HISTORY|CONTINUE|HIERARCH|END|"
)


class Image(NamedTuple):
    data: NDArray[Any]
    keywords: dict[str, Commented]


def check_size(shape: tuple[int, ...], item_bytes: int) -> None:
    if math.prod(shape) * item_bytes > MAX_STREAM_BYTES:
        raise BadFile(f"shape {shape} is over the limit of {MAX_STREAM_BYTES:,} bytes")


def _grey(pixels: NDArray[Any], channel_axis: int) -> NDArray[Any]:
    """Grey pictures are often saved as RGB, or with an opaque alpha channel."""
    channels = list(np.moveaxis(pixels, channel_axis, 0))
    if len(channels) in (2, 4) and np.ptp(channels[-1]) == 0:
        channels.pop()
    if not all(np.array_equal(channels[0], other) for other in channels[1:]):
        raise BadFile("it is a colour image: convert it to grey, or save one channel")
    grey: NDArray[Any] = channels[0]
    return grey


def _fits_images(units: Any) -> dict[int, Any]:
    return {n: unit for n, unit in enumerate(units) if unit.is_image and unit.shape}


def first_fits_image(path: Path, opened: ExitStack) -> Any:
    """Its HDU, with no pixel read yet; None if it has none. It is open until `opened` closes."""
    from astropy.io import fits

    units = opened.enter_context(fits.open(opened.enter_context(path.open("rb")), memmap=False))
    return next(iter(_fits_images(units).values()), None)


def _read_fits(path: Path, part: int | None) -> Image:
    from astropy.io import fits

    with open(path, "rb") as file, fits.open(file, memmap=False) as units:
        images = _fits_images(units)
        if not images or (part is not None and part not in images):
            raise BadFile(f"it has images in HDUs {list(images)}" if images else "it has no image")
        unit = images[min(images) if part is None else part]
        check_size(unit.shape, abs(unit.header["BITPIX"]) // 8)
        keywords = {}
        for card in (*units[0].header.cards, *unit.header.cards):
            try:
                value = card.value
            except fits.VerifyError:
                continue  # one malformed card must not cost the image
            if isinstance(value, int | float | str) and not _STRUCTURAL.fullmatch(card.keyword):
                keywords[card.keyword] = (value, card.comment)
        return Image(unit.data, keywords)


def fits_image(data: NDArray[Any], keywords: Cards) -> Any:
    """A primary HDU, in which every keyword stays text."""
    from astropy.io import fits

    if data.dtype.kind == "c":
        raise BadInput(f"FITS cannot hold {data.dtype}: use .npy or .tif")
    unit = fits.PrimaryHDU(data.astype(np.float32) if data.dtype == np.float16 else data)
    for name, (value, comment) in keywords.items():
        name = re.sub(r"[^\w. -]", "_", name.strip(), flags=re.ASCII)
        if _STRUCTURAL.fullmatch(name.upper()):
            name = f"MILK {name}"  # as a card of its own, it would change how the file is read
        if isinstance(value, str) or not math.isfinite(value):
            value = _printable(str(value))
        standard = re.fullmatch(r"[A-Z0-9_-]{1,8}", name)
        unit.header.append((name if standard else f"HIERARCH {name}", value, _printable(comment)))
    return unit


def _write_fits(path: Path, data: NDArray[Any], keywords: Cards) -> None:
    fits_image(data, keywords).writeto(path, output_verify="silentfix")


def _printable(text: str) -> str:
    return re.sub(r"[^ -~]", lambda found: found[0].encode("unicode_escape").decode(), text)


class _Complaints(logging.Handler):
    """tifffile logs damage that it can read past, and gives fewer pages or zeros."""

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.ERROR:
            raise BadFile(f"it is truncated or damaged ({record.getMessage()})")


def _read_tiff(path: Path, part: int | None) -> Image:
    import tifffile

    with tifffile.TiffFile(path) as file:
        series = file.series[0]
        check_size(series.shape, series.dtype.itemsize)
        pixels = series.asarray() if len(file.series) == 1 else file.asarray(key=slice(None))
        if series.keyframe.photometric == tifffile.PHOTOMETRIC.PALETTE:
            _grey(np.asarray(series.keyframe.colormap)[:, np.unique(pixels)], 0)
        channel_axis = series.axes.find("S") - len(series.axes)
        return Image(_grey(pixels, channel_axis) if "S" in series.axes else pixels, {})


def _write_tiff(path: Path, data: NDArray[Any], keywords: Cards) -> None:
    import tifffile

    if data.ndim == 1:
        raise BadInput("TIFF cannot hold a vector: use .fits or .npy")
    tifffile.imwrite(path, data, photometric="minisblack")


def _read_picture(path: Path, part: int | None) -> Image:
    import imageio.v3

    with open(path, "rb") as file:
        pixels = imageio.v3.imread(file, plugin="pillow", index=0)
    return Image(_grey(pixels, -1) if pixels.ndim == 3 else pixels, {})


def _write_picture(path: Path, data: NDArray[Any], keywords: Cards) -> None:
    import imageio.v3

    kind = path.suffix.lower()
    allowed = ("uint8", "uint16") if kind == ".png" else ("uint8",)
    if data.ndim != 2 or data.dtype.name not in allowed:
        raise BadInput(
            f"{kind} holds one image of {' or '.join(allowed)}, not {data.dtype} {data.shape}: "
            "use .fits, .tif or .npy"
        )
    path.write_bytes(imageio.v3.imwrite("<bytes>", data, plugin="pillow", extension=kind))


def _read_npy(path: Path, part: int | None) -> Image:
    mapped = np.lib.format.open_memmap(path, mode="r")
    check_size(mapped.shape, mapped.itemsize)
    return Image(np.array(mapped), {})


def _write_npy(path: Path, data: NDArray[Any], keywords: Cards) -> None:
    with open(path, "wb") as file:
        np.save(file, data, allow_pickle=False)


def _read_text(path: Path, part: int | None) -> Image:
    return Image(tables.read_numbers(path), {})


def _write_text(path: Path, data: NDArray[Any], keywords: Cards) -> None:
    if data.ndim > 2:
        raise BadInput(f"CSV cannot hold shape {data.shape}: use .fits or .npy")
    np.savetxt(path, np.atleast_2d(data), "%s", ",")


class _Format(NamedTuple):
    read: Callable[[Path, int | None], Image]
    write: Callable[[Path, NDArray[Any], Cards], None] | None


_FORMATS = {
    **dict.fromkeys(FITS_ENDINGS, _Format(_read_fits, _write_fits)),
    ".fz": _Format(_read_fits, None),  # tile compression rounds floats
    **dict.fromkeys(TIFF_ENDINGS, _Format(_read_tiff, _write_tiff)),
    **dict.fromkeys((".png", ".bmp"), _Format(_read_picture, _write_picture)),
    ".npy": _Format(_read_npy, _write_npy),
    **dict.fromkeys(TEXT_ENDINGS, _Format(_read_text, _write_text)),
}


def is_image_file(file: File) -> bool:
    return os.fspath(file).lower().endswith(tuple(_FORMATS))


def is_frame_file(file: File) -> bool:
    """Whether it would be taken for a frame, in a folder of them."""
    name = os.path.basename(file).lower()
    return is_image_file(name) and not (name.endswith(TEXT_ENDINGS) or name.startswith("."))


def with_suffix(file: str, suffix: str) -> str:
    """`out.fits.gz` with `_ave` gives `out_ave.fits.gz`."""
    stem = len(file) - max(len(ending) for ending in _FORMATS if file.lower().endswith(ending))
    return file[:stem] + suffix + file[stem:]


def _format_of(file: File) -> _Format:
    for ending, kind in _FORMATS.items():
        if os.fspath(file).lower().endswith(ending):
            return kind
    raise BadInput(f"{file} has none of the endings {' '.join(_FORMATS)}")


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turns each library's own way of meeting a damaged file into one error."""
    logger, complaints = logging.getLogger("tifffile"), _Complaints()
    logger.addHandler(complaints)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            warnings.filterwarnings("error", ".*truncated")
            yield
    except Exception as error:
        raise BadFile(f"cannot read {path}", [str(error) or type(error).__name__]) from error
    finally:
        logger.removeHandler(complaints)


def read_image(file: File, hdu: int | None = None) -> Image:
    """The pixels with their own dtype and physical values. From FITS, the first image or `hdu`."""
    path, kind = Path(file).expanduser(), _format_of(file)
    if not path.is_file():
        hint = ": for a series, give its folder" * ("*" in path.name)
        raise NotFound(f"there is no file {path}{hint}")
    if hdu is not None and kind.read is not _read_fits:
        raise BadInput(f"{path} is not a FITS file, so it has no HDU {hdu}")
    with reading(path):
        data, keywords = kind.read(path, hdu)
    if data.dtype.kind not in "biufc" or not data.size:
        raise BadFile(f"{path} holds no numbers, but {data.dtype} of shape {data.shape}")
    while data.ndim > 3 and len(data) == 1:
        data = data[0]
    native = np.uint8 if data.dtype == bool else data.dtype.newbyteorder("=")
    return Image(np.ascontiguousarray(data, native), keywords)


def writer_for(file: File) -> Callable[[Path, NDArray[Any], Cards], None]:
    """What writes this file's format, to a draft of it."""
    if not (write := _format_of(file).write):
        raise BadInput(f"{file}: tile-compressed FITS can round values; use .fits or .fits.gz")

    def write_draft(draft: Path, data: NDArray[Any], keywords: Cards) -> None:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of comments that a FITS card cuts short
            try:
                write(draft, data, keywords)
            except FpsError as error:
                raise BadInput(f"cannot write {file}", [str(error)]) from None

    return write_draft


def write_image(file: File, data: ArrayLike, keywords: Cards | None = None) -> None:
    """Save every value exactly, or refuse. An old file is replaced only by a complete new one."""
    write = writer_for(file)
    with drafts.replacing(file) as draft:
        write(draft, np.asarray(data), keywords or {})
