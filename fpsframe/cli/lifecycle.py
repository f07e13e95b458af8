"""Commands that start, steer and stop processes. Each returns once its effect is real."""

from typing import Any

import click

from fpsframe import FPS, over_ranks

from .group import alone_option, assignments, fps_argument, main, remark, tmux_option
from .progress import showing_jobs


@main.command()
@fps_argument
@tmux_option
def runstart(name: str, tmux: bool) -> None:
    """Start RUN, and return once its loop waits for frames."""
    fps = FPS(name)
    was_live = fps.processinfo.is_live
    with showing_jobs(lambda: [name]):
        fps.run_start(tmux=tmux)
    state, message = fps.processinfo.state, fps.processinfo.message
    if was_live and state != "running":
        remark(f"{name} was started before, and is {state}")
    elif message and not was_live:
        remark(f"{name}: {message}")


@main.command()
@fps_argument
def runstop(name: str) -> None:
    """Stop RUN, by force if need be, and return once it is gone."""
    FPS(name).run_stop()


@main.command()
@fps_argument
@tmux_option
def confstart(name: str, tmux: bool) -> None:
    """Keep CONF running, so that its checks follow streams and files."""
    FPS(name).conf_start(tmux=tmux)


@main.command()
@fps_argument
def confstop(name: str) -> None:
    """Stop the CONF process."""
    FPS(name).conf_stop()


@main.command()
@fps_argument
@alone_option
def run(name: str, alone: bool) -> None:
    """Be RUN, in the foreground, until Ctrl-C or `fps runstop`. Under mpirun, the ranks help."""
    return FPS(name).run() if alone else over_ranks(lambda: FPS(name).run(), name)


@main.command()
@fps_argument
def pause(name: str) -> None:
    """Hold the loop between two frames."""
    FPS(name).pause()


@main.command()
@fps_argument
def resume(name: str) -> None:
    """End a pause or a skip."""
    FPS(name).resume()


@main.command()
@fps_argument
def step(name: str) -> None:
    """Do one frame, then pause."""
    if not FPS(name).step():
        remark(f"{name} has no new frame: it will do the next that comes, and stay paused")


@main.command()
@fps_argument
def skip(name: str) -> None:
    """Go on counting frames, but compute nothing, until `fps resume`."""
    FPS(name).skip()


@main.command()
@fps_argument
@click.option("--state", help="For this state, such as running or paused.")
@click.option("--frames", type=click.IntRange(1), metavar="N", help="For N more steps.")
@click.option("--loopcnt", type=click.IntRange(1), metavar="N", help="For N steps since the start.")
@click.option("--value", "words", multiple=True, metavar="KEY=VALUE", help="For this value.")
@click.option("--timeout", type=click.FloatRange(0), help="Fail after this many seconds.")
def wait(name: str, words: tuple[str, ...], timeout: float | None, **conditions: Any) -> None:
    """Wait until all that is given holds; with nothing given, until RUN ends well."""
    with showing_jobs(lambda: [name]):
        FPS(name).wait(timeout, values=assignments(words), **conditions)
