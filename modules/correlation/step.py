"""The step of both correlators: pass on the live limits, do the work, count the statuses."""

from collections.abc import Callable, Sequence
from typing import Any

from numpy.typing import NDArray

from fpsframe import Step, compiled
from fpsframe.native.bound import Bound, invoke
from fpsframe.native.team import Team

from .status import GOOD, NOT_FINITE

_STATUS = 3  # the column of the output


@compiled
def _count(out: NDArray[Any]) -> tuple[int, bool]:
    good = spoilt = 0
    for row in range(len(out)):
        good += out[row, _STATUS] == GOOD
        spoilt += out[row, _STATUS] == NOT_FINITE
    return good, spoilt > 0


@compiled
def _in_compiled_code(p: Any, limits: NDArray[Any], work: int, out: NDArray[Any]) -> None:
    limits[0], limits[1] = p.minpeak, p.margin
    invoke(work)
    p.status_good, spoilt = _count(out)
    p.status_nonfinite += spoilt


def _in_python(p: Any, limits: NDArray[Any], work: Callable[[], None], out: NDArray[Any]) -> None:
    limits[:] = p.minpeak, p.margin
    work()
    p.status_good, spoilt = _count(out)
    p.status_nonfinite += spoilt


def compiled_step(limits: NDArray[Any], jobs: Sequence[Bound], out: NDArray[Any]) -> Step:
    """Each job gets a thread."""
    team = Team(jobs)
    return Step(_in_compiled_code, limits, team.together.address, out).holding(team)


def python_step(limits: NDArray[Any], work: Callable[[], None], out: NDArray[Any]) -> Step:
    _count(out)  # compiled now, not in the first frame
    return Step(_in_python, limits, work, out)
