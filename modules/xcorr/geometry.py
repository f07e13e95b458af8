"""Shapes, for CONF and the kernel alike."""

from ..images import Shape, colour_hint, image_misfit

MAX_SIDE = 16384


def reference_misfit(shape: Shape) -> str | None:
    too_large = f"shape {shape} is over the limit of {MAX_SIDE} pixels a side"
    return image_misfit(shape) or (too_large if max(shape) > MAX_SIDE else None)


def images_misfit(shape: Shape, reference: Shape) -> str | None:
    if len(shape) in (2, 3) and shape[-2:] == reference:
        return None
    return (
        f"shape {shape} is not the reference's, {reference}, nor a batch of it{colour_hint(shape)}"
    )


def surface_shape(reference: Shape) -> Shape:
    return tuple(2 * length - 1 for length in reference)
