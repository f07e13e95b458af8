"""What `up` has done for one file, so that `down` undoes that and no more."""

import fcntl
import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from .. import folder
from ..errors import BadFile

FORMAT_VERSION = 1


@dataclass
class Ledger:
    file: str
    format: int = FORMAT_VERSION
    streams: list[str] = field(default_factory=list)  # that it created, or its loops did
    fps: list[str] = field(default_factory=list)  # that it created
    started: list[str] = field(default_factory=list)  # in order, whoever created them
    keys: dict[str, list[str]] = field(default_factory=dict)  # that the file set, for each FPS

    @staticmethod
    def path_for(file: Path) -> Path:
        digest = hashlib.blake2b(os.fsencode(file), digest_size=6).hexdigest()
        return folder.shared_folder() / f"{digest}.fpsf-pipeline"

    @classmethod
    def of(cls, file: Path) -> "Ledger":
        path = cls.path_for(file)
        try:
            with suppress(FileNotFoundError):
                ledger = cls(**json.loads(path.read_bytes()))
                if ledger.format != FORMAT_VERSION:
                    raise ValueError(f"it has format {ledger.format}")
                return ledger
        except (ValueError, TypeError) as error:
            raise BadFile(f"cannot read {path}", [str(error)]) from None
        return cls(str(file))

    def save(self) -> None:
        path, text = self.path_for(Path(self.file)), json.dumps(asdict(self)).encode()
        if self.streams or self.fps or self.started or self.keys:
            with folder.new_shared_file(path, len(text), replace=True) as (memory, _):
                memory.write(text)
        else:
            path.unlink(missing_ok=True)


@contextmanager
def one_at_a_time() -> Iterator[None]:
    """Two `up` at once would each undo the other's work."""
    descriptor = os.open(folder.shared_folder(), os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
