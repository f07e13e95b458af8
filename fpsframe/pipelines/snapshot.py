"""The present system as a pipeline file."""

import hashlib
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import compress
from pathlib import Path
from typing import Any

import tomli_w

from .. import drafts
from ..errors import FpsError, NotFound, explain
from ..fps import FPS
from ..parameters import saved
from ..parameters.block import fps_names
from ..streams.catalog import stream_info, stream_names
from ..streams.files import write_image
from ..streams.stream import Stream
from .plan import FORMAT_VERSION


def _saved_beside(path: Path, name: str) -> str:
    """Named by its contents, so that the files of an earlier snapshot stay as they were."""
    with Stream(name) as stream:
        pixels, keywords = stream.read(), stream.keywords.commented()
    described = repr((pixels.shape, pixels.dtype, keywords)).encode()
    digest = hashlib.blake2b(pixels.tobytes() + described, digest_size=4).hexdigest()
    fits_holds_it = pixels.dtype.kind != "c" and pixels.dtype.name != "float16"
    file = Path(f"{path.stem}-streams", f"{name}-{digest}.{'fits' if fits_holds_it else 'npy'}")
    (path.parent / file.parent).mkdir(exist_ok=True)
    try:
        write_image(path.parent / file, pixels, keywords)
    finally:
        with suppress(OSError):
            (path.parent / file.parent).rmdir()  # only if that failed and left it empty
    return str(file)


def _usable(say: Callable[[str], None]) -> Iterator[FPS]:
    for name in fps_names():
        try:
            fps = FPS(name)
            _ = fps.source, fps.processinfo.state
        except (FpsError, OSError) as error:
            say(f"skipped: {explain(error)}")
        else:
            yield fps


def write_snapshot(
    file: str | os.PathLike[str], *, say: Callable[[str], None] = lambda _: None
) -> None:
    """Every FPS with all its values, and the streams that they read.

    Calibrations are saved in a folder beside the file. A stream that a running loop writes, or
    that a camera triggers one with, is declared by its shape.
    """
    if not (handles := list(_usable(say))):
        raise NotFound("there is no FPS to write down")
    views, existing = [fps.snapshot() for fps in handles], set(stream_names())
    # One that waits for its restart is meant to run.
    runs = [fps.processinfo.is_live or bool(fps.processinfo.record.keeper()) for fps in handles]
    running = list(compress(views, runs))
    from_outside = {view.trigger for view in running} - {n for view in views for n in view.outputs}
    flowing = from_outside | {name for view in running for name in view.outputs}
    whole: dict[str, Any] = {"format": FORMAT_VERSION, "streams": {}, "fps": {}}
    with drafts.replacing(file) as draft:
        path = draft.with_name(Path(file).name)
        for name in dict.fromkeys(
            name for view in views for name in view.inputs if name in existing
        ):
            info = stream_info(name)
            empty = {"shape": list(info.shape), "dtype": info.dtype}
            whole["streams"][name] = (
                empty if name in flowing else {"file": _saved_beside(path, name)}
            )
        for fps, view, live in zip(handles, views, runs, strict=True):
            own = {"module": fps.source, "runstart": live}
            whole["fps"][fps.name] = own | saved.nested(
                saved.given_values(view.params, view.values)
            )
        draft.write_text(tomli_w.dumps(whole), encoding="utf-8")
