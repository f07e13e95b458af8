"""A module's steps done in this process, from and to files or streams: the usual `call`."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from itertools import islice
from typing import Any

import numpy as np

from ..errors import BadInput, FpsError, describe
from ..formats import WORD
from ..native.bound import Bound
from ..parameters.block import fill_record
from ..parameters.param import Value, is_input_stream, is_output_stream
from ..parameters.schema import Schema, State
from ..parameters.values import coerce_all
from ..streams import files
from ..streams.series import Series
from . import conf, plots, registry
from .destinations import PRINTED, Destinations, Written, named_outputs
from .module import Module
from .needs import Output
from .run import Run, set_up
from .sources import Sources

Progress = Callable[[int, int], None]


def call(
    source: registry.Source,
    found: Module,
    values: Mapping[str, object],
    plot: str | os.PathLike[str] | None,
    say: Callable[[str], None],
    progress: Progress,
) -> list[Written]:
    schema, refusal = found.schema(source.name), f"cannot call {source.name}"
    given = _values(schema, values, refusal)
    with Sources(say, progress) as sources:
        state, series = _checked(found, given, sources)
        if state.findings.problems:
            raise BadInput(refusal, map(str, state.findings.problems))
        sources.record = fill_record(schema, state, bytearray(schema.record.size + WORD), 0)
        try:
            with Destinations() as destinations:
                picture = plot and destinations.draft(plots.checked_name(plot))
                run, step = set_up(found, state.values, sources)
                with closing(step):
                    work = _Work(run, step.bind(sources.record), series, found.batches)
                    work.do(
                        named_outputs(run, os.path.abspath(plot) if plot else None),
                        destinations,
                        progress,
                    )
                    if picture:
                        plots.draw(run, picture)
        except (FpsError, OSError):
            raise
        except Exception as error:
            raise FpsError(refusal, [describe(error, source.target)]) from error
    return destinations.written


def _values(schema: Schema, given: Mapping[str, object], refusal: str) -> dict[str, Value]:
    places: dict[str, Value] = {}
    for key, param in schema.params.items():
        value = given.get(key)
        if param.type == "STREAMNAME" and isinstance(value, str | os.PathLike) and value:
            is_folder = "/" in os.fspath(value) or (param.must_exist and os.path.isdir(value))
            if is_folder or files.is_image_file(value):
                places[key] = os.path.abspath(os.path.expanduser(value))
        if is_output_stream(param) and (value == PRINTED or (param.required and not value)):
            places[key] = PRINTED
    others = {key: value for key, value in given.items() if key not in places}
    return schema.with_defaults(coerce_all(schema.params, others, refusal) | places)


def _checked(
    module: Module, values: dict[str, Value], sources: Sources
) -> tuple[State, Series | None]:
    """A cube is a series of frames unless the module takes it whole."""

    def check() -> State:
        return conf.check(module.params, values, module.conf_function, sources.info)

    inputs = [str(values[key]) for key, param in module.params.items() if is_input_stream(param)]
    series = sources.series_in(inputs[0]) if inputs and not module.cubes else None
    if series is None:
        return check(), None
    if not series.names and not module.batches:
        sources.assume_whole(series)
        if not (whole := check()).findings.problems:
            return whole, None
    sources.assume_frames(series, module.batches and len(series.shape) == 2)
    return check(), series


class _Work:
    def __init__(self, run: Run, calls: list[Bound], series: Series | None, batches: bool) -> None:
        self._run, self._calls, self._series = run, calls, series
        self._batches = bool(batches and series and len(series.shape) == 2)

    def _step(self) -> bool:
        usable = self._calls[0]()
        for later in self._calls[1:] if usable else ():
            later()
        return usable

    def _frames(self, series: Series) -> Iterator[tuple[str, Any, bool]]:
        """Steps through the series. Gives each frame's label, place in the outputs, and success."""
        if not self._run.inputs:
            raise BadInput("this module takes one image, not a series")
        target, frames = self._run.inputs[0].array, iter(series)
        slots = target if self._batches else target[None]
        while batch := list(islice(frames, len(slots))):
            for index, slot in enumerate(slots):
                slot[...] = batch[min(index, len(batch) - 1)][1]
            usable = self._step()
            for index, (label, _) in enumerate(batch):
                yield label, index if self._batches else ..., usable

    def do(
        self, outputs: dict[str, Output], destinations: Destinations, progress: Progress
    ) -> None:
        series, growing, last = self._series, [], []
        for name, output in outputs.items():
            array = output.array
            if series and output.published == "each step":
                shape = array.shape[1:] if self._batches else array.shape
                growing.append((destinations.open(name, output, shape, series.count), array))
            else:
                last.append((destinations.open(name, output, array.shape, None), array))
        usable = series is not None or self._step()
        for done, (label, place, measured) in enumerate(self._frames(series) if series else (), 1):
            for add, array in growing:
                if not measured and array.dtype.kind not in "fc":
                    raise BadInput(f"frame {label} gave no result, and {array.dtype} has no NaN")
                add(label, array[place] if measured else np.full_like(array[place], np.nan))
            progress(done, series.count if series else 1)
        for watcher in self._run.watchers.values():
            watcher()
        if not usable:
            raise BadInput("the module gave no result for this input, so nothing was written")
        for add, array in last:
            add("", array)
