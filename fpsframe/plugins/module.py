"""`Module`: parameters declared once, with a CONF and a RUN function."""

import re
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from ..errors import BadInput
from ..parameters.param import Param, is_input_stream, is_well_formed
from ..parameters.schema import Schema, attribute, slot_code
from ..parameters.values import coerce, coerce_all
from ..processinfo.settings import DELAY, IMMEDIATE, SETTINGS

if TYPE_CHECKING:
    from .conf import Conf
    from .run import Run
    from .step import Step

MAX_PARAMETERS = 1000
_OURS = ("procinfo", "fpsframe", "module", "runstart")  # the last three are taken in files
_KEY = re.compile(r"[A-Za-z]\w*(\.\w+)*", re.ASCII)

ConfFunction = Callable[["Conf"], None]
RunFunction = Callable[["Run"], "Step"]
Apart = Callable[[Mapping[str, Any], tuple[int, ...]], bool]


class Module:
    """Keys may be nested with dots.

    once: RUN does its work and ends. By default that is one step, at once.
    in_time: it makes sense only as a loop on live streams, so `fps call` runs it as one.
    cubes: the first input is a whole cube, never a series; `fps call` stacks a folder into one.
    defaults: its own for `procinfo.*` keys.
    batches: the first input may be a stack of frames, and each output then has a row for each.
    splits: under `mpirun`, RUN shares each step's work out over `run.ranks`.
    apart: says, from the values and a series' shape, whether its frames may be done apart from each
        other. Under `mpirun`, `fps call` then gives each rank some frames, and RUN no ranks.
    milk_keys: maps the keys of milk's saved files to ours.
    """

    def __init__(
        self,
        description: str,
        params: Mapping[str, Param],
        *,
        once: bool = False,
        in_time: bool = False,
        batches: bool = False,
        cubes: bool = False,
        splits: bool = False,
        apart: Apart | None = None,
        defaults: Mapping[str, object] | None = None,
        milk_keys: Mapping[str, str] | None = None,
    ) -> None:
        if reasons := _objections(params):
            raise BadInput("the module's parameters cannot be declared", reasons)
        self.description, self.milk_keys = description, dict(milk_keys or {})
        self.params = {
            key: param._replace(default=coerce(param, param.default))
            for key, param in params.items()
        } | SETTINGS
        self.once, self.in_time, self.batches, self.cubes = once, in_time, batches, cubes
        self.splits, self.apart = splits, apart
        usual: dict[str, object] = {}
        if once and not in_time:
            usual = {"procinfo.triggermode": IMMEDIATE, "procinfo.loopcntMax": 1}
        elif not any(is_input_stream(param) and param.required for param in params.values()):
            usual = {"procinfo.triggermode": DELAY}
        own = coerce_all(SETTINGS, usual | dict(defaults or {}), "the module's defaults are wrong")
        self.params |= {key: SETTINGS[key]._replace(default=value) for key, value in own.items()}
        self.conf_function: ConfFunction | None = None
        self.run_function: RunFunction | None = None

    def conf(self, function: ConfFunction) -> ConfFunction:
        """Decorates CONF, which checks parameters together. It runs in whoever changes them."""
        self.conf_function = function
        return function

    def run(self, function: RunFunction) -> RunFunction:
        """Decorates RUN, which asks for its inputs and outputs and returns the `Step` to do."""
        self.run_function = function
        return function

    def schema(self, name: str) -> Schema:
        return Schema(name, self.conf_function is not None, self.params)


def _objections(params: Mapping[str, Param]) -> list[str]:
    if len(params) > MAX_PARAMETERS:
        return [f"there are {len(params)}, and the limit is {MAX_PARAMETERS}"]
    reasons = []
    owners = {attribute(key).lower(): key for key in SETTINGS}
    for key, param in params.items():
        if not _KEY.fullmatch(key) or len(key) > 200 or key.split(".")[0] in _OURS:
            reasons.append(f"{key!r}: a key is words joined by dots, outside of {', '.join(_OURS)}")
        elif any(other.startswith(f"{key}.") for other in params):
            reasons.append(f"{key}: it cannot be both a parameter and a group")
        elif owners.setdefault(attribute(key).lower(), key) != key:
            reasons.append(f"{key}: it is too like {owners[attribute(key).lower()]}")
        elif not isinstance(param, Param):
            reasons.append(f"{key}: declare it with a function of fpsframe.param")
        elif param.set_by == "run" and not slot_code(param):
            reasons.append(f"{key}: RUN can set numbers, switches and choices, but not text")
        elif not is_well_formed(param):
            reasons.append(f"{key}: a part of its declaration has the wrong type")
        else:
            try:
                coerce(param, param.default)
            except BadInput as error:
                reasons.append(f"{key}: its default {error}")
    return reasons
