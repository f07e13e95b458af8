"""One use of a module with no lasting FPS, where any stream may be a file."""

import ctypes
import os
import tempfile
from collections.abc import Callable, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from ..errors import BadInput, FpsError, Refused
from ..formats import WORD
from ..parameters.block import fill_record
from ..parameters.param import Value
from ..parameters.schema import Schema
from ..parameters.values import coerce_all
from ..processinfo.record import Status
from ..streams import files, transfer
from ..streams.catalog import StreamInfo, stream_info, stream_path
from ..streams.mapping import create_mapping, new_header
from ..streams.ownership import why_taken
from ..streams.stream import Stream
from . import conf, registry
from .module import Module
from .run import Output, Run, set_up


class _Sources:
    """The `Host` of a single step."""

    def __init__(self, say: Callable[[str], None]) -> None:
        self._say = say
        self._images: dict[str, NDArray[Any]] = {}
        self.record: ctypes.Structure
        self.status = Status()

    def info(self, name: str) -> StreamInfo:
        if not files.is_image_file(name):
            return stream_info(name)
        data, cnt0 = self.read(name)
        return StreamInfo(name, data.shape, data.dtype.name, cnt0)

    def read(self, name: str) -> tuple[NDArray[Any], int]:
        if not files.is_image_file(name):
            with Stream(name) as stream:
                return stream.read(), stream.seen
        if name not in self._images:
            self._images[name] = files.read_image(name).data
        return self._images[name], 1

    def say(self, text: str) -> None:
        self._say(text)


def call(
    module: str | os.PathLike[str],
    values: Mapping[str, object],
    say: Callable[[str], None] = lambda _: None,
) -> dict[str, NDArray[Any]]:
    """Do one step, and give each output by the name of the stream or file that it went to.

    A stream parameter whose value has an image file's ending is a file.
    """
    source = registry.locate(module)
    found = registry.load(source.target)
    schema, refusal = found.schema(source.name), f"cannot call {source.name}"
    host = _Sources(say)
    given = _values(schema, values, refusal)
    state = conf.check(schema.params, given, found.conf_function, host.info)
    if state.findings.problems:
        raise BadInput(refusal, map(str, state.findings.problems))
    host.record = fill_record(schema, state, bytearray(schema.record.size + WORD), 0)
    try:
        results = _step_once(found, state.values, host)
    except FpsError:
        raise
    except Exception as error:
        raise FpsError(refusal, [registry.describe(error, source.target)]) from error
    for name, data in results.items():
        if files.is_image_file(name):
            files.write_image(name, data)
        else:
            transfer.put(name, data, {})
    return results


def _values(schema: Schema, given: Mapping[str, object], refusal: str) -> dict[str, Value]:
    paths: dict[str, Value] = {
        key: os.path.realpath(os.path.expanduser(value))
        for key, value in given.items()
        if key in schema.params
        and schema.params[key].type == "STREAMNAME"
        and isinstance(value, str | os.PathLike)
        and files.is_image_file(value)
    }
    others = {key: value for key, value in given.items() if key not in paths}
    return schema.defaults() | coerce_all(schema.params, others, refusal) | paths


def _destination(run: Run, output: Output) -> str:
    """Where an output goes, once it is known that it may."""
    name: str = run[output.key]
    if files.is_image_file(name):
        name = files.with_suffix(name, output.suffix)
        files.check_writable(name)
    else:
        name += output.suffix
        if reason := why_taken(stream_path(name)):
            raise Refused(reason)
    sources = [item.source for item in run.inputs] + list(run.built_from.values())
    if any(source.name == name for source in sources):
        raise Refused(f"writing {name} would overwrite an input")
    return name


def _step_once(module: Module, values: Mapping[str, Value], host: _Sources) -> dict[str, Any]:
    run, step = set_up(module, values, host)
    with closing(step), tempfile.TemporaryDirectory() as scratch:
        results, outlets = {}, []
        for index, output in enumerate(run.outputs):
            array = output.array
            if array is None:
                header = new_header(output.shape, output.dtype)
                with create_mapping(Path(scratch, str(index)), header, replace=False) as outlet:
                    output.point_at(outlet.port)
                outlets.append(outlet)
                array = outlet.pixels
            if run[output.key]:
                results[_destination(run, output)] = array
        before, *after = step.bind(host.record)
        usable = before()
        for later in after if usable else ():
            later()
        for watcher in run.watchers:
            watcher()
    if not usable:
        raise BadInput("the module gave no result for this input, so nothing was written")
    return results
