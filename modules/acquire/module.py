"""The `acquire` module's parameters and CONF."""

from typing import TYPE_CHECKING

from fpsframe import Module, param

from ..images import image_misfit, real_streams, report_misfits, same_shape_misfit
from .keys import CALIBRATIONS

if TYPE_CHECKING:
    from fpsframe import Conf, Run, Step


module = Module(
    "Pyramid sensor signal: out = (in - dark) * flat * mask / flux - ref",
    {
        "sname_in": param.input_stream("Camera frames"),
        "sname_out": param.output_stream("Signal; also <out>_flux, one value, for mvm's intot"),
        "sname_dark": param.input_stream("Subtracted from each frame", required=False),
        "sname_flat": param.input_stream("Multiplies it after that", required=False),
        "sname_mask": param.input_stream("Weights; 0 for pixels not to use", required=False),
        "sname_ref": param.input_stream("The signal of a flat wavefront", required=False),
        "normalize": param.switch(True, "Divide by the flux"),
        "normfloor": param.number(0, "Added to the flux, for each pixel", min=0, live=True),
        "minflux": param.number(0, "With no more flux, the light is lost", min=0, live=True),
        "takedark": param.action("Average the next frames into sname_dark, or <out>_dark"),
        "takeref": param.action("Average the next signals into sname_ref, or <out>_ref"),
        "refframes": param.integer(100, "Frames that those average", min=1, live=True),
        "status.refframes_left": param.integer(0, "Frames that they await", set_by="run"),
        "status.flux": param.number(0, "Of the last finite frame", set_by="run"),
        "status.faint": param.integer(0, "Frames dropped for too little light", set_by="run"),
        "status.nonfinite": param.integer(0, "Frames dropped for NaN or infinity", set_by="run"),
    },
)


@module.conf
def conf(conf: "Conf") -> None:
    if not conf["normalize"]:
        conf.hide("normfloor")
    streams = real_streams(conf, "sname_in", *CALIBRATIONS)
    if frames := streams.pop("sname_in", None):
        misfits = {
            key: same_shape_misfit(stream.shape, frames.shape, "that of a frame")
            for key, stream in streams.items()
        }
        report_misfits(conf, {"sname_in": image_misfit(frames.shape), **misfits})


@module.run
def run(run: "Run") -> "Step":
    from .steps import set_up

    return set_up(run)
