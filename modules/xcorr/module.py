"""The `xcorr` module's parameters and CONF."""

from typing import TYPE_CHECKING

from fpsframe import Module, param
from fpsframe.gpu.devices import gpu_number
from fpsframe.ranks.job import led_ranks

from ..correlation.parameters import COUNTS, JUDGING
from ..images import real_streams, report_misfits
from .geometry import SPLITS, images_misfit, reference_misfit, splits_rows

if TYPE_CHECKING:
    from fpsframe import Conf, Run, Step

module = Module(
    "Compare images with a reference by FFT: a score of likeness, and the shift",
    {
        "sname_in": param.input_stream("An image, or a batch (B, h, w)"),
        "sname_ref": param.input_stream("Reference image"),
        "sname_out": param.output_stream("(B, 4): score, dx, dy, status"),
        "sname_surface": param.output_stream(
            "(B, 2h-1, 2w-1): the correlation by shift, with zero in the middle", required=False
        ),
        "shift": param.switch(True, "Measure the shift; OFF gives only the score, sooner"),
        **JUDGING,
        "split": param.choice(SPLITS, "What the ranks share out under mpirun"),
        "GPUindex": param.gpu_index(),
        "status.ref_cnt0": param.integer(0, "Counter of the reference in use", set_by="run"),
        **COUNTS,
    },
    batches=True,
    splits=True,
    apart=lambda p, shape: not splits_rows(p["split"], gpu_number(p["GPUindex"]), shape),
)


@module.conf
def conf(conf: "Conf") -> None:
    if not conf["shift"]:
        conf.hide(*JUDGING)
    streams = real_streams(conf, "sname_in", "sname_ref")
    if conf["split"] == "rows" and conf.gpu is not None:
        conf.problem("split", "rows are split on the CPU only: set GPUindex to -1")
    if reference := streams.get("sname_ref"):
        ranks, by_rows = led_ranks(), splits_rows(conf["split"], conf.gpu, reference.shape)
        sharers = ranks.size if ranks and by_rows else 1
        misfits = {"sname_ref": reference_misfit(reference.shape, sharers)}
        if "sname_in" in streams and not misfits["sname_ref"]:
            misfits["sname_in"] = images_misfit(streams["sname_in"].shape, reference.shape)
        report_misfits(conf, misfits)


@module.run
def run(run: "Run") -> "Step":
    from .steps import set_up

    return set_up(run)
