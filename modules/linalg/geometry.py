"""The methods, and what shapes a cube calls for. CONF and the kernels both check against this."""

from collections.abc import Mapping

from ..mvm.geometry import EXPAND, EXTRACT, Geometry, Shape

METHODS = ("gram", "svd")
DEFAULT_SVDLIM = 0.01


def misfits(shapes: Mapping[str, Shape]) -> dict[str, str | None]:
    """What is wrong with the "cube", or else with its "mask" and "modemask"."""
    cube = shapes["cube"]
    if reason := Geometry(cube, EXTRACT).misfits({}).get("modes"):
        return {"cube": reason}
    # A mask is shaped like what the cube multiplies: a plane, or one value for each plane.
    return {
        role: Geometry(cube, axmode).input_misfit(shapes[role])
        for role, axmode in (("mask", EXTRACT), ("modemask", EXPAND))
        if role in shapes
    }
