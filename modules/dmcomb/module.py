"""The `dmcomb` module's parameters and CONF."""

from itertools import pairwise
from typing import TYPE_CHECKING

from fpsframe import Module, param

from ..images import plane_misfit, real_streams, report_misfits, same_size_misfit
from .keys import CHANNELS, EXTRAS

if TYPE_CHECKING:
    from fpsframe import Conf, Run, Step


module = Module(
    "Sum a mirror's channels, and clip the sum to its stroke",
    {
        "sname_in": param.input_stream("The loop's channel, which is answered soonest"),
        "sname_flat": param.input_stream("Channel with the flat; sets the shape", required=False),
        "sname_poke": param.input_stream("Channel for respmat's pokes", required=False),
        **{key: param.input_stream("Another channel", required=False) for key in EXTRAS},
        "sname_out": param.output_stream("What the mirror is sent"),
        "stroke": param.number(1.0, "The sum is clipped to ± this", min=0, max=1e30, live=True),
        "offset": param.number(0, "Added after that", min=-1e30, max=1e30, live=True),
        "status.clipped": param.integer(0, "Actuators at the end of their stroke", set_by="run"),
        "status.nonfinite": param.integer(0, "Sums with a channel not finite", set_by="run"),
    },
)


@module.conf
def conf(conf: "Conf") -> None:
    conf.hide(*(key for before, key in pairwise(EXTRAS) if not (conf[before] or conf[key])))
    streams = real_streams(conf, *CHANNELS)
    if first := streams.get("sname_flat") or streams.get("sname_in"):
        misfits = {
            key: plane_misfit(stream.shape) or same_size_misfit(stream.shape, first.shape)
            for key, stream in streams.items()
        }
        report_misfits(conf, misfits)
    keys = {conf[key]: key for key in reversed(CHANNELS)}
    for key in CHANNELS:
        if conf[key] and keys[conf[key]] != key:
            conf.problem(key, f"{conf[key]!r} would be added twice: it is also {keys[conf[key]]}")


@module.run
def run(run: "Run") -> "Step":
    from .steps import set_up

    return set_up(run)
