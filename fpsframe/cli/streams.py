"""The `fps stream` commands."""

import time
from typing import Any

import click

import fpsframe
from fpsframe import FpsError, Refused, wording
from fpsframe.errors import explain
from fpsframe.streams.layout import DATATYPES
from fpsframe.wording import printable

from . import output
from .group import file_argument, json_option, main, remark, stream_names

_DTYPES = [name for name, _ in DATATYPES.values()]
stream_argument = click.argument("name", shell_complete=stream_names)


@main.group()
def stream() -> None:
    """List, inspect, create, zero, remove, load and save streams."""


def _described(name: str) -> dict[str, Any]:
    info = fpsframe.stream_info(name)
    age = (time.clock_gettime_ns(time.CLOCK_TAI) - info.writetime_ns) / 1e9
    return info._asdict() | {"age_s": age if info.writetime_ns else None}


@stream.command("list")
@json_option
def list_(as_json: bool) -> None:
    """List the streams, milk's too. Files that cannot be opened are named and skipped."""
    rows = []
    for name in fpsframe.stream_names():
        try:
            rows.append(_described(name))
        except (FpsError, OSError) as error:
            remark(f"skipped: {explain(error)}")
    if as_json:
        return output.print_json(rows)
    return output.print_table(
        ("name", "dtype", "shape", "cnt0", "written", "notes"),
        (
            [
                row["name"],
                row["dtype"],
                wording.shape(row["shape"]),
                row["cnt0"],
                row["age_s"] and f"{wording.figure(row['age_s'])} s ago",
                "" if row["gpu"] is None else f"pixels on GPU {row['gpu']}",
            ]
            for row in rows
        ),
    )


@stream.command()
@stream_argument
@json_option
def info(name: str, as_json: bool) -> None:
    """Show a stream's header, keywords, writer and readers."""
    facts = _described(name)
    writer, readers, keywords = fpsframe.stream_details(name)
    values = {key: value for key, (value, _) in keywords.items()}
    facts |= {"writer": writer, "readers": list(readers), "keywords": values}
    if as_json:
        return output.print_json(facts)
    facts |= {f"keyword {key}": value for key, value in facts.pop("keywords", {}).items()}
    for key, value in facts.items():
        if value is not None:
            click.echo(printable(f"{key:<13} {value}"))
    return None


@stream.command()
@click.argument("name")
@click.argument("shape", nargs=-1, required=True, type=click.IntRange(1))
@click.option("--dtype", type=click.Choice(_DTYPES), default="float32", show_default=True)
def create(name: str, shape: tuple[int, ...], dtype: str) -> None:
    """Make a stream of zeros, such as a mirror's channel. One that fits is left as it is."""
    if name not in fpsframe.stream_names():
        fpsframe.Stream.create(name, shape, dtype).close()
    elif ((old := fpsframe.stream_info(name)).shape, old.dtype) != (shape, dtype):
        raise Refused(f"stream {name!r} exists already as {old.dtype} {old.shape}: remove it first")


@stream.command()
@stream_argument
def zero(name: str) -> None:
    """Publish a frame of zeros, such as to clear a mirror's channel."""
    fpsframe.zero_stream(name)


@stream.command()
@click.argument("names", nargs=-1, required=True, shell_complete=stream_names)
def rm(names: tuple[str, ...]) -> None:
    """Remove streams."""
    fpsframe.remove_streams(*names)


@stream.command()
@file_argument
@stream_argument
@click.option("--hdu", type=click.IntRange(0), help="Which FITS image; the first by default.")
def load(file: str, name: str, hdu: int | None) -> None:
    """Publish a FITS, TIFF, PNG, BMP or .npy file. A stream that fits keeps its readers."""
    with fpsframe.load_stream(file, name, hdu) as loaded:
        click.echo(printable(f"{name}: {loaded.dtype} {loaded.shape}"))


@stream.command()
@stream_argument
@file_argument
@click.option("--average", type=click.IntRange(1), metavar="N", help="Mean of the next N frames.")
@click.option("--timeout", default=10.0, show_default=True, help="Seconds to wait for each.")
def save(name: str, file: str, average: int | None, timeout: float) -> None:
    """Save the newest frame, with every value as it is."""
    fpsframe.save_stream(name, file, average, timeout)
