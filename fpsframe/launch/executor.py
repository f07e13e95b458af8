"""Tidying up after this process if it is killed, by a shell that waits for a pipe to close."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path


@contextmanager
def if_killed(*command: str) -> Iterator[None]:
    """Have `command` run if this process dies within the `with` block."""
    waiter = ["sh", "-c", 'read -r _ || exec "$@"', "sh", *command]
    with subprocess.Popen(waiter, stdin=subprocess.PIPE, start_new_session=True) as shell:
        try:
            yield
        finally:
            shell.communicate(b"\n")


def removing_if_killed(prefix: str, *paths: Path) -> AbstractContextManager[None]:
    """For the FPS and streams whose names begin with `prefix`, and these files or folders."""
    return if_killed(sys.executable, "-P", "-m", "fpsframe.leftovers", prefix, *map(str, paths))
