"""The `mvm` module's RUN: binds the kernel to streams."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fpsframe import BadInput, Run, Step, compiled

from .geometry import Geometry
from .kernel import MVM, apply, working_dtype
from .module import INTOT, MASK, MODES, OUTPUT, REFIN, REFOUT
from .statistics import statistics_of, update_statistics


@compiled
def _multiply(
    p: Any, plan: int, frame: NDArray[Any], intot: NDArray[Any], out: NDArray[Any]
) -> bool:
    usable = apply(plan, frame, intot[0], out)
    p.status_rejected += not usable
    return usable


@compiled
def _pass_through(p: Any, out: NDArray[Any]) -> bool:
    for value in out:
        if not math.isfinite(value):
            p.status_rejected += 1
            return False
    return True


def set_up(run: Run) -> Step:
    run.pace("option.twait", 1e-6)
    if run["option.insem"] >= 0:
        run.preferred_semaphore = run["option.insem"]
    run.watch(_Reporter(run).report)
    # When RUN sets up again, an output of its own is no reason to stop computing.
    has_computed = run.current("status.path") not in ("none", "pass-through")
    if not run["outinit"] and run.stream(OUTPUT) and not has_computed:
        return _follow_output(run)
    return _compute(run)


def _follow_output(run: Run) -> Step:
    out = run.input(OUTPUT, np.float32).ravel()
    run.report("status.path", "pass-through")
    run.say(f"pass-through: outinit is OFF, so {run[OUTPUT]!r} is followed and not computed")
    return _with_statistics(Step(_pass_through, out), statistics_of(run, out))


def _compute(run: Run) -> Step:
    frame = run.input("sname_in", working_dtype(run.source("sname_in").dtype))
    refin, refout = (run.input(key, np.float64) if run[key] else None for key in (REFIN, REFOUT))
    intot = run.input(INTOT, np.float64).ravel() if run[INTOT] else np.ones(1)
    geometry = Geometry(run.source(MODES).shape, run["option.axmode"])
    refout_shape = None if refout is None else refout.shape
    out = run.output(OUTPUT, geometry.output_shape(refout_shape))
    statistics = statistics_of(run, out.ravel())
    newest: list[MVM] = []

    def build(modes: NDArray[Any], mask: NDArray[Any] | None) -> Step:
        new = geometry._replace(modes=modes.shape)
        if misfits := new.misfits({"input": frame.shape}):
            raise BadInput("they do not fit the input", misfits.values())
        run.output(OUTPUT, new.output_shape(refout_shape))  # refuses a change of shape
        kernel = MVM(
            modes,
            run.gpu,
            axmode=geometry.axmode,
            mask=mask,
            refin=refin,
            refout=refout,
            modenorm=run["option.MODENORM"],
            precision=run["option.precision"],
            threads=run.threads,
            gpu_path=run["option.gpupath"],
        )
        newest[:] = [kernel]
        step = Step(_multiply, kernel.plan, frame.ravel(), intot, out.ravel()).holding(kernel)
        return _with_statistics(step, statistics)

    def report_path() -> None:
        run.report("status.path", newest[0].path)

    counters = {MODES: "status.modes_cnt0", MASK: "status.mask_cnt0"}
    step = run.prepared(build, MODES, MASK, counters=counters)
    report_path()
    run.watch(report_path)
    return step


def _with_statistics(step: Step, statistics: object) -> Step:
    return step.then(update_statistics, statistics) if statistics else step


class _Reporter:
    """Puts into words what the step can only count."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._missed, self._rejected = run.status.missed, run.current("status.rejected")

    def report(self) -> None:
        run = self._run
        missed, rejected = run.status.missed, run.current("status.rejected")
        if missed > self._missed and run.current("option.semwarn"):
            run.say(f"frames queue up faster than they are done: {missed} missed so far")
        if rejected > self._rejected:
            run.say(f"{rejected} frames dropped so far: result not finite, or intot <= 0")
        self._missed, self._rejected = missed, rejected
