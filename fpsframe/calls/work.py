"""A module that is set up in this process, and stepped through the frames of a call."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from ..errors import BadInput
from ..formats import WORD
from ..parameters.block import fill_record
from ..parameters.schema import State
from ..plugins.module import Module
from ..plugins.run import set_up
from ..streams.series import Series
from .sources import Sources

if TYPE_CHECKING:
    from ..ranks.hiring import Ranks

Result = tuple[bool, Sequence[NDArray[Any]]]  # a frame's success, and its part of each of `growing`


class Work:
    def __init__(
        self,
        module: Module,
        state: State,
        sources: Sources,
        series: Series | None,
        ranks: "Ranks | None" = None,
    ) -> None:
        schema = module.schema("")
        sources.record = fill_record(schema, state, bytearray(schema.record.size + WORD), 0)
        self.series, self._batches = series, module.batches and series and len(series.shape) == 2
        self.run, step = set_up(module, state.values, sources, ranks)
        self._calls, self.close = step.bind(sources.record), step.close
        self.growing = [out.array for out in self.run.outputs if out.published == "each step"]

    def frame_shape(self, output: NDArray[Any]) -> tuple[int, ...]:
        return output.shape[1:] if self._batches else output.shape

    def step(self) -> bool:
        usable = self._calls[0]()
        for later in self._calls[1:] if usable else ():
            later()
        return usable

    @property
    def slots(self) -> NDArray[Any]:
        """Where the frames of one step go; or their numbers, if it reads them by itself."""
        if self.run.frame_numbers is not None:
            return self.run.frame_numbers
        if not self.run.inputs:
            raise BadInput("this module takes one image, not a series")
        target = self.run.inputs[0].array
        return target if self._batches else target[None]

    def results(self, numbers: range) -> Iterator[Result]:
        """Of these frames of the series. The next step overwrites the arrays."""
        assert self.series
        slots, reads = self.slots, self.run.frame_numbers is None
        for start in range(0, len(numbers), len(slots)):
            batch = numbers[start : start + len(slots)]
            for index, number in enumerate(batch):
                slots[index] = self.series.frame(number) if reads else number
            slots[len(batch) :] = slots[len(batch) - 1]
            usable = self.step()
            for index in range(len(batch)):
                yield usable, [array[index if self._batches else ...] for array in self.growing]
