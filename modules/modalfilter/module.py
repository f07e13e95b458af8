"""The `modalfilter` module's parameters and CONF."""

from typing import TYPE_CHECKING

from fpsframe import Module, param

from ..images import plane_misfit, real_streams, report_misfits, same_size_misfit
from .keys import PER_MODE

if TYPE_CHECKING:
    from fpsframe import Conf, Run, Step


def _per_mode(description: str) -> param.Param:
    return param.input_stream(f"For each mode, {description}", required=False)


module = Module(
    "Leaky integrator: out = clip(mult * out + gain * (zeropoint - in), ±limit)",
    {
        "sname_in": param.input_stream("Measured modal coefficients"),
        "sname_out": param.output_stream("Modal commands"),
        "loopON": param.switch(False, "Close the loop; OFF holds the commands", live=True),
        "loopgain": param.number(0.01, "Share of the error to correct", min=0, max=100, live=True),
        "loopmult": param.number(0.95, "Share of the command to keep", min=0, max=1, live=True),
        "looplimit": param.number(1.0, "Largest command", min=0, max=1e30, live=True),
        "loopZERO": param.action("Set the commands to zero, and publish them"),
        "sname_gainfact": _per_mode("a factor on loopgain"),
        "sname_multfact": _per_mode("a factor on loopmult"),
        "sname_limitfact": _per_mode("a factor on looplimit"),
        "sname_zeropoint": _per_mode("the measurement to aim at"),
        "status.error": param.number(0, "RMS error over modes and recent frames", set_by="run"),
        "status.clipped": param.integer(0, "Modes at their limit in the last step", set_by="run"),
        "status.nonfinite": param.integer(0, "Frames dropped for NaN or infinity", set_by="run"),
    },
    milk_keys={"inmval": "sname_in", "outmval": "sname_out"},
)


@module.conf
def conf(conf: "Conf") -> None:
    streams = real_streams(conf, "sname_in", *PER_MODE)
    if measured := streams.pop("sname_in", None):
        misfits = {key: same_size_misfit(s.shape, measured.shape) for key, s in streams.items()}
        report_misfits(conf, {"sname_in": plane_misfit(measured.shape), **misfits})


@module.run
def run(run: "Run") -> "Step":
    from .steps import set_up

    return set_up(run)
