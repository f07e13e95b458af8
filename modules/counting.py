"""Putting into words what a compiled step can only count."""

from collections.abc import Callable

from fpsframe import Run


def when_it_grows(run: Run, count: Callable[[], int], do: Callable[[int], None]) -> None:
    known = count()

    def look() -> None:
        nonlocal known
        before, known = known, count()
        if known > before:
            do(known)

    run.watch(look)


def tell_when_it_grows(run: Run, counter: str, what: str) -> None:
    """Say "N `what`" whenever that output has grown."""
    when_it_grows(run, lambda: run.current(counter), lambda count: run.say(f"{count} {what}"))
