"""Commands for scripted sessions: milk's language, pipelines and tmux."""

import os
import sys

import click

import fpsframe
from fpsframe import FPS
from fpsframe.wording import printable

from .group import file_argument, fps_argument, main, remark, tmux_option, unwind_on_signals
from .progress import showing_jobs

log_option = click.option("--log", type=click.Path(), help="Append milk's controller log here.")


def _tell(text: str) -> None:
    click.echo(printable(text))


@main.command()
@click.argument("file", type=click.Path(readable=False, allow_dash=True), default="-")
@log_option
def script(file: str, log: str | None) -> None:
    """Run a file, or standard input, of milk's fpsCTRL commands. It stops at a line that fails."""
    fpsframe.run_script(sys.stdin.fileno() if file == "-" else file, log=log, say=remark)


@main.command()
@click.option("--fifo", required=True, type=click.Path(readable=False), help="Made if need be.")
@log_option
def serve(fifo: str, log: str | None) -> None:
    """Run the fpsCTRL commands sent to a FIFO, until one says exit."""
    unwind_on_signals()
    fpsframe.serve(fifo, log=log, say=remark)


@main.command()
@file_argument
@tmux_option
def up(file: str, tmux: bool) -> None:
    """Bring up a pipeline file, or apply its changes. A failure undoes them."""
    unwind_on_signals()
    with showing_jobs(fpsframe.fps_names):
        fpsframe.up(file, tmux=tmux, say=_tell)


@main.command()
@file_argument
def down(file: str) -> None:
    """Stop what `fps up` started for a file, and remove what it made."""
    fpsframe.down(file, say=_tell)


@main.command()
@file_argument
def snapshot(file: str) -> None:
    """Write the present system as a pipeline file, with its calibrations beside it."""
    fpsframe.write_snapshot(file, say=remark)


@main.command()
@fps_argument
def attach(name: str) -> None:
    """Show an FPS's tmux session in this terminal."""
    command = FPS(name).attach_command()
    os.execvp(command[0], command)
