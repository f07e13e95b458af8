"""Parameters as an operator meets them: shown, locked, nudged, and completed."""

from contextlib import suppress
from decimal import Decimal

import fpsframe
from fpsframe import FPS, as_text, wording
from fpsframe.parameters.param import INTEGER_RANGES, NUMBER_TYPES, PATH_TYPES, Param, Value

from . import look
from .look import Span
from .survey import UNREADABLE, Loop
from .widgets.prompt import Offers, containing, paths


def values_of(loop: Loop) -> dict[str, Value]:
    """With RUN's outputs. Empty if the block cannot be read."""
    return (loop.snapshot and loop.read(FPS.as_dict)) or {}


def word_for(param: Param, value: Value) -> str:
    is_named = not isinstance(value, str) and 0 <= value < len(param.choices)
    return param.choices[int(value)] if is_named else as_text(value)


def shown(param: Param, value: Value) -> list[Span]:
    if param.type == "ONOFF":
        return [Span("■ ON", f"bold {look.GREEN}") if value else Span("□ OFF", look.DIM)]
    if value == "":
        return [Span("(empty)", look.FAINT)]
    # A measured figure's last digits are noise; a setting keeps every one.
    is_measured = param.set_by == "run" and isinstance(value, float)
    words = f"{value:.6g}" if is_measured else word_for(param, value)
    style = look.VIOLET if param.choices else look.CYAN if isinstance(value, str) else look.INK
    return [Span(words, style), Span(f" {param.unit}".rstrip(), look.DIM)]


def why_locked(param: Param, loop: Loop) -> str:
    if param.set_by != "user":
        return f"it is an output, set by {param.set_by.upper()}"
    return "it is not live; stop RUN first" if loop.is_live and not param.live else ""


def is_number(param: Param) -> bool:
    return param.type in NUMBER_TYPES and not param.choices


def described(param: Param) -> str:
    limits = "" if param.choices else wording.allowed(param)
    return " ".join(filter(None, (param.type, limits, param.unit)))


def natural_step(param: Param, value: Value) -> Decimal:
    """1 for a whole number; else a tenth of the value's order of magnitude."""
    if param.type in INTEGER_RANGES:
        return Decimal(1)
    span = 0 if param.min is None or param.max is None else (param.max - param.min) / 10
    size = value or param.default or (min(span, 1) if param.type != "TIMESPEC" else 0.001) or 1
    return Decimal(1).scaleb(Decimal(str(size)).adjusted() - 1)


def nudged(param: Param, value: Value, change: Decimal) -> Value:
    """In decimal, so that 0.2 and 0.1 make 0.3. It stops at a limit."""
    moved = Decimal(str(value)) + change
    if param.min is not None:
        moved = max(moved, Decimal(str(param.min)))
    if param.max is not None:
        moved = min(moved, Decimal(str(param.max)))
    return int(moved) if param.type in INTEGER_RANGES else float(moved)


def _streams(typed: str) -> dict[str, str]:
    remarks = {}
    for name in containing(typed, dict.fromkeys(fpsframe.stream_names(), "")):
        with suppress(*UNREADABLE):
            info = fpsframe.stream_info(name)
            remarks[name] = f"{wording.shape(info.shape)} {info.dtype}"
    return remarks


def offers(param: Param) -> Offers | None:
    if param.choices:
        return lambda _: dict.fromkeys(param.choices, "")
    if param.type == "STREAMNAME":
        return _streams
    if param.type == "FPSNAME":
        return lambda typed: containing(typed, dict.fromkeys(fpsframe.fps_names(), ""))
    return paths if param.type in PATH_TYPES else None
