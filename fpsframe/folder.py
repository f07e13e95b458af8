"""The shared folder: where it is, what may be named in it, and how its files are opened."""

import fcntl
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .errors import BadFile, BadInput, NotFound, Refused, did_you_mean

MILK_FOLDER = Path("/milk/shm")
MAX_NAME_BYTES = 79  # what milk's stream header holds
_MOST_LINKS = 40
SPOOL_PREFIX = ".fpsframe-spool-"


def shared_folder() -> Path:
    """`$MILK_SHM_DIR`, else milk's folder if it exists, else a private one in /dev/shm."""
    if chosen := os.environ.get("MILK_SHM_DIR"):
        if not os.path.isdir(chosen):
            raise NotFound(f"MILK_SHM_DIR is {chosen}, which is not a folder")
        return Path(os.path.abspath(chosen))
    if MILK_FOLDER.is_dir():
        return MILK_FOLDER
    return private_folder(Path(f"/dev/shm/fpsframe-{os.geteuid()}"))


def private_folder(path: Path) -> Path:
    with suppress(FileExistsError):
        path.mkdir(mode=0o700)
    found = path.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.geteuid() or found.st_mode & 0o077:
        raise Refused(f"{path} is not a private folder of yours: remove it, or set MILK_SHM_DIR")
    return path


def check_name(name: str, kind: str) -> str:
    """Refuse a name that could leave the folder, pass for an option or overflow a header."""
    if not name or not name.isprintable() or "/" in name or name[0] in ".-" or name != name.strip():
        raise BadInput(
            f"{name!r} cannot name {kind}: use printable characters other than '/', "
            "with no '.', '-' or space first and no space last"
        )
    try:
        size = len(os.fsencode(name))
    except UnicodeEncodeError:
        raise BadInput(f"{name!a} cannot name {kind} in this locale: use a UTF-8 one") from None
    if size > MAX_NAME_BYTES:
        raise BadInput(f"{name[:24]!r}... cannot name {kind}: the limit is {MAX_NAME_BYTES} bytes")
    return name


def check_fps_name(name: str) -> str:
    if "." in name or "=" in name:
        raise BadInput(f"{name!r} cannot name an FPS: '.' and '=' belong to NAME.KEY=VALUE")
    return check_name(name, "an FPS")


def names_with(suffix: str, folder: Path) -> list[str]:
    found = (entry for entry in os.listdir(folder) if entry.endswith(suffix))
    return sorted(entry.removesuffix(suffix) for entry in found if not entry.startswith("."))


def missing(kind: str, path: Path, suffix: str) -> NotFound:
    name = path.name.removesuffix(suffix)
    hint = did_you_mean(name, set(names_with(suffix, path.parent)) - {name})
    return NotFound(f"no {kind} {name!r} in {path.parent}{hint}")


def file_mode(folder: Path) -> int:
    """Whoever may read or write the folder may do the same to its files."""
    return folder.stat().st_mode & 0o666


def share_like_folder(descriptor: int, folder: Path) -> None:
    mode = file_mode(folder)
    try:
        os.fchown(descriptor, -1, folder.stat().st_gid)
    except PermissionError:
        # The file keeps our own group, which must get no more than everyone else.
        mode = mode & 0o606 | (mode & 0o006) << 3
    os.fchmod(descriptor, mode)


def is_file_at(path: Path, inode: int, size: int | None = None) -> bool:
    """False once the file has been removed or replaced; or resized, if its size is given."""
    try:
        found = os.stat(path)
    except FileNotFoundError:
        return False
    return found.st_ino == inode and size in (None, found.st_size)


def behind_links(path: Path) -> Path:
    """Another user's link may not lead out of the folder: it could aim us at our private files."""
    home, name = path.parent, path.name
    for _ in range(_MOST_LINKS):
        if not stat.S_ISLNK((found := path.lstat()).st_mode):
            break
        target = path.parent / path.readlink()
        path = Path(os.path.realpath(target.parent), target.name)
        if found.st_uid not in (0, os.geteuid()) and not path.parent.samefile(home):
            raise Refused(f"{name} is another user's link to {path}, outside the shared folder")
    return path


@contextmanager
def opened(path: Path, flags: int) -> Iterator[tuple[int, os.stat_result]]:
    """Open a plain file, without hanging on a FIFO that bears its name."""
    descriptor = os.open(path, flags | os.O_NONBLOCK)
    try:
        found = os.fstat(descriptor)
        if not stat.S_ISREG(found.st_mode):
            raise BadFile(f"{path} is not a plain file")
        yield descriptor, found
    finally:
        os.close(descriptor)


def read_end(path: Path, most_bytes: int) -> bytes:
    """The last bytes of a plain file that is no link."""
    with opened(path, os.O_RDONLY | os.O_NOFOLLOW) as (descriptor, found):
        size = min(found.st_size, most_bytes)
        return os.pread(descriptor, size, found.st_size - size)


def shared_lock(path: Path) -> int | None:
    """A descriptor that keeps the file from `remove_unless_locked`; None if it is not there."""
    with suppress(FileNotFoundError), opened(path, os.O_RDONLY | os.O_NOFOLLOW) as (held, found):
        fcntl.flock(held, fcntl.LOCK_SH)
        if is_file_at(path, found.st_ino):
            return os.dup(held)
    return None


def remove_unless_locked(path: Path) -> bool:
    with suppress(OSError, BadFile), opened(path, os.O_RDONLY | os.O_NOFOLLOW) as (held, found):
        fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if is_file_at(path, found.st_ino):
            path.unlink()
            return True
    return False
