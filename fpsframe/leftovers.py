"""Removing a command's own FPS and streams. As a program: PREFIX [PATH...]."""

import shutil
import sys
from pathlib import Path

from .fps import remove_fps
from .parameters.block import fps_names
from .streams.catalog import remove_streams, stream_names


def remove_all_named(prefix: str) -> None:
    for name in fps_names():
        if name.startswith(prefix):
            remove_fps(name, force=True)
    remove_streams(*(name for name in stream_names() if name.startswith(prefix)))


if __name__ == "__main__":
    remove_all_named(sys.argv[1])
    for path in map(Path, sys.argv[2:]):
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)
