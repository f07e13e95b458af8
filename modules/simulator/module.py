"""The `simulator` module's parameters and CONF."""

from typing import TYPE_CHECKING

from fpsframe import Module, param

from ..images import real_streams, report_misfits, same_size_misfit
from .keys import MOST_DELAY

if TYPE_CHECKING:
    from fpsframe import Conf, Run, Step


def _knob(default: float, description: str, unit: str, least: float, most: float) -> param.Param:
    return param.number(default, description, unit=unit, min=least, max=most, live=True)


module = Module(
    "Turbulence, a mirror and a Shack-Hartmann camera, with noise and delay",
    {
        "sname_out": param.output_stream("Frames; also <out>_wavefront and <out>_residual, in µm"),
        "sname_dm": param.input_stream("Mirror: (n+1, n+1) µm of wavefront", required=False),
        "rate": _knob(1000, "Frames a second, which is also the simulated time", "Hz", 1e-3, 1e6),
        "atmosphere": param.switch(True, "OFF leaves a flat wavefront, to calibrate", live=True),
        "r0": _knob(0.15, "Fried's parameter at 500 nm", "m", 0.01, 100),
        "wind": _knob(10, "Speed of the turbulence", "m/s", 0, 1000),
        "vibration": _knob(0, "RMS over the pupil of a sine of tilt at its peak", "µm", 0, 100),
        "frequency": _knob(20, "Of the vibration", "Hz", 0, 1e6),
        "flux": _knob(2000, "Photons for a whole lenslet in a frame", "", 0, 1e9),
        "readnoise": _knob(1, "Of a pixel", "counts", 0, 1e4),
        "bias": _knob(100, "Level of a dark pixel", "counts", 0, 65535),
        "delay": param.integer(
            1, "Frames that pass before a command acts", min=0, max=MOST_DELAY, live=True
        ),
        "n_lenslet": param.integer(10, "Lenslets along a side", min=2, max=128),
        "n_pixel": param.integer(8, "Pixels along a lenslet's side", min=4, max=32),
        "diameter": param.number(3, "Of the telescope", unit="m", min=0.1, max=100),
        "outerscale": param.number(25, "Of the turbulence", unit="m", min=1, max=1000),
        "pixelscale": param.number(0.5, "Of the camera", unit="arcsec", min=0.01, max=100),
        "seed": param.integer(-1, "-1 for a new one each start", min=-1),
        "status.residual": param.number(0, "RMS wavefront, lately", unit="µm", set_by="run"),
        "status.uncorrected": param.number(0, "The same with no mirror", unit="µm", set_by="run"),
        "status.nonfinite": param.integer(0, "Frames that kept an older command", set_by="run"),
    },
    defaults={"procinfo.triggermode": "delay"},
)


@module.conf
def conf(conf: "Conf") -> None:
    conf.hide("procinfo.triggerdelay")
    if mirror := real_streams(conf, "sname_dm").get("sname_dm"):
        corners = (conf["n_lenslet"] + 1,) * 2
        report_misfits(conf, {"sname_dm": same_size_misfit(mirror.shape, corners)})


@module.run
def run(run: "Run") -> "Step":
    from .steps import set_up

    return set_up(run)
