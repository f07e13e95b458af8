"""What `up` has done for one file, so that `down` undoes that and no more."""

import fcntl
import hashlib
import json
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from .. import drafts, folder
from ..errors import BadFile
from ..parameters import block
from ..streams import layout

FORMAT_VERSION = 1
_MOST_BYTES = 64 * 2**20
_STREAM = layout.SUFFIX
_FPS = f"{block.SUFFIX}-module"  # unlike the block, it lasts as long as the FPS


def _stamp(file: str) -> int | None:
    with suppress(FileNotFoundError):
        return (folder.shared_folder() / file).lstat().st_ino
    return None


@dataclass
class Ledger:
    file: str
    format: int = FORMAT_VERSION
    streams: list[str] = field(default_factory=list)  # that it created, or its loops did
    fps: list[str] = field(default_factory=list)  # that it created
    started: list[str] = field(default_factory=list)  # in order, whoever created them
    keys: dict[str, list[str]] = field(default_factory=dict)  # that the file set, for each FPS
    stamps: dict[str, int | None] = field(default_factory=dict)  # of the files behind the names

    @staticmethod
    def path_for(file: Path) -> Path:
        digest = hashlib.blake2b(os.fsencode(file), digest_size=6).hexdigest()
        return folder.shared_folder() / f"{digest}.fpsf-pipeline"

    @classmethod
    def of(cls, file: Path) -> "Ledger":
        path = cls.path_for(file)
        try:
            with suppress(FileNotFoundError):
                ledger = cls(**json.loads(folder.read_end(path, _MOST_BYTES)))
                if ledger.format != FORMAT_VERSION:
                    raise ValueError(f"it has format {ledger.format}")
                ledger._forget_what_was_replaced()
                return ledger
        except (ValueError, TypeError, AttributeError, RecursionError) as error:
            raise BadFile(f"cannot read {path}", [str(error)]) from None
        return cls(str(file))

    def _forget_what_was_replaced(self) -> None:
        """Another stream or FPS of the same name is someone else's."""

        def same(names: Iterable[str], suffix: str) -> list[str]:
            return [n for n in names if self.stamps.get(n + suffix) == _stamp(n + suffix)]

        self.streams, self.fps = same(self.streams, _STREAM), same(self.fps, _FPS)
        self.started = same(self.started, _FPS)
        self.keys = {name: self.keys[name] for name in same(self.keys, _FPS)}

    def save(self) -> None:
        files = [name + _STREAM for name in self.streams] + [name + _FPS for name in self.keys]
        self.stamps = {file: _stamp(file) for file in files}
        path, text = self.path_for(Path(self.file)), json.dumps(asdict(self)).encode()
        if self.streams or self.fps or self.started or self.keys:
            with drafts.new_shared_file(path, len(text), replace=True) as (memory, _):
                memory.write(text)
        else:
            path.unlink(missing_ok=True)


@contextmanager
def one_at_a_time(say: Callable[[str], None]) -> Iterator[None]:
    """Two `up` at once would each undo the other's work."""
    descriptor = os.open(folder.shared_folder(), os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            say("waiting for another `fps up` or `fps down` to finish")
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
