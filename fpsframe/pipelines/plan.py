"""A pipeline file, read and checked in itself: nothing in the shared folder is looked at."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..errors import BadFile, BadInput, FpsError, did_you_mean, explain
from ..folder import check_fps_name, check_name
from ..parameters import saved
from ..parameters.param import PATH_TYPES, Param, Value, is_input_stream, is_output_stream
from ..parameters.values import coerce_all
from ..plugins import registry
from ..plugins.chains import AFTER
from ..plugins.module import Module
from ..streams.catalog import StreamInfo
from ..streams.files import Image, read_image
from ..streams.layout import DATATYPES
from ..streams.mapping import new_header

FORMAT_VERSION = 1


class PlannedStream(NamedTuple):
    info: StreamInfo
    image: Image | None  # None for one that starts empty

    def fits(self, found: StreamInfo) -> bool:
        return (found.shape, found.dtype) == (self.info.shape, self.info.dtype)


class PlannedFps(NamedTuple):
    name: str
    source: str  # as the block names its module
    module: Module
    values: dict[str, Value]
    starts: bool

    def streams(self, is_wanted: Callable[[Param], bool]) -> dict[str, str]:
        """The names of streams, by key."""
        params = self.module.params
        return {k: str(name) for k, name in self.values.items() if is_wanted(params[k]) and name}

    @property
    def inputs(self) -> dict[str, str]:
        return self.streams(is_input_stream)

    @property
    def outputs(self) -> dict[str, str]:
        return self.streams(is_output_stream)


class Plan(NamedTuple):
    path: Path
    streams: dict[str, PlannedStream]
    fps: dict[str, PlannedFps]


class Reasons(list[str]):
    @contextmanager
    def about(self, subject: str) -> Iterator[None]:
        """Note what goes wrong, and go on."""
        try:
            yield
        except FpsError as error:
            several = error.reasons if len(error.reasons) > 1 or not error.summary else [str(error)]
            self.extend(f"{subject}: {reason}" for reason in several)
        except OSError as error:
            self.append(f"{subject}: {explain(error)}")


def _table(value: object, known: tuple[str, ...] | None = None) -> dict[str, Any]:
    """With `known`, its keys are those, in any case."""
    if not isinstance(value, dict):
        raise BadInput(f"it must be a table, not {value!r}")
    if known is None:
        return value
    if unknown := [key for key in value if key.lower() not in known]:
        raise BadInput("", (f"no setting {key!r}{did_you_mean(key, known)}" for key in unknown))
    if len(lowered := {key.lower(): item for key, item in value.items()}) < len(value):
        raise BadInput("it gives a setting twice, in upper and in lower case")
    return lowered


def _beside(home: Path, file: object) -> str:
    if not isinstance(file, str):
        raise BadInput(f"{file!r} is not a file's name")
    return os.path.normpath(home / os.path.expanduser(file))


def _stream(name: str, given: object, home: Path) -> PlannedStream:
    table = _table(given, ("file", "hdu", "shape", "dtype"))
    if ("file" in table) == ("shape" in table) or {"file", "dtype"} <= table.keys():
        raise BadInput("give either a file, or a shape and perhaps a dtype")
    image = read_image(_beside(home, table["file"]), table.get("hdu")) if "file" in table else None
    shape = image.data.shape if image else table["shape"]
    shape = tuple(shape) if isinstance(shape, list | tuple) else (shape,)
    dtype = image.data.dtype.name if image else str(table.get("dtype", "float32")).lower()
    if dtype not in (dtypes := [known for known, _ in DATATYPES.values()]):
        raise BadInput(f"no dtype {dtype!r}{did_you_mean(dtype, dtypes)}")
    if not all(type(length) is int for length in shape):
        raise BadInput(f"shape {list(shape)} is not a list of whole numbers")
    new_header(shape, dtype)
    return PlannedStream(StreamInfo(check_name(name, "a stream"), shape, dtype), image)


def _fps(name: str, given: object, home: Path) -> PlannedFps:
    values = saved.flat_values(_table(given))
    own = {
        key.lower(): values.pop(key)
        for key in list(values)
        if key.lower() in ("module", "runstart")
    }
    module_name, starts = own.get("module"), own.get("runstart", True)
    if not isinstance(module_name, str) or not isinstance(starts, bool):
        raise BadInput('it needs module = "NAME", and runstart must be true or false')
    source = registry.locate(
        _beside(home, module_name) if registry.is_file(module_name) else module_name
    )
    module = registry.load(source.target)
    values = saved.Saved("", values).values_for(module.params)
    for key, param in module.params.items():
        if param.type in PATH_TYPES and values.get(key):
            values[key] = _beside(home, values[key])
    return PlannedFps(
        check_fps_name(name), source.name, module, coerce_all(module.params, values, ""), starts
    )


def _link(chain: object, planned: Mapping[str, PlannedFps], declared: Mapping[str, Any]) -> None:
    if not isinstance(chain, list) or not all(isinstance(name, str) for name in chain):
        raise BadInput('each is a list of names, as in chains = [["slopes", "command"]]')
    if unknown := [name for name in chain if name not in declared]:
        raise BadInput("", (f"no FPS {name!r}{did_you_mean(name, declared)}" for name in unknown))
    for leader, follower in pairwise(chain):
        if follower in planned and planned[follower].values.setdefault(AFTER, leader) != leader:
            raise BadInput(f"{follower} cannot run after two others")


def read_plan(file: str | os.PathLike[str], reasons: Reasons) -> Plan:
    """As much as can be read. Relative paths start at the file's folder."""
    path, contents = Path(file).expanduser().resolve(), saved.read_toml(file)
    plan = Plan(path, {}, {})
    with reasons.about("the file"):
        top = _table(contents, ("format", "chains", "streams", "fps"))
        if top.get("format", FORMAT_VERSION) != FORMAT_VERSION:
            raise BadFile(f"it has format {top['format']!r}; this fpsframe reads {FORMAT_VERSION}")
        if not top.get("streams") and not top.get("fps"):
            raise BadFile("it declares no [streams.NAME] and no [fps.NAME]")
        for name, given in _table(top.get("streams", {})).items():
            with reasons.about(f"stream {name}"):
                plan.streams[name] = _stream(name, given, path.parent)
        for name, given in _table(top.get("fps", {})).items():
            with reasons.about(f"FPS {name}"):
                plan.fps[name] = _fps(name, given, path.parent)
        chains = top.get("chains", [])
        for chain in chains if isinstance(chains, list) else [chains]:
            with reasons.about("chains"):
                _link(chain, plan.fps, top.get("fps", {}))
    return plan


def same_pixels(first: NDArray[Any], second: NDArray[Any]) -> bool:
    return first.dtype == second.dtype and np.array_equal(first, second, equal_nan=True)
