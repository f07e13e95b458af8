"""The `mvm` module's parameters and CONF. `fps set` imports this, so it leaves NumPy to RUN."""

from typing import TYPE_CHECKING

from fpsframe import Module, param

from ..images import real_streams, report_misfits
from .geometry import GPU_PATHS, PRECISIONS, Geometry
from .keys import INTOT, MASK, MODES, OUTPUT, REFIN, REFOUT

if TYPE_CHECKING:
    from fpsframe import Conf, Run, Step


# What `product_step` reads and reports, in any module that uses it.
PRODUCT = {
    "option.precision": param.choice(
        PRECISIONS, "Storage of the matrix; float16 is faster and good to about 3e-4"
    ),
    "option.gpupath": param.choice(
        GPU_PATHS, "auto keeps a kernel resident while no other process uses the card"
    ),
    "status.path": param.choice(
        ("none", "cpu", "graph", "resident", "pass-through"),
        "Where the product runs",
        set_by="run",
    ),
    "status.modes_cnt0": param.integer(0, "Counter of the matrix in use", set_by="run"),
    "status.rejected": param.integer(0, "Frames dropped for want of a usable result", set_by="run"),
}

module = Module(
    "Multiply each frame by a matrix: modal coefficients from an image, or the reverse",
    {
        "sname_in": param.input_stream("Frames to multiply"),
        MODES: param.input_stream("Matrix, as (N, y, x) or (N, pixels)"),
        OUTPUT: param.output_stream("Result"),
        "outinit": param.switch(
            True, "Compute the output; when OFF and it exists, only follow it for the statistics"
        ),
        "GPUindex": param.gpu_index(),
        INTOT: param.input_stream("One value that divides each frame", required=False),
        REFIN: param.input_stream("Reference subtracted from the input", required=False),
        REFOUT: param.input_stream("Offset added to the output; sets its shape", required=False),
        MASK: param.input_stream("Pixels where it is 0 take no part", required=False),
        "option.MODENORM": param.switch(False, "Divide by each mode's sum of squares"),
        "option.PROCESS": param.switch(
            False, "Keep running means in <out>_ave and variances (not their roots) in <out>_rms"
        ),
        "option.TRACEMODE": param.switch(False, "Keep the last 2000 outputs in <out>_trace"),
        "option.axmode": param.integer(
            0, "Direction of the product", type="UINT32", names=("extract", "expand")
        ),
        "option.insem": param.integer(-1, "Semaphore to take if it is free; -1 for any", min=-1),
        "option.twait": param.integer(
            0, "Least period of the loop", type="UINT64", unit="µs", max=10**12, live=True
        ),
        "option.semwarn": param.switch(False, "Report when frames queue up", live=True),
        **PRODUCT,
        "status.mask_cnt0": param.integer(0, "Counter of the mask in use", set_by="run"),
    },
    splits=True,
    milk_keys={
        "insname": "sname_in",
        "immodes": MODES,
        "outcoeff": OUTPUT,
        "inmasksname": MASK,
    },
)


def check_product(conf: "Conf", keys: dict[str, str], axmode: int) -> None:
    """`keys` has the parameter for "modes", and for each role that `Geometry.misfits` knows."""
    if conf.gpu is None:
        conf.hide("option.gpupath")
    streams = real_streams(conf, *keys.values())
    if MODES in streams:
        geometry = Geometry(streams[MODES].shape, axmode)
        shapes = {role: streams[key].shape for role, key in keys.items() if key in streams}
        report_misfits(conf, {keys[role]: why for role, why in geometry.misfits(shapes).items()})


@module.conf
def conf(conf: "Conf") -> None:
    if not conf["outinit"]:
        conf.note("outinit", "it is OFF, so if the output exists RUN will not compute it")
    intot = real_streams(conf, INTOT).get(INTOT)
    if intot and intot.size != 1:
        conf.problem(INTOT, f"{intot.name!r} has shape {intot.shape}, not 1 value")
    keys = {"input": "sname_in", "modes": MODES, "mask": MASK, "refin": REFIN, "refout": REFOUT}
    check_product(conf, keys, conf["option.axmode"])


@module.run
def run(run: "Run") -> "Step":
    from .steps import set_up

    if run.ranks:
        run.say(f"the matrix's rows are split over {run.ranks.size} ranks")
    return set_up(run)
