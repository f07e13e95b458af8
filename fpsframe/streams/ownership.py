"""One RUN per output. Two writers would tear frames, so each holds an flock, which dies with it."""

import fcntl
import os
from contextlib import suppress
from pathlib import Path

from ..errors import BadFile, Refused
from .catalog import opened_stream, read_layout


def own(path: Path) -> int:
    """Lock a stream until the descriptor is closed."""
    with opened_stream(path, os.O_RDWR) as (descriptor, found):
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            holder = f" (process {pid})" if (pid := run_writer(found.st_ino)) else ""
            raise Refused(f"another RUN{holder} already writes {path}") from None
        return os.dup(descriptor)


def why_unreplaceable(path: Path) -> str | None:
    """A file that we cannot read may be in use by something that can, such as an older milk."""
    try:
        with suppress(FileNotFoundError), opened_stream(path, os.O_RDWR) as (descriptor, found):
            read_layout(descriptor, found.st_size, path)
    except BadFile as error:
        return f"{error}; if it is not needed, remove it with `fps stream rm`"
    return None


def why_taken(path: Path) -> str | None:
    try:
        with suppress(FileNotFoundError, BadFile):
            os.close(own(path))
    except Refused as refusal:
        return str(refusal)
    return why_unreplaceable(path)


def run_writer(inode: int) -> int | None:
    """The PID of the RUN that holds a stream."""
    with suppress(OSError):
        for row in Path("/proc/locks").read_text().splitlines():
            *_, pid, file, _, _ = row.split()
            if file.endswith(f":{inode}"):
                return int(pid)
    return None
