"""Commands that make, read and change an FPS."""

from typing import Any

import click

import fpsframe
from fpsframe import FPS, BadInput, NotFound

from .group import (
    alone_option,
    assignments,
    file_argument,
    fps_argument,
    full_keys,
    main,
    module_names,
    remark,
    settings,
    unwind_on_signals,
)
from .progress import progress_bar

module_argument = click.argument("module", shell_complete=module_names)
settings_argument = click.argument(
    "words", nargs=-1, metavar="[KEY=VALUE]...", shell_complete=settings
)


def _remark_on(fps: FPS, keys: list[str] | None = None) -> None:
    for note in fps.notes:
        if keys is None or note.key in keys:
            remark(f"note: {note}")
    if fps.problems and not fps.processinfo.is_live:
        for problem in fps.problems:
            remark(f"{fps.name} cannot start yet: {problem}")


@main.command()
@click.argument("name")
@module_argument
@settings_argument
def create(name: str, module: str, words: tuple[str, ...]) -> None:
    """Make an FPS of MODULE: a registered name, or a .py file."""
    _remark_on(FPS.create(name, module, assignments(words)))


@main.command()
@fps_argument
@click.option("-f", "--force", is_flag=True, help="Stop its processes first.")
def rm(name: str, force: bool) -> None:
    """Remove an FPS and its log. Its streams stay."""
    fpsframe.remove_fps(name, force=force)


@main.command()
@click.argument("target", metavar="NAME.KEY", shell_complete=full_keys)
def get(target: str) -> None:
    """Print a parameter's bare value."""
    name, _, key = target.partition(".")
    fps = FPS(name)
    if not key:
        raise BadInput(f"give NAME.KEY; `fps show {name}` lists the keys")
    click.echo(fpsframe.as_text(fps[key]), color=True)


@main.command("set", context_settings={"allow_interspersed_args": False})
@click.argument("target", metavar="NAME[.KEY]", shell_complete=full_keys)
@click.argument("words", nargs=-1, metavar="VALUE | KEY=VALUE...", shell_complete=settings)
def set_(target: str, words: tuple[str, ...]) -> None:
    """Change one parameter, or several as one.

    \b
    fps set loop.gain 0.3
    fps set loop gain=0.3 leak=0.01
    """
    words = words[1:] if len(words) > 1 and words[0] == "--" else words
    if "=" in target and not words:
        target, _, value = target.partition("=")
        words = (value,)
    name, _, key = target.partition(".")
    if not words or (key and len(words) > 1):
        raise click.UsageError("give NAME.KEY and one VALUE, or NAME and KEY=VALUE...")
    fps = FPS(name)
    if not key and len(words) == 2 and words[0] in fps:
        raise BadInput(f"join the name and the key: fps set {name}.{words[0]} {words[1]}")
    values = {key: words[0]} if key else assignments(words)
    fps.update(values)
    _remark_on(fps, list(values))


@main.command()
@fps_argument
@file_argument
def save(name: str, file: str) -> None:
    """Write an FPS's values to a TOML file, or to one of milk's .fps."""
    FPS(name).save(file)


@main.command()
@fps_argument
@file_argument
def load(name: str, file: str) -> None:
    """Take values from a TOML file, which can also create the FPS, or from milk's .fps."""
    try:
        fps = FPS(name)
    except NotFound:
        fps = FPS.from_file(name, file)
    else:
        if skipped := fps.load(file):
            remark(f"skipped, since {fps.module} has no such inputs: {', '.join(skipped)}")
    _remark_on(fps)


@main.command()
@module_argument
@settings_argument
@click.option("--plot", type=click.Path(), help="Draw the last result as PNG, SVG or PDF.")
@alone_option
def call(module: str, words: tuple[str, ...], plot: str | None, alone: bool) -> None:
    """Use a module once, with no lasting FPS.

    Any stream may be a file, and the first input may be a folder or a cube of frames. An output
    that is not named is printed as CSV. Under mpirun, the ranks share the work.
    """
    use = fpsframe.call  # imported now, by all ranks at once

    def work() -> list[Any]:
        unwind_on_signals()
        with progress_bar(module) as show:
            return use(module, assignments(words), plot=plot, say=remark, progress=show)

    written = work() if alone else fpsframe.over_ranks(work, (module, words, plot))
    for name, dtype, shape in written or ():
        remark(f"wrote {name if '/' in name else f'the stream {name}'}: {dtype} {shape}")
