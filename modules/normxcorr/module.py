"""The `normxcorr` module's parameters and CONF."""

from typing import TYPE_CHECKING

from fpsframe import Module, param

from ..correlation.parameters import COUNTS, JUDGING
from ..images import real_streams, report_misfits, same_shape_misfit
from .geometry import MAX_CORRSIZE, REFINEMENTS, base_misfit, grid_lines, points_misfit

if TYPE_CHECKING:
    from fpsframe import Conf, Run, Step

module = Module(
    "Follow points of a base image to a fraction of a pixel: digital image correlation",
    {
        "sname_in": param.input_stream("Images to follow the points in"),
        "sname_base": param.input_stream("Image that the points belong to"),
        "sname_points": param.input_stream("(N, 2): x, y; unset for a grid", required=False),
        "gridstep": param.integer(
            16, "Spacing of the grid, whose points go to <out>_points", min=1, unit="px"
        ),
        "sname_out": param.output_stream("(N, 4): dx, dy, peak, status"),
        "sname_maps": param.output_stream(
            "(N, 6c+1, 6c+1): the full correlation maps, which are slow", required=False
        ),
        "corrsize": param.integer(
            15, "c: templates are 2c+1 wide, and may move by c", min=1, max=MAX_CORRSIZE, unit="px"
        ),
        "refine": param.choice(REFINEMENTS, "How the fraction of a pixel is found"),
        **JUDGING,
        "track": param.switch(True, "Move each template with its point, so motion may exceed c"),
        "reset": param.action("Put the templates back on their points"),
        "GPUindex": param.gpu_index(),
        "status.base_cnt0": param.integer(0, "Counter of the base in use", set_by="run"),
        "status.points_cnt0": param.integer(0, "Counter of the points in use", set_by="run"),
        **COUNTS,
    },
    splits=True,
    apart=lambda p, _: not p["track"],
)


@module.conf
def conf(conf: "Conf") -> None:
    streams, c = real_streams(conf, "sname_in", "sname_base", "sname_points"), conf["corrsize"]
    misfits: dict[str, str | None] = {}
    if conf["sname_points"]:
        conf.hide("gridstep")
    if points := streams.get("sname_points"):
        misfits["sname_points"] = points_misfit(points.shape, c)
    if base := streams.get("sname_base"):
        misfits["sname_base"] = base_misfit(base.shape, c)
        if image := streams.get("sname_in"):
            misfits["sname_in"] = same_shape_misfit(image.shape, base.shape, "the base's")
        if not conf["sname_points"] and not misfits["sname_base"]:
            rows, columns = (len(grid_lines(n, c, conf["gridstep"])) for n in base.shape)
            misfits["gridstep"] = points_misfit((rows * columns, 2), c)
    report_misfits(conf, misfits)


@module.run
def run(run: "Run") -> "Step":
    from .steps import set_up

    return set_up(run)
