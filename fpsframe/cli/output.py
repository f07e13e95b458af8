"""Tables for people, JSON for scripts."""

import json
import math
import sys
from collections.abc import Iterable, Sequence
from typing import Any

import click

from fpsframe.wording import printable

_STATE_STYLES = {
    "running": "green",
    "starting": "cyan",
    "paused": "yellow",
    "stalled": "bold red",
    "failed": "bold red",
    "crashed": "bold red",
    "stopped": "dim",
}
_UNLIMITED_WIDTH = 100_000
_PROSE = ("description", "message", "value", "notes", "module")


def _strict(value: Any) -> Any:
    """JSON has no NaN."""
    if isinstance(value, dict):
        return {key: _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def print_json(value: object) -> None:
    click.echo(json.dumps(_strict(value), indent=2))


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Nothing is cut short: long text folds on a terminal, and stays on one line in a pipe."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False, header_style="bold")
    for column in columns:
        table.add_column(column, overflow="fold", no_wrap=column not in _PROSE)
    for row in rows:
        cells = [Text("-" if cell is None else printable(str(cell))) for cell in row]
        for column, cell in zip(columns, cells, strict=True):
            if column in ("state", "conf"):
                cell.stylize(_STATE_STYLES.get(cell.plain, ""))
        table.add_row(*cells)
    console = Console(width=None if sys.stdout.isatty() else _UNLIMITED_WIDTH)
    with console.capture() as captured:
        console.print(table)
    click.echo("\n".join(line.rstrip() for line in captured.get().splitlines()))
