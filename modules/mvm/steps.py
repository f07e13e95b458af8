"""The `mvm` module's RUN, and the binding of the kernel to streams that `coeff2map` shares."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fpsframe import BadInput, Run, Step, compiled

from ..counting import tell_when_it_grows, when_it_grows
from ..finite import all_finite
from .geometry import Geometry
from .kernel import MVM, apply, working_dtype
from .keys import INTOT, MASK, MODES, OUTPUT, REFIN, REFOUT
from .statistics import statistics_of, update_statistics


class Keys(NamedTuple):
    """What a module calls its streams; None for one that it does not offer."""

    output: str
    refout: str
    refin: str | None = None
    intot: str | None = None
    mask: str | None = None


@compiled
def _multiply(
    p: Any, plan: int, frame: NDArray[Any], intot: NDArray[Any], out: NDArray[Any]
) -> bool:
    usable = apply(plan, frame, intot[0], out)
    p.status_rejected += not usable
    return usable


@compiled
def _pass_through(p: Any, out: NDArray[Any]) -> bool:
    usable = all_finite(out)
    p.status_rejected += not usable
    return usable


def set_up(run: Run) -> Step:
    run.pace("option.twait", 1e-6)
    if run["option.insem"] >= 0:
        run.preferred_semaphore = run["option.insem"]
    _watch_missed(run)
    watch_rejected(run, "result not finite, or intot <= 0")
    # When RUN sets up again, an output of its own is no reason to stop computing.
    has_computed = run.current("status.path") not in ("none", "pass-through")
    if not run["outinit"] and run.stream(OUTPUT) and not has_computed:
        return _follow_output(run)
    keys = Keys(OUTPUT, REFOUT, REFIN, INTOT, MASK)
    return product_step(run, keys, run["option.axmode"], run["option.MODENORM"], statistics_of)


def _follow_output(run: Run) -> Step:
    out = run.input(OUTPUT, np.float32).ravel()
    run.report("status.path", "pass-through")
    run.say(f"pass-through: outinit is OFF, so {run[OUTPUT]!r} is followed and not computed")
    return _with_statistics(Step(_pass_through, out), statistics_of(run, out))


def product_step(
    run: Run,
    keys: Keys,
    axmode: int,
    modenorm: bool = False,
    statistics_for: Callable[[Run, NDArray[Any]], object] = lambda *_: None,
) -> Step:
    """For a module that has `sname_in`, `sname_modes`, `GPUindex` and the `PRODUCT` parameters."""
    if run.gpu is None or run.ranks is not None:  # ranks are sent a copy of the frame
        card, frame = None, run.input("sname_in", working_dtype(run.source("sname_in").dtype))
    else:
        from .gpu_step import OnCard

        card = OnCard(run)
        frame = card.frame
    refin, refout, given_intot = (
        run.input(key, np.float64) if key and run[key] else None
        for key in (keys.refin, keys.refout, keys.intot)
    )
    intot = np.ones(1) if given_intot is None else given_intot.ravel()
    geometry = Geometry(run.source(MODES).shape, axmode)
    refout_shape = None if refout is None else refout.shape
    out = run.output(keys.output, geometry.output_shape(refout_shape))
    statistics = statistics_for(run, out.ravel())
    newest: list[MVM] = []

    def build(modes: NDArray[Any], mask: NDArray[Any] | None = None) -> Step:
        new = geometry._replace(modes=modes.shape)
        if misfits := new.misfits({"input": frame.shape}):
            raise BadInput("they do not fit the input", misfits.values())
        run.output(keys.output, new.output_shape(refout_shape))  # refuses a change of shape
        kernel = MVM(
            modes,
            run.gpu,
            axmode=geometry.axmode,
            mask=mask,
            refin=refin,
            refout=refout,
            modenorm=modenorm,
            precision=run["option.precision"],
            threads=run.threads,
            gpu_path=run["option.gpupath"],
            ranks=run.ranks,
        )
        if card:
            stamped = (refin, run.stamp(keys.refin)) if keys.refin and refin is not None else None
            step = card.step(kernel, stamped, intot, out.ravel())
        else:
            step = Step(_multiply, kernel.plan, frame.ravel(), intot, out.ravel()).holding(kernel)
        newest[:] = [kernel]
        return _with_statistics(step, statistics)

    def report_path() -> None:
        is_chained = card and card.found_the_last_frame_there
        run.report("status.path", "chain" if is_chained else newest[0].path)

    counters = {MODES: "status.modes_cnt0"} | ({keys.mask: "status.mask_cnt0"} if keys.mask else {})
    step = run.prepared(build, *counters, counters=counters)
    report_path()
    run.watch(report_path)
    return step


def _with_statistics(step: Step, statistics: object) -> Step:
    return step.then(update_statistics, statistics) if statistics else step


def watch_rejected(run: Run, why: str) -> None:
    tell_when_it_grows(run, "status.rejected", f"frames dropped so far: {why}")


def _watch_missed(run: Run) -> None:
    def warn(missed: int) -> None:
        if run.current("option.semwarn"):
            run.say(f"frames queue up faster than they are done: {missed} missed so far")

    when_it_grows(run, lambda: run.status.missed, warn)
