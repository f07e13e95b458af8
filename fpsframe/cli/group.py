"""What all commands share: errors without tracebacks, suggestions, and shell completion."""

import atexit
import functools
import gc
import signal
import sys
from collections.abc import Callable, Iterable
from typing import Any

import click

import fpsframe
from fpsframe.errors import BadInput, FpsError, did_you_mean, explain
from fpsframe.wording import printable

Completer = Callable[[click.Context, click.Parameter, str], list[Any]]


class Group(click.Group):
    group_class = type

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly
        except (FpsError, OSError, MemoryError) as error:
            raise click.ClickException(printable(explain(error), keep="\n")) from None

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if args[0] not in self.commands and args[0][:1] != "-" and not ctx.resilient_parsing:
            meant = f"run{args[0]}" if f"run{args[0]}" in self.commands else args[0]
            ctx.fail(f"no command {args[0]!r}{did_you_mean(meant, self.commands)}")
        return super().resolve_command(ctx, args)


@click.group(cls=Group, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="fpsframe")
def main() -> None:
    """Create, steer and watch real-time loops and their streams."""
    atexit.register(gc.freeze)  # the last collection takes a tenth of a short command's time


def remark(text: str) -> None:
    click.echo(printable(text), err=True)


def unwind_on_signals() -> None:
    """So that a signal, like Ctrl-C, lets a command clean up."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _: sys.exit(128 + number))


def assignments(words: Iterable[str]) -> dict[str, str]:
    values: dict[str, str] = {}
    reasons = []
    for word in words:
        key, equals, value = word.partition("=")
        if not equals:
            reasons.append(f"{word!r} is not KEY=VALUE")
        elif values.setdefault(key.removeprefix("."), value) != value:
            reasons.append(f"{key} is given two values")
    if reasons:
        raise BadInput("cannot read the parameters", reasons)
    return values


def completes(candidates: Callable[[click.Context, str], Iterable[str]]) -> Completer:
    @functools.wraps(candidates)
    def complete(ctx: click.Context, _: click.Parameter, typed: str) -> list[Any]:
        try:
            return [word for word in candidates(ctx, typed) if word.startswith(typed)]
        except (FpsError, OSError):
            return []

    return complete


@completes
def fps_names(ctx: click.Context, typed: str) -> Iterable[str]:
    return fpsframe.fps_names()


@completes
def stream_names(ctx: click.Context, typed: str) -> Iterable[str]:
    return fpsframe.stream_names()


@completes
def module_names(ctx: click.Context, typed: str) -> Iterable[str]:
    import glob

    return [*fpsframe.module_names(), *glob.glob(f"{glob.escape(typed)}*.py")]


@completes
def full_keys(ctx: click.Context, typed: str) -> Iterable[str]:
    names = [name for name in fpsframe.fps_names() if name.startswith(typed.partition(".")[0])]
    if "." not in typed and len(names) > 1:
        return [f"{name}." for name in names]
    exact = [name for name in names if "." not in typed or typed.startswith(f"{name}.")]
    return [f"{name}.{key}" for name in exact for key in fpsframe.FPS(name)]


@completes
def settings(ctx: click.Context, typed: str) -> Iterable[str]:
    """KEY= after an FPS or a module; a value after NAME.KEY."""
    if module := ctx.params.get("module"):
        # Completion must not run a file's code.
        params = {} if module.endswith(".py") else fpsframe.find_module(module).params
    else:
        name, _, key = ctx.params["target"].partition(".")
        params = dict(fpsframe.FPS(name).params)
        if key in params:
            words = {"ONOFF": ["ON", "OFF"], "STREAMNAME": fpsframe.stream_names()}
            return words.get(params[key].type, params[key].choices)
    return [f"{key}=" for key, param in params.items() if param.set_by == "user"]


fps_argument = click.argument("name", shell_complete=fps_names)
tmux_option = click.option("--tmux", is_flag=True, help="Start in the FPS's own tmux session.")
file_argument = click.argument("file", type=click.Path(readable=False))
alone_option = click.option("--alone", is_flag=True, help="Under mpirun, ignore the other ranks.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
