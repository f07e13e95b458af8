"""The `fps keygen` command."""

import click

import fpsframe
from fpsframe.wording import printable

from .group import main


@main.command()
@click.argument("names", nargs=-1, required=True, type=click.Path(readable=False))
def keygen(names: tuple[str, ...]) -> None:
    """Make keys for send and receive: NAME.key to hand out, NAME.key_secret to keep."""
    for file in fpsframe.make_keys(*names):
        click.echo(printable(f"made {file}"))
