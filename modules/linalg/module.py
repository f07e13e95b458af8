"""The parameters and CONF of `pinv` and `pca`. `fps set` imports this: NumPy is left to RUN."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from fpsframe import Module, param

from ..images import real_streams, report_misfits
from .geometry import DEFAULT_SVDLIM, METHODS, misfits

if TYPE_CHECKING:
    from fpsframe import Conf, Run, Step

# The streams that each reads, by their roles in the kernel.
PCA_INPUTS = {"cube": "sname_in", "mask": "sname_mask"}
PINV_INPUTS = PCA_INPUTS | {"modemask": "sname_modemask"}

_ALL_CPUS = {"procinfo.NBthread": 0}
_SHARED = {
    "method": param.choice(METHODS, "gram is faster, and gives way to svd for very weak modes"),
    "sname_mask": param.input_stream("Pixels where it is 0 take no part", required=False),
    "GPUindex": param.gpu_index(),
    "status.kept": param.integer(0, "Modes kept", set_by="run"),
    "status.method": param.choice(("none", *METHODS), "The method that was used", set_by="run"),
}

pinv_module = Module(
    "Invert a response matrix, dropping its weak modes; the result serves as mvm's modes",
    {
        "sname_in": param.input_stream("Matrix, as (N, y, x) or (N, pixels)"),
        "sname_out": param.output_stream("Pseudo-inverse, in the input's shape; also <out>_sv"),
        "svdlim": param.number(
            DEFAULT_SVDLIM, "Keep modes stronger than this share of the strongest", min=0, max=1
        ),
        "maxmodes": param.integer(0, "Keep no more modes than this; 0 for no limit", min=0),
        "details": param.switch(True, "Also give <out>_planevec, <out>_pixelvec and <out>_check"),
        "sname_modemask": param.input_stream("Planes where it is 0 take no part", required=False),
        **_SHARED,
        "status.condition": param.number(0, "Strongest mode over the weakest kept", set_by="run"),
    },
    once=True,
    cubes=True,
    defaults=_ALL_CPUS,
)

pca_module = Module(
    "Find the principal components of a cube of frames",
    {
        "sname_in": param.input_stream("Frames, as (N, y, x) or (N, pixels)"),
        "sname_out": param.output_stream("Spatial modes; also <out>_coeff, _var, _residual, _mean"),
        "nmodes": param.integer(0, "Modes to keep, if there are so many; 0 for all", min=0),
        "submean": param.switch(True, "Subtract the mean frame first"),
        **_SHARED,
        "status.explained": param.number(0, "The modes' share of the variance", set_by="run"),
    },
    once=True,
    cubes=True,
    defaults=_ALL_CPUS,
)


def _check_inputs(conf: "Conf", keys: Mapping[str, str]) -> None:
    streams = real_streams(conf, *keys.values())
    if "sname_in" in streams:
        shapes = {role: streams[key].shape for role, key in keys.items() if key in streams}
        report_misfits(conf, {keys[role]: reason for role, reason in misfits(shapes).items()})


@pinv_module.conf
def _pinv_conf(conf: "Conf") -> None:
    _check_inputs(conf, PINV_INPUTS)
    if conf["svdlim"] == 1:
        conf.problem("svdlim", "1 would keep no mode")


@pca_module.conf
def _pca_conf(conf: "Conf") -> None:
    _check_inputs(conf, PCA_INPUTS)


@pinv_module.run
def _pinv_run(run: "Run") -> "Step":
    from .steps import invert, once

    return once(run, invert, PINV_INPUTS)


@pca_module.run
def _pca_run(run: "Run") -> "Step":
    from .steps import analyse, once

    return once(run, analyse, PCA_INPUTS)
