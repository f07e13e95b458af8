"""Files that appear whole: each is written as a hidden draft, which then takes its name."""

import errno
import fcntl
import mmap
import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .errors import FpsError, NotFound, Refused
from .folder import opened, remove_unless_locked, share_like_folder
from .processes import kernel_view

_PREFIX = ".fpsframe-draft-"
_DRAFT = re.compile(re.escape(_PREFIX) + r"(\d+)-")


@contextmanager
def draft_of(path: Path) -> Iterator[Path]:
    """A hidden name beside `path`, with the same ending, that is gone again afterwards."""
    draft = path.with_name(f"{_PREFIX}{os.getpid()}-{os.urandom(4).hex()}-{path.name[-99:]}")
    try:
        yield draft
    except OSError as error:
        if error.errno and error.filename in (None, str(draft)):
            error.filename = str(path)
        raise
    finally:
        with suppress(OSError):
            draft.unlink()


def replaceable(file: str | os.PathLike[str]) -> Path:
    path = Path(os.path.realpath(os.path.expanduser(file)))
    if not path.parent.is_dir():
        raise NotFound(f"there is no folder {path.parent}")
    if os.statvfs(path.parent).f_flag & os.ST_RDONLY:
        raise OSError(errno.EROFS, os.strerror(errno.EROFS), str(path))
    if path.exists() and not (path.is_file() and os.access(path, os.W_OK)):
        raise Refused(f"{path} is not a file that you may replace")
    return path


@contextmanager
def replacing(file: str | os.PathLike[str]) -> Iterator[Path]:
    """A path to write a user's file at; it takes the place of `file` only once it is complete."""
    path = replaceable(file)
    with draft_of(path) as draft:
        yield draft
        with suppress(FileNotFoundError):
            draft.chmod(stat.S_IMODE(path.stat().st_mode))
        with opened(draft, os.O_RDONLY) as (descriptor, _):
            os.fsync(descriptor)
        draft.replace(path)


def sweep_drafts(home: Path) -> list[str]:
    """Remove the drafts of processes that were killed, and give their names."""
    drafts = filter(None, map(_DRAFT.match, os.listdir(home)))
    # The lock speaks for a maker in another PID namespace.
    gone = (draft.string for draft in drafts if not kernel_view(int(draft[1])))
    return [entry for entry in gone if remove_unless_locked(home / entry)]


def reserve(descriptor: int, size: int, path: Path) -> None:
    """So that a full folder is an error now, and not a SIGBUS later."""
    try:
        os.posix_fallocate(descriptor, 0, size)
    except OSError as error:
        raise FpsError(
            f"cannot reserve {size:,} bytes for {path.name} in {path.parent}",
            [os.strerror(error.errno or 0)],
        ) from None


def require_room(path: Path, size: int) -> None:
    with draft_of(path) as draft, open(draft, "xb") as file:
        reserve(file.fileno(), size, path)


@contextmanager
def new_shared_file(path: Path, size: int, *, replace: bool) -> Iterator[tuple[mmap.mmap, int]]:
    """Give zeroed memory and its inode to fill in; the file appears at `path` only when done."""
    sweep_drafts(path.parent)
    with draft_of(path) as draft:
        descriptor = os.open(draft, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_SH)
            share_like_folder(descriptor, path.parent)
            reserve(descriptor, size, path)
            yield mmap.mmap(descriptor, size), os.fstat(descriptor).st_ino
            fcntl.flock(descriptor, fcntl.LOCK_UN)  # or the mapping would keep it
        finally:
            os.close(descriptor)
        (os.replace if replace else os.link)(draft, path)
