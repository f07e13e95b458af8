"""Where the results of `fps call` go. Nothing is replaced until all of them are complete."""

import os
import shutil
import sys
import tempfile
from contextlib import ExitStack
from typing import Any, NamedTuple, TextIO

import numpy as np
from numpy.typing import NDArray

from .. import drafts
from ..errors import Refused
from ..plugins.needs import Output
from ..plugins.run import Run
from ..streams import files, stacks, transfer
from ..streams.catalog import stream_path
from ..streams.mapping import new_header
from ..streams.ownership import why_taken

PRINTED = "-"  # no stream can have this name


class Written(NamedTuple):
    name: str
    dtype: str
    shape: tuple[int, ...]


def real_path(name: str) -> str:
    """Of a file, a folder or a stream, so that two names for one thing are seen to be."""
    return os.path.realpath(name if os.path.isabs(name) else stream_path(name))


def _is_text(name: str) -> bool:
    return name == PRINTED or name.lower().endswith(files.TEXT_ENDINGS)


def named_outputs(run: Run, picture: str | None) -> dict[str, Output]:
    """Text has one table, which holds what goes with it in columns rather than in more files."""
    tabled = {out.key for out in run.outputs if out.table or run[out.key] == PRINTED}
    named = {}
    for out in run.outputs:
        name = run[out.key]
        if os.path.isabs(name):
            files.writer_for(name)  # refuses an unknown ending
        if name and not (out.suffix and _is_text(name) and out.key in tabled):
            named[
                files.with_suffix(name, out.suffix) if os.path.isabs(name) else name + out.suffix
            ] = out
    if picture in named:
        raise Refused(f"{picture} cannot be both a result and the plot")
    read = [item.source.name for item in run.inputs] + [s.name for s in run.built_from.values()]
    inputs, reasons = set(map(real_path, read)), []
    for name in [*named.keys() - {PRINTED}, *filter(None, [picture])]:
        if real_path(name) in inputs:
            reasons.append(f"writing {name} would overwrite an input")
        elif os.path.dirname(real_path(name)) in inputs and files.is_frame_file(name):
            reasons.append(f"{name} would overwrite a frame, or pass for one: use another folder")
        elif not os.path.isabs(name) and (reason := why_taken(stream_path(name))):
            reasons.append(reason)
    if reasons:
        raise Refused("the outputs cannot be written", reasons)
    return named


class Destinations(ExitStack):
    """Leaving the `with` block without an error puts all the results in place.

    With `holds_print`, what is printed waits for that too.
    """

    def __init__(self, holds_print: bool) -> None:
        super().__init__()
        self._holds_print = holds_print

    def __enter__(self) -> "Destinations":
        self.written: list[Written] = []
        self._for_streams: dict[str, NDArray[Any]] = {}
        self._printed: TextIO = sys.stdout
        if self._holds_print:
            self._printed = self.enter_context(tempfile.TemporaryFile("w+", errors="replace"))
        self.push(self._publish)
        self._drafts = self.enter_context(ExitStack())
        return self

    def _publish(self, error: object, *_: object) -> None:
        if error is not None:
            return
        for name, data in self._for_streams.items():
            transfer.put(name, data, {})
        if self._holds_print:
            self._printed.seek(0)
            shutil.copyfileobj(self._printed, sys.stdout)

    def draft(self, file: str) -> Any:
        return self._drafts.enter_context(drafts.replacing(file))

    def open(
        self, name: str, output: Output, shape: tuple[int, ...], count: int | None
    ) -> stacks.Add:
        """For one array of this shape or, with a count, a series of them."""
        whole, dtype = shape if count is None else (count, *shape), output.array.dtype
        if name == PRINTED:
            return stacks.rows_to(self._printed, output.table, count is not None)
        self.written.append(Written(name, dtype.name, whole))
        if not os.path.isabs(name):
            new_header(whole, dtype)
            gathered = self._for_streams[name] = np.empty(whole, dtype)
            places = iter(gathered.reshape(-1, *shape))
            return lambda _, data: np.copyto(next(places), data)
        draft = self.draft(name)
        if _is_text(name):
            text = self.enter_context(draft.open("w", encoding="utf-8", errors="replace"))
            return stacks.rows_to(text, output.table, count is not None)
        if count is not None:
            return self.enter_context(stacks.stack_in(draft, whole, dtype))
        write = files.writer_for(name)
        return lambda _, data: write(draft, data, {})
