"""Writes the two reference pages from the code."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import click

import fpsframe
from fpsframe import as_text, wording
from fpsframe.cli import main
from fpsframe.parameters.param import Param
from fpsframe.processinfo.settings import SETTINGS

_NOTICE = "Written from the code by `docs/generate.py`."


def _helps(command: click.Command, name: str, parent: click.Context | None) -> Iterator[str]:
    context = click.Context(command, parent, name, terminal_width=96, help_option_names=[])
    yield f"## {context.command_path}\n\n```text\n{command.get_help(context)}\n```\n"
    for word, inner in sorted(getattr(command, "commands", {}).items()):
        yield from _helps(inner, word, context)


def commands() -> str:
    return "\n".join([f"# Command reference\n\n{_NOTICE}\n", *_helps(main, "fps", None)])


def _row(key: str, param: Param) -> str:
    default = "required" if param.required else f"{as_text(param.default)} {param.unit}".strip()
    change = "output" if param.set_by != "user" else "live" * param.live
    cells = (param.type, default, change, param.description, wording.allowed(param))
    escaped = (cell.replace("|", r"\|").replace("<", r"\<").replace("*", r"\*") for cell in cells)
    return f"| `{key}` | {' | '.join(escaped)} |"


def _section(title: str, description: str, params: Mapping[str, Param]) -> str:
    head = "| key | type | default | | meaning | allowed |\n" + "| --- " * 6 + "|"
    rows = (_row(key, param) for key, param in params.items())
    return "\n".join([f"## {title}\n\n{description}\n", head, *rows, ""])


def parameters() -> str:
    sections = [
        _section("procinfo", "Every module has these. A few have other defaults.", SETTINGS)
    ]
    for name in fpsframe.module_names():
        module = fpsframe.find_module(name)
        own = {key: param for key, param in module.params.items() if param != SETTINGS.get(key)}
        sections.append(_section(name, f"{module.description}.", own))
    return "\n".join([f"# Parameter reference\n\n{_NOTICE}\n", *sections])


PAGES = {"command-reference.md": commands, "parameter-reference.md": parameters}

if __name__ == "__main__":
    for page, write in PAGES.items():
        Path(__file__).with_name(page).write_text(write(), encoding="utf-8")
