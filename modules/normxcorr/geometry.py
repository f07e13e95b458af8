"""Shapes and defaults, for CONF and the kernel alike."""

from ..images import Shape, image_misfit

REFINEMENTS = ("gradient", "quadratic", "none")
GRADIENT = 0
MAX_CORRSIZE = 255
MAX_PREPARED_BYTES = 16 * 2**30
_BYTES_PER_WINDOW_PIXEL = 6  # its spectrum and its norms, roughly


def base_misfit(shape: Shape, corrsize: int) -> str | None:
    side = 4 * corrsize + 1
    too_small = f"shape {shape} cannot hold a search window of {side}x{side}: lower corrsize"
    return image_misfit(shape) or (too_small if min(shape) < side else None)


def points_misfit(shape: Shape, corrsize: int) -> str | None:
    if len(shape) != 2 or shape[1] != 2 or not shape[0]:
        return f"shape {shape} is not (N, 2), x then y"
    size = shape[0] * max(4 * corrsize + 1, 32) ** 2 * _BYTES_PER_WINDOW_PIXEL
    if size > MAX_PREPARED_BYTES:
        return f"{shape[0]:,} points need {size:,} bytes, over the limit of {MAX_PREPARED_BYTES:,}"
    return None


def grid_lines(length: int, corrsize: int, step: int) -> range:
    """Coordinates whose search windows lie inside the image, centred on it."""
    room = length - 1 - 4 * corrsize
    return range(2 * corrsize + room % step // 2, length - 2 * corrsize, step)
