"""Declaring parameters. Each function gives a `Param` of one of milk's types."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, TypedDict, Unpack, get_args

Value = bool | int | float | str
IntegerType = Literal["INT32", "UINT32", "INT64", "UINT64", "PID"]
PathType = Literal["FILENAME", "FITSFILENAME", "EXECFILENAME", "DIRNAME"]

INTEGER_RANGES = {
    "INT32": (-(2**31), 2**31 - 1),
    "UINT32": (0, 2**32 - 1),
    "INT64": (-(2**63), 2**63 - 1),
    "UINT64": (0, 2**64 - 1),
    "PID": (0, 2**31 - 1),
}
REAL_TYPES = ("FLOAT32", "FLOAT64", "TIMESPEC")
NUMBER_TYPES = (*INTEGER_RANGES, *REAL_TYPES)
PATH_TYPES: tuple[str, ...] = get_args(PathType)
_TEXT_TYPES = ("STRING", "STREAMNAME", "FPSNAME", *PATH_TYPES)
TYPES = (*NUMBER_TYPES, "ONOFF", *_TEXT_TYPES)


class Param(NamedTuple):
    type: str
    default: Value
    description: str
    unit: str = ""
    min: float | None = None
    max: float | None = None
    choices: tuple[str, ...] = ()  # for an integer, names for 0, 1, 2...
    live: bool = False  # may change while RUN runs
    set_by: Literal["user", "conf", "run"] = "user"  # the last two are outputs
    visible: bool = True  # CONF may hide or show it
    required: bool = False  # may not be empty at the start
    must_exist: bool = False  # what it names must be there at the start
    action: bool = False  # a switch that RUN turns off again, having done something

    @property
    def is_stored(self) -> bool:
        """Whether it is committed with the others, rather than kept in RUN's record."""
        return self.set_by != "run" and not self.action


def is_well_formed(param: Param) -> bool:
    """Whether each field has its type. A block may hold anything."""
    texts = (param.description, param.unit, *param.choices)
    flags = (param.live, param.visible, param.required, param.must_exist, param.action)
    return (
        param.type in TYPES
        and isinstance(param.default, int | float | str)
        and all(isinstance(text, str) for text in texts)
        and all(isinstance(limit, int | float | None) for limit in (param.min, param.max))
        and (not param.choices or param.type in ("STRING", *INTEGER_RANGES))
        and all(isinstance(flag, int) for flag in flags)
        and param.set_by in ("user", "conf", "run")
        and (param.is_stored or param.type not in _TEXT_TYPES or bool(param.choices))
    )


class Options(TypedDict, total=False):
    live: bool
    set_by: Literal["user", "conf", "run"]
    visible: bool


class NumberOptions(Options, total=False):
    unit: str
    min: float | None
    max: float | None


def number(
    default: float,
    description: str,
    *,
    type: Literal["FLOAT32", "FLOAT64"] = "FLOAT64",
    **options: Unpack[NumberOptions],
) -> Param:
    """A finite real number. FLOAT32 limits its range; the value keeps all its digits."""
    return Param(type, default, description, **options)


def integer(
    default: int,
    description: str,
    *,
    type: IntegerType = "INT64",
    names: Sequence[str] = (),
    **options: Unpack[NumberOptions],
) -> Param:
    """A whole number. With `names`, one of 0, 1, 2..., which may also be set by its name."""
    if names:
        options["min"], options["max"] = 0, len(names) - 1
    return Param(type, default, description, choices=tuple(names), **options)


def seconds(default: float, description: str, **options: Unpack[Options]) -> Param:
    return Param("TIMESPEC", default, description, unit="s", min=0, max=1e9, **options)


def switch(default: bool, description: str, **options: Unpack[Options]) -> Param:
    return Param("ONOFF", default, description, **options)


def action(description: str) -> Param:
    """Setting it ON makes a running loop do something once: see `Run.on`."""
    return Param("ONOFF", False, description, live=True, action=True)


def choice(choices: Sequence[str], description: str, **options: Unpack[Options]) -> Param:
    """One of some words, the first by default. A step sees its index."""
    return Param("STRING", choices[0], description, choices=tuple(choices), **options)


def text(default: str, description: str, **options: Unpack[Options]) -> Param:
    return Param("STRING", default, description, **options)


def path(
    description: str,
    *,
    type: PathType = "FILENAME",
    required: bool = True,
    must_exist: bool = True,
    **options: Unpack[Options],
) -> Param:
    """A file or folder. It is stored as an absolute path, from where it was set."""
    return Param(type, "", description, required=required, must_exist=must_exist, **options)


def input_stream(description: str, *, required: bool = True, **options: Unpack[Options]) -> Param:
    return Param("STREAMNAME", "", description, required=required, must_exist=True, **options)


def output_stream(description: str, *, required: bool = True, **options: Unpack[Options]) -> Param:
    return Param("STREAMNAME", "", description, required=required, **options)


def fps_name(description: str, *, required: bool = True, **options: Unpack[Options]) -> Param:
    return Param("FPSNAME", "", description, required=required, must_exist=True, **options)


def gpu_index() -> Param:
    """For the key `GPUindex`, which is checked against the machine before a start."""
    return integer(-1, "GPU to compute on; -1 or 99 for the CPU", type="INT32", min=-1, max=99)


def is_input_stream(param: Param) -> bool:
    return param.type == "STREAMNAME" and param.must_exist


def is_output_stream(param: Param) -> bool:
    return param.type == "STREAMNAME" and not param.must_exist
