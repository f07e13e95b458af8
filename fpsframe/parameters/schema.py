"""What a block holds: its module's parameters, and where each lies in memory."""

import ctypes
import functools
import json
import struct
from collections.abc import Mapping
from typing import Any, NamedTuple

from ..formats import whole_words
from .param import INTEGER_RANGES, REAL_TYPES, Param, Value, is_well_formed
from .values import MAX_TEXT_BYTES

PROCINFO = "procinfo."
_CODES = (
    dict.fromkeys(INTEGER_RANGES, "q")
    | dict.fromkeys(REAL_TYPES, "d")
    | {"UINT64": "Q", "ONOFF": "?"}
)
_CTYPES = {"q": ctypes.c_int64, "Q": ctypes.c_uint64, "d": ctypes.c_double, "?": ctypes.c_bool}
_LONGEST_ESCAPE = 6  # JSON's, for one byte
_BYTES_PER_FINDING = 1024


class Message(NamedTuple):
    """From CONF. `key` is empty if it is about no one parameter."""

    key: str
    text: str

    def __str__(self) -> str:
        return f"{self.key}: {self.text}" if self.key else self.text


class Findings(NamedTuple):
    """What the last CONF found."""

    problems: tuple[Message, ...] = ()  # each blocks a start
    notes: tuple[Message, ...] = ()
    hidden: tuple[str, ...] = ()
    keys_read: tuple[str, ...] = ()  # no other key can change its verdict


class State(NamedTuple):
    """All that is committed together: every value but those that RUN sets."""

    values: dict[str, Value]
    findings: Findings


def slot_code(param: Param) -> str | None:
    """The `struct` code of a value that a step can read; None for free text."""
    return "q" if param.choices else _CODES.get(param.type)


def attribute(key: str) -> str:
    return key.replace(".", "_")


def to_slot(param: Param, value: Value) -> Value:
    return param.choices.index(value) if isinstance(value, str) else value


def from_slot(param: Param, value: Any) -> Any:
    return param.choices[value] if param.type == "STRING" else value


def record_type(params: Mapping[str, Param]) -> type[ctypes.Structure]:
    """The C structure with a field for each of these that is not free text."""
    codes = {attribute(key): slot_code(param) for key, param in params.items()}
    fields = [(name, _CTYPES[code]) for name, code in codes.items() if code]
    return type("Parameters", (ctypes.Structure,), {"_fields_": fields, "__slots__": ()})


class Schema:
    """Numbers, switches and choices lie in one C structure, for compiled code; text is JSON.

    The structure starts with the `procinfo` keys, so that the loop finds them in any module's, and
    ends with RUN's outputs and the actions, which are not committed with the others.
    """

    def __init__(self, module: str, has_conf: bool, params: Mapping[str, Param]) -> None:
        self.module, self.has_conf, self.params = module, has_conf, dict(params)
        in_order = sorted(
            (key for key, param in params.items() if slot_code(param)),
            key=lambda key: (not key.startswith(PROCINFO), not params[key].is_stored),
        )
        self.slots = {key: params[key] for key in in_order}
        self._committed = [key for key in in_order if params[key].is_stored]
        self._texts = [key for key in params if key not in self.slots]
        self._choices = [key for key in self._committed if params[key].type == "STRING"]
        codes = "".join(slot_code(param) or "" for param in self.slots.values())
        self.record = struct.Struct(codes)
        self.numbers = struct.Struct(codes[: len(self._committed)])
        self.capacity = whole_words(
            self.numbers.size
            + len(self._texts) * MAX_TEXT_BYTES * _LONGEST_ESCAPE
            + len(params) * _BYTES_PER_FINDING
        )

    def to_bytes(self) -> bytes:
        params = {key: param._asdict() for key, param in self.params.items()}
        whole = {"module": self.module, "has_conf": self.has_conf, "params": params}
        return json.dumps(whole).encode()

    @staticmethod
    @functools.lru_cache(32)  # many blocks are of one module
    def from_bytes(data: bytes) -> "Schema":
        whole = json.loads(data)
        params = {
            key: Param(**fields | {"choices": tuple(fields["choices"])})
            for key, fields in whole["params"].items()
        }
        if not all(map(is_well_formed, params.values())):
            raise ValueError("a declaration is malformed")
        return Schema(str(whole["module"]), bool(whole["has_conf"]), params)

    def with_defaults(self, given: Mapping[str, Value]) -> dict[str, Value]:
        stored = {key: param for key, param in self.params.items() if param.is_stored}
        return {key: given.get(key, param.default) for key, param in stored.items()}

    def encode(self, state: State) -> bytes:
        values = state.values
        indices = {key: to_slot(self.params[key], values[key]) for key in self._choices}
        numbers = self.numbers.pack(*map((values | indices).get, self._committed))
        rest = [[values[key] for key in self._texts], *state.findings]
        return numbers + json.dumps(rest, ensure_ascii=False).encode(errors="replace")

    def decode(self, data: bytes) -> State:
        texts, problems, notes, hidden, keys_read = json.loads(data[self.numbers.size :])
        values = dict(zip(self._committed, self.numbers.unpack_from(data), strict=True))
        values.update((key, from_slot(self.params[key], values[key])) for key in self._choices)
        values.update(zip(self._texts, map(str, texts), strict=True))
        problems, notes = (tuple(Message(*pair) for pair in pairs) for pairs in (problems, notes))
        return State(values, Findings(problems, notes, tuple(hidden), tuple(keys_read)))
