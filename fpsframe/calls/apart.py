"""The frames of a call, shared out over ranks. Each reads its own, and rank 0 gets the results.

They go in rounds, so that memory does not grow with the series.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import BadInput
from ..gpu.devices import gpu_number
from ..native.team import even_shares
from ..parameters.param import is_input_stream
from ..parameters.schema import State
from ..plugins import registry
from ..ranks.crew import Part
from ..ranks.hiring import Ranks
from ..ranks.place import Place
from ..streams.series import Series
from .sources import Sources
from .work import Result, Work

_MOST_STEPS_IN_A_ROUND = 64
_MOST_BYTES_IN_A_ROUND = 16 * 2**20  # of one rank's results


class FramesApart:
    def __init__(
        self, ranks: Ranks, source: registry.Source, state: State, sources: Sources, series: Series
    ) -> None:
        params = registry.load(source.target).params
        names = {str(state.values[key]) for key in params if is_input_stream(params[key])}
        # From here, since the other hosts do not have this one's streams.
        others = {name: sources.read(name)[0] for name in names - {"", str(series.path)}}
        arguments = (source.target, state, others, str(series.path), _summary(series))
        count = min(ranks.size, series.count)
        self._crew = ranks.hire(_part, [(*arguments, sources.say), *[arguments] * (count - 1)])
        self._share: _Share = self._crew.part.owner
        self.work, self.close, self._count = self._share.work, self._crew.close, series.count
        sources.say(f"the frames are split over {count} of {ranks.size} ranks")

    def results(self) -> Iterator[Result]:
        """The last frame is done again on this rank, whose plot and remarks are about that one."""
        share = self._share
        for start in range(0, self._count, share.round_length):
            share.round[:] = start, min(start + share.round_length, self._count)
            self._crew()
            for usable, *stacks in share.gathered:
                for index, measured in enumerate(usable):
                    yield measured, [stack[index] for stack in stacks]
        next(self.work.results(range(self._count)[-1:]))


def _summary(series: Series | None) -> object:
    return series and (series.count, series.names, series.like)


class _Share:
    """One rank's frames of each round."""

    def __init__(self, place: Place, work: Work) -> None:
        self._place, self.work = place, work
        step_bytes = sum(array.nbytes for array in work.growing)
        steps = np.clip(_MOST_BYTES_IN_A_ROUND // max(step_bytes, 1), 1, _MOST_STEPS_IN_A_ROUND)
        self.round_length = int(steps) * len(work.slots) * place.size
        self.round = np.zeros(2, np.int64)  # its first frame, and the next round's
        self.gathered: list[list[NDArray[Any]]] = []

    def do_round(self) -> None:
        place, frames = self._place, range(*self.round)
        shares = even_shares(len(frames), place.size)
        own = frames[shares[place.rank]] if place.rank < len(shares) else range(0)
        with place.agreeing():
            stacks = self._stacked(own)
        self.gathered = place.comm.gather(stacks) or []

    def _stacked(self, numbers: range) -> list[NDArray[Any]]:
        work, usable = self.work, np.empty(len(numbers), bool)
        stacks = [np.empty((len(numbers), *work.frame_shape(a)), a.dtype) for a in work.growing]
        for index, (measured, arrays) in enumerate(work.results(numbers)):
            usable[index] = measured
            for stack, array in zip(stacks, arrays, strict=True):
                stack[index] = array
        return [usable, *stacks]


def _part(
    place: Place,
    target: str,
    state: State,
    others: dict[str, NDArray[Any]],
    path: str,
    summary: object,
    say: Callable[[str], None] = lambda _: None,
) -> Part:
    module = registry.load(target)
    if "GPUindex" in state.values:
        gpu = place.gpu(gpu_number(int(state.values["GPUindex"])))
        state = state._replace(values=state.values | {"GPUindex": -1 if gpu is None else gpu})
    with ExitStack() as undo:
        sources = undo.enter_context(Sources(say, lambda *_: None, place.size))
        for name, data in others.items():
            sources.assume(name, data)
        series = sources.series_in(path)
        if not series or _summary(series) != summary:
            raise BadInput(f"{path} is missing here, or differs: every host needs the same frames")
        sources.assume_frames(series, module.batches)
        work = Work(module, state, sources, series)
        undo.callback(work.close)
        share = _Share(place, work)
        return Part(share.do_round, [share.round], owner=share, holding=undo.pop_all())
