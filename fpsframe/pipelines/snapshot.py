"""The present system as a pipeline file."""

import hashlib
import os
from pathlib import Path
from typing import Any

import tomli_w

from .. import folder
from ..errors import NotFound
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
        pixels = stream.read()
    digest = hashlib.blake2b(pixels.tobytes() + repr(pixels.shape).encode(), digest_size=4)
    file = Path(f"{path.stem}-streams", f"{name}-{pixels.dtype}-{digest.hexdigest()}.npy")
    (path.parent / file.parent).mkdir(exist_ok=True)
    write_image(path.parent / file, pixels)
    return str(file)


def write_snapshot(file: str | os.PathLike[str]) -> None:
    """Every FPS with all its values, and the streams that they read.

    Calibrations are saved in a folder beside the file. A stream that triggers a loop, or that one
    writes, is declared by its shape.
    """
    if not (handles := [FPS(name) for name in fps_names()]):
        raise NotFound("there is no FPS to write down")
    views, existing = [fps.snapshot() for fps in handles], set(stream_names())
    outputs = tuple(name for view in views for name in view.outputs)
    flowing = {*outputs, *(view.trigger for view in views)}
    whole: dict[str, Any] = {"format": FORMAT_VERSION, "streams": {}, "fps": {}}
    with folder.replacing(file) as draft:
        path = draft.with_name(Path(file).name)
        for name in dict.fromkeys(
            name for view in views for name in view.inputs if name in existing
        ):
            info = stream_info(name)
            empty = {"shape": list(info.shape), "dtype": info.dtype}
            whole["streams"][name] = (
                empty if name in flowing else {"file": _saved_beside(path, name)}
            )
        for fps, view in zip(handles, views, strict=True):
            own = {"module": view.module, "runstart": fps.processinfo.is_live}
            whole["fps"][fps.name] = own | saved.nested(
                saved.given_values(view.params, view.values)
            )
        draft.write_text(tomli_w.dumps(whole), encoding="utf-8")
