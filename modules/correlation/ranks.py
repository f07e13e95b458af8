"""What both correlators do over MPI ranks. A part's owner is its kernel, with the live limits."""

from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from fpsframe import Step
from fpsframe.native.bound import Bound
from fpsframe.native.team import Team
from fpsframe.ranks.crew import Crew, Part

from .step import compiled_step, python_step


def part_of(kernel: Any, jobs: Sequence[Bound]) -> Part:
    """Each job gets a thread."""
    team = Team(jobs)
    return Part(team.together, [kernel.limits], owner=kernel, holding=team)


def crew_step(crew: Crew, out: NDArray[Any]) -> Step:
    limits = crew.part.owner.limits
    if isinstance(crew.part.job, Bound):
        return compiled_step(limits, [crew.together], out).holding(crew)
    return python_step(limits, crew, out).holding(crew)
