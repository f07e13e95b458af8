"""`fps tui`."""

import sys
from typing import NoReturn

import click

import fpsframe
from fpsframe import Refused

from .group import main


def has_terminal() -> bool:
    return sys.stdin.isatty() and sys.stdout.isatty()


def open_panel(**options: object) -> NoReturn:
    from importlib import import_module

    # By name, as modules are found: the core does not depend on the panel.
    sys.exit(import_module("fpsframe.tui").run(**options))


@main.command()
@click.option("--tmux", is_flag=True, help="Start processes in their FPS's tmux session.")
def tui(tmux: bool) -> None:
    """Open the control panel. Quitting it leaves every loop running."""
    fpsframe.shared_folder()  # a wrong MILK_SHM_DIR is best said plainly
    if not has_terminal():
        raise Refused("the control panel needs a terminal; `fps list` and `fps ps` do not")
    open_panel(tmux=tmux)
