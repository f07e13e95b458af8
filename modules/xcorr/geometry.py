"""Shapes, for CONF and the kernel alike."""

import math

from ..images import Shape, colour_hint, image_misfit

MAX_SIDE = 16384  # for each rank that shares the image
SPLITS = ("auto", "images", "rows")
_MOST_PIXELS_FOR_ONE_RANK = 4096**2  # which take about 2 GB to compare


def reference_misfit(shape: Shape, ranks: int = 1) -> str | None:
    too_large = f"shape {shape} is over the limit of {MAX_SIDE} pixels a side for each MPI rank"
    return image_misfit(shape) or (too_large if max(shape) > MAX_SIDE * ranks else None)


def splits_rows(split: str, gpu: int | None, shape: Shape) -> bool:
    """Whether ranks share each image of this batch, rather than take whole ones."""
    image = shape[-2:]
    is_large = math.prod(image) > _MOST_PIXELS_FOR_ONE_RANK or max(image) > MAX_SIDE
    if split == "auto":
        return gpu is None and (is_large or math.prod(shape[:-2]) == 1)
    return split == "rows"


def images_misfit(shape: Shape, reference: Shape) -> str | None:
    if len(shape) in (2, 3) and shape[-2:] == reference:
        return None
    return (
        f"shape {shape} is not the reference's, {reference}, nor a batch of it{colour_hint(shape)}"
    )


def surface_shape(reference: Shape) -> Shape:
    return tuple(2 * length - 1 for length in reference)
