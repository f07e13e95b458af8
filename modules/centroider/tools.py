"""The one-shot modules that set a sensor up: `shgrid` and `fried`."""

from typing import TYPE_CHECKING, Any

from fpsframe import Module, param

from ..images import image_misfit, real_streams, report_misfits
from .geometry import MAX_CELL_SIDE, pupil_misfit

if TYPE_CHECKING:
    from fpsframe import Conf, Run, Step

shgrid_module = Module(
    "Find the spots of a Shack-Hartmann reference frame, for the centroider's sname_centres",
    {
        "sname_in": param.input_stream("Reference frame"),
        "sname_out": param.output_stream("(K, 2): x, y of the spots, row by row"),
        "status.pitch": param.number(0, "Between neighbours", unit="px", set_by="run"),
        "status.angle": param.number(0, "Of the grid, from +x to +y", unit="°", set_by="run"),
        "status.background": param.number(0, "Level between the spots", set_by="run"),
        "status.noise": param.number(0, "Noise between the spots", set_by="run"),
    },
    once=True,
)


@shgrid_module.conf
def _shgrid_conf(conf: "Conf") -> None:
    report_misfits(
        conf, {k: image_misfit(s.shape) for k, s in real_streams(conf, "sname_in").items()}
    )


@shgrid_module.run
def _shgrid_run(run: "Run") -> "Step":
    from fpsframe import Step

    from .drawing import draw_spots
    from .grid import shgrid

    def build(frame: Any) -> Step:
        grid = shgrid(frame)
        out = run.output(
            "sname_out", grid.centres.shape, table=lambda c: {"x": c[:, 0], "y": c[:, 1]}
        )
        for name in ("pitch", "angle", "background", "noise"):
            run.report(f"status.{name}", getattr(grid, name))
        found = f"{len(out)} spots, pitch {grid.pitch:.2f} px, turned {grid.angle:.2f}°"
        run.say(f"{found}; background {grid.background:.6g}, noise {grid.noise:.3g}")
        run.plot(lambda figure: draw_spots(figure, frame, grid.centres, found))

        def step(p: object) -> None:
            out[:] = grid.centres

        return Step(step)

    return run.prepared(build, "sname_in")


fried_module = Module(
    "From a pupil, the masks of the valid lenslets and of the actuators at their corners",
    {
        "sname_in": param.input_stream("Pupil, above 0 where it is lit"),
        "sname_out": param.output_stream("(n, n) lenslets; also <out>_actuators, (n+1, n+1)"),
        "n_lenslet": param.integer(0, "Lenslets along a side", min=0, max=MAX_CELL_SIDE),
        "fraction": param.number(0.5, "Share of a lenslet that must be lit", min=0, max=1),
    },
    once=True,
)


@fried_module.conf
def _fried_conf(conf: "Conf") -> None:
    if not conf["n_lenslet"]:
        conf.problem("n_lenslet", "it must be set")
    elif pupil := real_streams(conf, "sname_in").get("sname_in"):
        report_misfits(conf, {"sname_in": pupil_misfit(pupil.shape, conf["n_lenslet"])})


@fried_module.run
def _fried_run(run: "Run") -> "Step":
    from fpsframe import Step

    from .fried import fried_masks

    pupil, n, fraction = run.input("sname_in"), run["n_lenslet"], run["fraction"]
    lenslets = run.output("sname_out", (n, n), "uint8")
    actuators = run.output("sname_out", (n + 1, n + 1), "uint8", suffix="_actuators")

    def step(p: object) -> None:
        lenslets[:], actuators[:] = fried_masks(pupil, n, fraction)

    return Step(step)
