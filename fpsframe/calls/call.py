"""`call`, which does a module's steps in this process, or else runs it as a loop."""

import os
from collections.abc import Callable, Mapping

from ..errors import BadInput
from ..plugins import registry
from ..plugins.splitting import require_split
from . import live, once
from .destinations import Written


def call(
    module: str | os.PathLike[str],
    values: Mapping[str, object],
    *,
    plot: str | os.PathLike[str] | None = None,
    say: Callable[[str], None] = lambda _: None,
    progress: once.Progress = lambda *_: None,
) -> list[Written]:
    """Do one step, or one for each frame if the first input is a folder or a cube of frames.

    A stream parameter is a file if its value has an image file's ending, and a folder if it has a
    "/" or names one. A required output that is not given is printed as CSV. A module that works
    in time, such as `respmat`, runs on live streams until it ends or the call is interrupted.
    """
    source = registry.locate(module)
    found = registry.load(source.target)
    require_split(source.name, found)
    if not found.in_time:
        return once.call(source, found, values, plot, say, progress)
    if plot:
        raise BadInput(f"{module} draws no plot")
    return live.call(module, found, values, say, progress)
