"""Turning what people type or pass into a parameter's value, and a value back into text."""

import math
import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from ..errors import BadInput, UnknownKey, did_you_mean
from ..folder import check_fps_name, check_name
from .param import INTEGER_RANGES, PATH_TYPES, REAL_TYPES, Param, Value

MAX_TEXT_BYTES = 4096
_FLOAT32_MAX = 3.4028235e38
_ON, _OFF = ("on", "true", "yes", "1"), ("off", "false", "no", "0")


def as_text(value: Value) -> str:
    """Switches as ON or OFF, and floats with every digit."""
    return ("ON" if value else "OFF") if isinstance(value, bool) else str(value)


def unknown_key(key: str, params: Mapping[str, Param]) -> UnknownKey:
    return UnknownKey(f"no parameter {key!r}{did_you_mean(key, params)}")


def coerce_all(
    params: Mapping[str, Param], given: Mapping[str, object], refusal: str
) -> dict[str, Value]:
    """The values that a user gave, or one error, headed `refusal`, that names every bad one."""
    values, reasons = {}, []
    for key, value in given.items():
        if key not in params:
            reasons.append(str(unknown_key(key, params)))
        elif params[key].set_by != "user":
            reasons.append(f"{key}: it is an output, set by {params[key].set_by.upper()}")
        else:
            try:
                values[key] = coerce(params[key], value)
            except BadInput as error:
                reasons.append(f"{key}: {error}")
    if reasons:
        raise (BadInput if given.keys() <= params.keys() else UnknownKey)(refusal, reasons)
    return values


def coerce(param: Param, given: Any) -> Value:
    if getattr(given, "shape", None) == ():
        given = given.item()  # a NumPy scalar
    if param.type == "ONOFF":
        return _switch(given)
    if param.type in INTEGER_RANGES:
        return int(_within(param, _integer(param, given), *INTEGER_RANGES[param.type]))
    if param.type in REAL_TYPES:
        largest = _FLOAT32_MAX if param.type == "FLOAT32" else math.inf
        return _within(param, _real(given, "a finite number"), -largest, largest)
    return _text(param, given)


def _quoted(given: object) -> str:
    shown = repr(given)
    return shown if len(shown) <= 60 else f"{shown[:57]}..."


def _switch(given: object) -> bool:
    word = str(given).strip().lower()
    if word not in _ON + _OFF:
        raise BadInput(f"{_quoted(given)} is neither ON nor OFF")
    return word in _ON


def _real(given: object, wanted: str) -> float:
    if isinstance(given, int | float | str) and not isinstance(given, bool):
        with suppress(ValueError, OverflowError):
            if math.isfinite(value := float(given)):
                return value
    raise BadInput(f"{_quoted(given)} is not {wanted}")


def _integer(param: Param, given: object) -> int:
    if isinstance(given, int | str) and not isinstance(given, bool):
        with suppress(ValueError):
            return int(given)
    if param.choices and isinstance(given, str):
        return param.choices.index(_choice(param, given))
    if not (value := _real(given, "a whole number")).is_integer():
        raise BadInput(f"{_quoted(given)} is not a whole number")
    return int(value)


def _within(param: Param, value: float, lowest: float, highest: float) -> float:
    lowest = lowest if param.min is None else max(lowest, param.min)
    highest = highest if param.max is None else min(highest, param.max)
    if value < lowest:
        raise BadInput(f"{_quoted(value)} is below the minimum, {lowest} {param.unit}".rstrip())
    if value > highest:
        raise BadInput(f"{_quoted(value)} is above the maximum, {highest} {param.unit}".rstrip())
    return value


def _choice(param: Param, given: str) -> str:
    for word in sorted(param.choices, key=lambda word: word != given):
        if word.lower() == given.strip().lower():
            return word
    raise BadInput(f"{_quoted(given)} is none of {', '.join(param.choices)}")


def _text(param: Param, given: object) -> str:
    text = os.fspath(given) if isinstance(given, os.PathLike) else given
    if not isinstance(text, str):
        raise BadInput(f"{_quoted(given)} is not text")
    if param.choices:
        return _choice(param, text)
    if text and param.type in PATH_TYPES:
        text = os.path.abspath(os.path.expanduser(text))
    try:
        size = len(text.encode())
    except UnicodeEncodeError:
        raise BadInput(f"{_quoted(given)} is not valid UTF-8") from None
    if size > MAX_TEXT_BYTES or "\0" in text:
        raise BadInput(f"text may have {MAX_TEXT_BYTES} bytes and no NUL; this has {size:,} bytes")
    if text and param.type == "STREAMNAME":
        check_name(text, "a stream")
    if text and param.type == "FPSNAME":
        check_fps_name(text)
    return text
