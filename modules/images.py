"""What the modules say of shapes and dtypes that they cannot use. No NumPy: CONF uses it."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fpsframe import Conf, StreamInfo

Shape = tuple[int, ...]


def colour_hint(shape: Shape) -> str:
    is_colour = len(shape) >= 3 and shape[-1] in (3, 4)
    return "; if it is a colour image, convert it to grey" if is_colour else ""


def image_misfit(shape: Shape) -> str | None:
    if len(shape) == 2 and 0 not in shape:
        return None
    return f"shape {shape} is not that of one image{colour_hint(shape)}"


def plane_misfit(shape: Shape) -> str | None:
    return None if len(shape) <= 2 else f"shape {shape} is a cube, not a vector or an image"


def same_size_misfit(shape: Shape, wanted: Shape) -> str | None:
    """A vector may stand for an image, but an image of another shape would be scrambled."""
    axes = [[length for length in one if length != 1] for one in (shape, wanted)]
    is_flat = min(map(len, axes)) <= 1 and math.prod(shape) == math.prod(wanted)
    return None if is_flat or axes[0] == axes[1] else f"shape {shape} does not fit {wanted}"


def same_shape_misfit(shape: Shape, wanted: Shape, of_what: str) -> str | None:
    return (
        None if shape == wanted else f"shape {shape} is not {of_what}, {wanted}{colour_hint(shape)}"
    )


def real_streams(conf: "Conf", *keys: str) -> "dict[str, StreamInfo]":
    """Those of these streams that are set and there. A complex one is a problem."""
    streams = {key: found for key in keys if (found := conf.stream(key))}
    for key, stream in streams.items():
        if stream.dtype.startswith("complex"):
            conf.problem(key, f"{stream.name!r} holds {stream.dtype}, but must be real")
    return streams


def report_misfits(conf: "Conf", misfits: Mapping[str, str | None]) -> None:
    for key, reason in misfits.items():
        if reason:
            conf.problem(key, f"{conf[key]!r}: {reason}")
