"""The `centroider` module's parameters and CONF."""

from typing import TYPE_CHECKING

from fpsframe import Module, param

from ..images import real_streams, report_misfits
from .geometry import MAX_CELL_SIDE, Geometry
from .keys import CELL_CENTRE, STREAMS

if TYPE_CHECKING:
    from fpsframe import Conf, Run, Step


def _optional(description: str) -> param.Param:
    return param.input_stream(description, required=False)


def _origin(description: str) -> param.Param:
    return param.number(CELL_CENTRE, f"{description}; -1 for the centre", min=-1, unit="px")


module = Module(
    "Shack-Hartmann slopes: the centre of gravity of each lenslet's spot",
    {
        "sname_in": param.input_stream("Camera frames"),
        "sname_out": param.output_stream("Slopes; also <out>_flux and <out>_valid"),
        "n_lenslet": param.integer(0, "Lenslets along a side", min=0, max=MAX_CELL_SIDE),
        "n_pixel": param.integer(0, "Pixels along a lenslet's side", min=0, max=MAX_CELL_SIDE),
        "n_source": param.integer(1, "Sensors stacked along the rows", min=1, max=MAX_CELL_SIDE),
        "sname_centres": _optional("(K, 2): x, y of the cells, in place of a grid; see shgrid"),
        "sname_dark": _optional("Subtracted from each frame"),
        "bias": param.number(0, "Level subtracted with the dark", unit="counts", live=True),
        "sname_flat": _optional("Multiplies each frame after the dark"),
        "threshold": param.number(0, "Subtracted last; the rest is the spot", live=True),
        "minflux": param.number(0, "Least flux of a valid cell", min=0, live=True),
        "minarea": param.number(
            0, "Least area of a valid spot; 4 rejects hot pixels", min=0, unit="px", live=True
        ),
        "sname_mask": _optional("0 for lenslets not to use; for one source, or for each"),
        "cx0": _origin("Where in its cell a spot has no first slope"),
        "cy0": _origin("Where in its cell a spot has no second slope"),
        "sname_ref": _optional("cx0 and cy0 for each cell, shaped like the slopes"),
        "units": param.number(1, "Slope for one pixel of motion", live=True),
        "swapxy": param.switch(False, "The first slope is along the rows, as in GMT's CEO"),
        "sname_filter": _optional("Matrix applied to each source's slopes"),
        "noise": param.number(0, "Sigma of Gaussian noise added last", min=0, live=True),
        "seed": param.integer(-1, "Of the noise; -1 for a new one each start", min=-1),
        "reset": param.action("Publish zeros"),
        "takeref": param.action("Average the next frames into sname_ref, or into <out>_ref"),
        "refframes": param.integer(100, "Frames that takeref averages", min=1, live=True),
        "GPUindex": param.gpu_index(),
        "status.valid": param.integer(0, "Valid cells in the last frame", set_by="run"),
        "status.nonfinite": param.integer(0, "Frames with NaN or infinite pixels", set_by="run"),
        "status.refframes_left": param.integer(0, "Frames that takeref awaits", set_by="run"),
        **{
            f"status.{name}_cnt0": param.integer(0, f"Counter of the {name} in use", set_by="run")
            for name in ("centres", "mask", "filter")
        },
    },
)


@module.conf
def conf(conf: "Conf") -> None:
    streams = real_streams(conf, *STREAMS.values())
    if conf["sname_ref"]:
        conf.hide("cx0", "cy0")
    if conf["sname_centres"]:
        conf.hide("n_lenslet")
    needed = ["n_pixel"] if conf["sname_centres"] else ["n_lenslet", "n_pixel"]
    for key in (unset := [key for key in needed if not conf[key]]):
        conf.problem(key, "it must be set")
    centres = streams.get("sname_centres")
    if not unset and (centres or not conf["sname_centres"]):
        listed = centres.shape[0] if centres else 0
        geometry = Geometry(conf["n_lenslet"], conf["n_pixel"], conf["n_source"], listed)
        shapes = {role: streams[key].shape for role, key in STREAMS.items() if key in streams}
        report_misfits(conf, {STREAMS[role]: why for role, why in geometry.misfits(shapes).items()})


@module.run
def run(run: "Run") -> "Step":
    from .steps import set_up

    return set_up(run)
