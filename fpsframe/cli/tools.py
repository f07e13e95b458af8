"""Commands about the installation and the machine."""

import click

import fpsframe
from fpsframe.wording import printable

from . import output
from .group import json_option, main


@main.command()
@json_option
def doctor(as_json: bool) -> None:
    """Show the CPU, GPUs and limits, and what to tune."""
    from .doctor import examine

    findings = list(examine())
    if as_json:
        return output.print_json([finding._asdict() for finding in findings])
    return output.print_table(("subject", "value", "notes"), findings)


@main.command()
def clean() -> None:
    """Remove what dead processes left. Streams and FPS stay."""
    for thing in fpsframe.clean():
        click.echo(printable(f"removed {thing}"))


@main.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print the script that completes names and keys: eval "$(fps completion bash)"."""
    from click.shell_completion import shell_complete

    shell_complete(main, {}, "fps", "_FPS_COMPLETE", f"{shell}_source")
