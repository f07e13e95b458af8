"""The `respmat` module's parameters and CONF."""

from typing import TYPE_CHECKING

from fpsframe import Module, param

from ..images import real_streams, report_misfits, same_size_misfit
from .keys import MEASURE

if TYPE_CHECKING:
    from fpsframe import Conf, Run, Step


module = Module(
    "Measure a response matrix: push and pull the mirror, and average what the sensor sees",
    {
        "sname_in": param.input_stream("The sensor's signal, such as slopes"),
        "sname_dm": param.output_stream("The mirror, or its channel for pokes; it must exist"),
        "sname_out": param.output_stream("A plane for each actuator or mode: its signal per unit"),
        "sname_modes": param.input_stream("(N, y, x) to use, if not actuators", required=False),
        "sname_mask": param.input_stream("0 for actuators not to move", required=False),
        "method": param.choice(("hadamard", "zonal"), "Poke all at once, or one at a time"),
        "ampl": param.number(0.01, "No actuator moves by more", min=1e-30, max=1e30),
        "frames": param.integer(5, "Frames to average for each push and pull", min=1, max=10**6),
        "cycles": param.integer(1, "Times to go through the pokes", min=1, max=10**6),
        "delay": param.integer(
            MEASURE, "Frames to drop after each poke; -1 measures it", min=MEASURE, max=10**6
        ),
        "maxdelay": param.integer(30, "Longest delay to look for, in frames", min=1, max=300),
        "minsnr": param.number(2, "A matrix with less signal for its noise is refused", min=0),
        "status.snr": param.number(0, "The signal, with its noise, over the noise", set_by="run"),
        "status.delay": param.integer(MEASURE, "The delay in use", set_by="run"),
        "status.unusable": param.integer(0, "Frames not finite, or with no light", set_by="run"),
    },
    once=True,
    in_time=True,
    milk_keys={"streamout": "sname_in", "streamin": "sname_dm", "timing.NBave": "frames"},
)


@module.conf
def conf(conf: "Conf") -> None:
    if conf["delay"] != MEASURE:
        conf.hide("maxdelay")
    streams = real_streams(conf, "sname_in", "sname_dm", "sname_modes", "sname_mask")
    if not (mirror := streams.get("sname_dm")):
        if conf["sname_dm"]:
            conf.problem("sname_dm", f"there is no stream {conf['sname_dm']!r} to poke")
        return
    if mirror.dtype not in ("float32", "float64"):
        conf.problem("sname_dm", f"{mirror.name!r} holds {mirror.dtype}, but must hold floats")
    if mask := streams.get("sname_mask"):
        report_misfits(conf, {"sname_mask": same_size_misfit(mask.shape, mirror.shape)})
    if modes := streams.get("sname_modes"):
        why = same_size_misfit(modes.shape[1:], mirror.shape)
        report_misfits(conf, {"sname_modes": why and f"for each mode, {why}"})


@module.run
def run(run: "Run") -> "Step":
    from .steps import set_up

    return set_up(run)
