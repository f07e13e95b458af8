"""`fps demo`."""

import math
import sys
from collections.abc import Callable
from contextlib import ExitStack

import click

from .group import main, remark, unwind_on_signals
from .panel import has_terminal, open_panel
from .progress import progress_bar

_HEADLESS_SECONDS = 5.0


@main.command()
@click.argument("which", type=click.Choice(["ao", "dic", "xcorr"]), default="ao")
@click.option("--headless", is_flag=True, help="Print figures, and fail if they are not right.")
@click.option("--seconds", type=click.FloatRange(0.1), help="End then; 5 when headless.")
@click.option("--gpu", type=click.IntRange(0), help="Multiply or correlate on this GPU.")
def demo(which: str, headless: bool, seconds: float | None, gpu: int | None) -> None:
    """Run a pipeline on simulated data, show it in the control panel, and clean up.

    ao calibrates and closes an adaptive-optics loop, dic tracks points on a stretched sheet, and
    xcorr follows a wandering scene. With no terminal it is headless.
    """
    if seconds is not None and not math.isfinite(seconds):
        raise click.BadParameter("it must be finite", param_hint="--seconds")
    bar = ExitStack()

    def announce(phase: str) -> Callable[[int, int], None]:
        bar.close()
        if not sys.stderr.isatty():
            remark(phase)
        return bar.enter_context(progress_bar(phase))

    unwind_on_signals()
    with ExitStack() as cleanup:
        with bar:
            announce("Loading")
            from fpsframe.demos import ao, correlators
            from fpsframe.demos.stage import Stage

            set_up = {"ao": ao.set_up, "dic": correlators.dic, "xcorr": correlators.xcorr}[which]
            scene = set_up(cleanup.enter_context(Stage(gpu, announce)))
        if has_terminal() and not headless:
            open_panel(opening=scene.opening, hint=scene.hint, seconds=seconds)
        for line in scene.judge(seconds or _HEADLESS_SECONDS):
            click.echo(line)
