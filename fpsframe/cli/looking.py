"""Commands that only look at FPS, processes and modules."""

import time
from collections.abc import Callable, Iterator
from typing import Any

import click

import fpsframe
from fpsframe import FPS, FpsError, as_text, wording
from fpsframe.errors import explain
from fpsframe.parameters.param import Param
from fpsframe.wording import printable

from . import output
from .group import fps_argument, json_option, main, module_names, remark

Row = dict[str, Any]
_FOLLOW_SECONDS, _ANCHOR = 0.2, 4096


def _each_fps(describe: Callable[[FPS], list[Row]]) -> Iterator[Row]:
    """One that cannot be read is named and skipped."""
    for name in fpsframe.fps_names():
        try:
            yield from describe(FPS(name))
        except FileNotFoundError:
            continue
        except (FpsError, OSError) as error:
            remark(f"skipped: {explain(error)}")


def _summary(fps: FPS) -> Row:
    return {
        "name": fps.name,
        "module": fps.module,
        "state": fps.processinfo.state,
        "conf": fps.conf_processinfo.state,
        "message": fps.processinfo.message,
        "problems": [str(problem) for problem in fps.problems],
    }


@main.command("list")
@json_option
def list_(as_json: bool) -> None:
    """List the FPS."""
    rows = list(_each_fps(lambda fps: [_summary(fps)]))
    if as_json:
        return output.print_json(rows)
    columns = ("name", "module", "state", "conf")
    return output.print_table(
        (*columns, "message"),
        ([*map(row.get, columns), "; ".join(row["problems"]) or row["message"]] for row in rows),
    )


def _processes(fps: FPS) -> list[Row]:
    infos = [fps.processinfo, *([fps.conf_processinfo] if fps.conf_processinfo.pid else [])]
    return [info.as_dict() | {"module": fps.module} for info in infos]


@main.command()
@json_option
def ps(as_json: bool) -> None:
    """List the processes, with their timing in µs as p50/p99/max of the last 4095 steps."""
    rows = list(_each_fps(_processes))
    if as_json:
        return output.print_json(rows)
    plain, spreads = ("name", "pid", "state", "loopcnt", "missed"), ("exec", "latency", "jitter")
    return output.print_table(
        (*plain, "rate Hz", *(f"{name} µs" for name in spreads), "message"),
        (
            [
                *map(row.get, plain),
                wording.figure(row["rate_hz"]),
                *(wording.spread(row[f"{name}_us"]) for name in spreads),
                wording.situation(row),
            ]
            for row in rows
        ),
    )


def _described(param: Param) -> str:
    allowed = wording.allowed(param)
    return f"{param.description} ({allowed})" if allowed else param.description


def _print_params(params: dict[str, Param], values: dict[str, Any]) -> None:
    output.print_table(
        ("key", "value", "type", "", "description"),
        (
            [
                key,
                f"{as_text(values[key])} {param.unit}",
                param.type,
                "output" if param.set_by != "user" else "live" * param.live,
                _described(param),
            ]
            for key, param in params.items()
        ),
    )


@main.command()
@fps_argument
@click.option("-a", "--all", "everything", is_flag=True, help="Include hidden parameters.")
@json_option
def show(name: str, everything: bool, as_json: bool) -> None:
    """Show an FPS's parameters, and what CONF last found."""
    fps = FPS(name)
    summary, values, hidden = _summary(fps), fps.as_dict(), fps.hidden
    if as_json:
        params = {
            key: param._asdict() | {"value": values[key], "visible": key not in hidden}
            for key, param in fps.params.items()
        }
        output.print_json(summary | {"notes": list(map(str, fps.notes)), "parameters": params})
        return
    heading = f"{name} ({fps.module}): RUN {summary['state']}, CONF {summary['conf']}"
    click.echo(printable(f"{heading}. {summary['message']}".strip()))
    _print_params({k: p for k, p in fps.params.items() if everything or k not in hidden}, values)
    for kind, messages in (("problem at the last check", fps.problems), ("note", fps.notes)):
        for message in messages:
            click.echo(printable(f"{kind}: {message}"))


@main.command()
@fps_argument
@click.option("-n", "--lines", type=click.IntRange(1), help="Only the last so many.")
@click.option("-f", "--follow", is_flag=True, help="Go on printing what is added.")
def logs(name: str, lines: int | None, follow: bool) -> None:
    """Print what an FPS's processes have printed and reported."""
    fps = FPS(name)
    text = fps.log()
    _print_lines(text.splitlines()[-(lines or 0) :])
    while follow:
        time.sleep(_FOLLOW_SECONDS)
        printed, text = text, fps.log()
        # The log may have lost its beginning meanwhile; then what was printed is known by its end.
        grew = text.startswith(printed)
        added = text[len(printed) :] if grew else text.rpartition(printed[-_ANCHOR:])[2]
        _print_lines(added.splitlines())


def _print_lines(lines: list[str]) -> None:
    for line in lines:
        click.echo(printable(line, keep="\t"))


def _description(name: str) -> str:
    try:
        return fpsframe.find_module(name).description
    except FpsError as error:
        return str(error)


@main.command()
@click.argument("module", required=False, shell_complete=module_names)
@json_option
def modules(module: str | None, as_json: bool) -> None:
    """List the modules, or one module's parameters with their defaults."""
    if module is None:
        rows = [
            {"name": name, "description": _description(name)} for name in fpsframe.module_names()
        ]
        if as_json:
            return output.print_json(rows)
        return output.print_table(("name", "description"), (list(row.values()) for row in rows))
    found = fpsframe.find_module(module)
    if as_json:
        params = {key: param._asdict() for key, param in found.params.items()}
        whole = {"name": module, "description": found.description, "parameters": params}
        return output.print_json(whole)
    click.echo(printable(found.description))
    return _print_params(found.params, {key: param.default for key, param in found.params.items()})
