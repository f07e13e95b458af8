"""Colours, and the one way in which text gets to the screen."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from rich.text import Text
from textual.theme import Theme

from fpsframe.wording import figure, printable

INK, DIM, FAINT = "#d0d6e0", "#8590a3", "#566178"
BLUE, CYAN, GREEN, AMBER, RED = "#6cb2ff", "#5fd7d7", "#6fdc8c", "#ffc65c", "#ff6b6b"
VIOLET = "#c3a0ff"
GROUND, RAISED, CURSOR = "#11151c", "#1c222d", "#27405f"

THEME = Theme(
    name="fpsframe",
    primary=BLUE,
    secondary=DIM,
    accent=AMBER,
    success=GREEN,
    warning=AMBER,
    error=RED,
    foreground=INK,
    background=GROUND,
    surface=RAISED,
    panel=RAISED,
    variables={"block-cursor-background": CURSOR, "block-cursor-foreground": INK},
)

# The most urgent first. The signs are for terminals and eyes without colour.
STATES = {
    "crashed": ("✖", f"bold {RED}"),
    "failed": ("✖", f"bold {RED}"),
    "stalled": ("▲", f"bold {RED}"),
    "damaged": ("?", f"bold {RED}"),
    "paused": ("‖", AMBER),
    "starting": ("◐", CYAN),
    "running": ("●", GREEN),
    "stopped": ("○", DIM),
}
_BARS = "▁▂▃▄▅▆▇"


class Span(NamedTuple):
    """Words in one style. They are never read as markup."""

    words: str = ""
    style: str = INK


Line = Span | list[Span]
UNKNOWN = Span("-", FAINT)


def spans(line: Line) -> list[Span]:
    return [line] if isinstance(line, Span) else line


def text(lines: Iterable[Line]) -> Text:
    return Text("\n").join(
        Text.assemble(*((printable(words), style) for words, style in spans(line)))
        for line in lines
    )


def paragraphs(message: str, style: str) -> list[Line]:
    return [Span(line, style) for line in message.splitlines()]


def facts(pairs: Mapping[str, object]) -> list[Span]:
    """Labels and values on one line. A value that is None or empty is left out."""
    return [
        span
        for label, value in pairs.items()
        if value not in (None, "")
        for span in (Span(f"{label} ", DIM), Span(f"{value}   "))
    ]


def state(name: str) -> Span:
    sign, style = STATES[name]
    return Span(f"{sign} {name}", style)


def measured(value: float | None, style: str = INK) -> Span:
    return UNKNOWN if value is None else Span(figure(value), style if value else DIM)


def percentile(spread: Mapping[str, float] | None, which: str, style: str = INK) -> Span:
    return measured(spread[which] if spread else None, style)


def count(number: int, style: str = INK) -> Span:
    """At most six characters, so that a long night's count still fits its column."""
    for limit, divisor, suffix in ((10**6, 1, ""), (10**8, 10**3, "k"), (10**11, 10**6, "M")):
        if number < limit:
            return Span(f"{number // divisor}{suffix}", style if number else DIM)
    return Span(f"{number:.0e}", style)


def bar(share: float, width: int = 12) -> str:
    full = int(min(max(share, 0), 1) * width)
    return "▰" * full + "▱" * (width - full)


def sparkline(values: Sequence[float], width: int) -> str:
    """Each character is the peak of its share of the values, on a scale from zero."""
    share = max(len(values) // width, 1)
    values = values[-share * width :]
    peaks = [max(values[start : start + share]) for start in range(0, len(values), share)]
    top = max([0, *peaks]) or 1
    return "".join(_BARS[int(max(peak, 0) / top * (len(_BARS) - 1))] for peak in peaks)
