"""A module's steps done in this process, from and to files or streams: the usual `call`."""

import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, closing

import numpy as np

from ..errors import BadInput, FpsError, Refused, describe
from ..parameters.param import Value, is_input_stream, is_output_stream
from ..parameters.schema import Schema, State
from ..parameters.values import coerce_all
from ..plugins import conf, registry
from ..plugins.module import Module
from ..plugins.needs import Output
from ..ranks.job import led_ranks
from ..streams import files
from ..streams.series import Series
from . import plots
from .destinations import PRINTED, Destinations, Written, named_outputs
from .sources import Sources
from .work import Result, Work

_OTHER_FILES = (
    *(".xlsx", ".xls", ".ods", ".tsv", ".json", ".mat", ".h5", ".hdf5", ".npz", ".dat"),
    *(".jpg", ".jpeg", ".pdf", ".svg"),
)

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
    ranks = led_ranks()
    with Sources(say, progress, ranks.size if ranks else 1) as sources:
        state, series = _checked(found, given, sources)
        if state.findings.problems:
            raise BadInput(refusal, map(str, state.findings.problems))
        try:
            # The work is closed last, since that waits for other ranks, which may have died.
            with ExitStack() as last, Destinations(holds_print=bool(ranks)) as destinations:
                picture = plot and destinations.draft(plots.checked_name(plot))
                work, frames = _begin(source, found, state, sources, series, last)
                outputs = named_outputs(work.run, os.path.abspath(plot) if plot else None)
                _write(work, frames, outputs, destinations, progress)
                if picture:
                    plots.draw(work.run, picture)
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
            elif is_output_stream(param) and os.fspath(value).lower().endswith(_OTHER_FILES):
                files.writer_for(value)  # raises, rather than make a stream of that name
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
    sources.assume_frames(series, module.batches)
    return check(), series


def _begin(
    source: registry.Source,
    module: Module,
    state: State,
    sources: Sources,
    series: Series | None,
    cleanup: ExitStack,
) -> tuple[Work, Iterable[Result]]:
    """This process's work, and the result of each frame of the series, wherever it is done."""
    ranks = led_ranks()
    is_apart = series and module.apart and module.apart(state.values, (series.count, *series.shape))
    if ranks and series and is_apart:
        from .apart import FramesApart

        apart = cleanup.enter_context(closing(FramesApart(ranks, source, state, sources, series)))
        return apart.work, apart.results()
    if ranks and not module.splits:
        raise Refused(f"{source.name} cannot split this input over ranks: call it without mpirun")
    work = cleanup.enter_context(closing(Work(module, state, sources, series, ranks)))
    return work, work.results(range(series.count)) if series else ()


def _write(
    work: Work,
    frames: Iterable[Result],
    outputs: dict[str, Output],
    destinations: Destinations,
    progress: Progress,
) -> None:
    series, growing, last = work.series, [], []
    places = {id(array): place for place, array in enumerate(work.growing)}
    for name, output in outputs.items():
        array = output.array
        if series and id(array) in places:
            add = destinations.open(name, output, work.frame_shape(array), series.count)
            growing.append((add, places[id(array)]))
        else:
            last.append((destinations.open(name, output, array.shape, None), array))
    usable = series is not None or work.step()
    for index, (measured, arrays) in enumerate(frames):
        assert series
        label = series.label(index)
        for add, place in growing:
            array = arrays[place]
            if not measured and array.dtype.kind not in "fc":
                raise BadInput(f"frame {label} gave no result, and {array.dtype} has no NaN")
            add(label, array if measured else np.full_like(array, np.nan))
        progress(index + 1, series.count)
    for watcher in work.run.watchers:
        watcher()
    if not usable:
        raise BadInput("the module gave no result for this input, so nothing was written")
    for add, array in last:
        add("", array)
