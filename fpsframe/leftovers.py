"""Removing what a command made for itself, even if it is killed. As a program: PREFIX [PATH...]."""

import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from .fps import remove_fps
from .parameters.block import fps_names
from .streams.catalog import remove_streams, stream_names


@contextmanager
def if_killed(*command: str) -> Iterator[None]:
    """Have `command` run if this process dies in the `with` block, by a shell that minds a pipe."""
    waiter = ["sh", "-c", 'read -r _ || exec "$@"', "sh", *command]
    with subprocess.Popen(waiter, stdin=subprocess.PIPE, start_new_session=True) as shell:
        try:
            yield
        finally:
            shell.communicate(b"\n")


def removing_if_killed(prefix: str, *paths: Path) -> AbstractContextManager[None]:
    """For the FPS and streams whose names begin with `prefix`, and these files or folders."""
    return if_killed(sys.executable, "-P", "-m", "fpsframe.leftovers", prefix, *map(str, paths))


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
