"""Figures and situations in words, the same on the command line and in the control panel."""

from collections.abc import Mapping, Sequence
from typing import Any

from .parameters.param import Param

IDLE_SECONDS = 1.0  # a shorter silence is not worth a remark


def printable(text: str, keep: str = "") -> str:
    """Text from shared memory may hold anything, and must not steer the terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in keep else ascii(c)[1:-1] for c in text)


def figure(value: float) -> str:
    return f"{value:.3g}" if value < 99.95 else f"{value:.0f}"


def spread(figures: Mapping[str, float] | None) -> str | None:
    return "/".join(map(figure, figures.values())) if figures else None


def shape(lengths: Sequence[int]) -> str:
    return "x".join(map(str, lengths))


def situation(process: Mapping[str, Any]) -> str:
    """What there is to say about a process beside its state, from `ProcessInfo.as_dict()`."""
    idle = process["idle_s"] or 0
    # Only a timeout tells a silent input from a long least period.
    done = process["progress"]
    parts = {
        f"{int(100 * (done or 0))}% done": done is not None and done < 1,
        f"no {'input' if process['timeouts'] else 'step'} for {figure(idle)} s": idle
        > IDLE_SECONDS,
        "skipping the computation": process["skipping"],
        "will step on the next frame": process["step_pending"],
        f"{process['withheld']} withheld": process["withheld"],
        process["message"]: process["message"],
    }
    return "; ".join(text for text, applies in parts.items() if applies)


def allowed(param: Param) -> str:
    """A parameter's choices or limits; empty if it has neither."""
    if param.type != "STRING" and param.choices:
        return ", ".join(f"{index} {word}" for index, word in enumerate(param.choices))
    bounds = (("from", param.min), ("to", param.max))
    return ", ".join(param.choices) or " ".join(f"{w} {n:g}" for w, n in bounds if n is not None)
