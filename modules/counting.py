"""Putting into words what a compiled step can only count."""

from fpsframe import Run


def tell_when_it_grows(run: Run, counter: str, what: str) -> None:
    """Say "N `what`" whenever that output has grown."""
    told = run.current(counter)

    def tell() -> None:
        nonlocal told
        if (count := run.current(counter)) > told:
            run.say(f"{count} {what}")
        told = count

    run.watch(tell)
