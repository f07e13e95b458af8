"""An FPS's file, `NAME.fpsf`. docs/formats.md gives its bytes."""

import ctypes
import mmap
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .. import drafts, folder
from ..errors import BadFile, BadInput
from ..formats import Format, TwoCopies, whole_words
from .param import Value
from .schema import Schema, State, attribute, from_slot, record_type, to_slot

SUFFIX = ".fpsf"
FORMAT = Format("an fpsframe parameter block", b"FPSF-FPS", 1)
MAX_SCHEMA_BYTES = 16 * 2**20
_HEADER = struct.Struct("16sQ")  # the preamble, and the schema's length


def block_path(name: str) -> Path:
    return folder.shared_folder() / (folder.check_fps_name(name) + SUFFIX)


def fps_names() -> list[str]:
    return folder.names_with(SUFFIX, folder.shared_folder())


def block_paths() -> list[Path]:
    """Of all that look like blocks, even with names that no FPS may have."""
    return [folder.shared_folder() / (name + SUFFIX) for name in fps_names()]


def _offsets(schema: Schema, schema_bytes: int) -> tuple[int, int, int]:
    """Of the committed state, of RUN's record, and of the end."""
    state = _HEADER.size + whole_words(schema_bytes)
    record = state + TwoCopies.size(schema.capacity)
    return state, record, record + whole_words(schema.record.size)


class Block:
    """Reading needs no lock and runs no code. Whoever commits must hold the writer lock."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self._memory, self.inode = FORMAT.open(path, _HEADER.size)
        except FileNotFoundError:
            raise folder.missing("FPS", path, SUFFIX) from None
        self.size = len(self._memory)
        _, schema_bytes = _HEADER.unpack_from(self._memory)
        with self._parsing():
            text_end = _HEADER.size + min(schema_bytes, MAX_SCHEMA_BYTES)
            self.schema = Schema.from_bytes(self._memory[_HEADER.size : text_end])
        state_at, self._record_at, end = _offsets(self.schema, schema_bytes)
        if self.size != end:
            raise BadFile(f"{path} is truncated or damaged: {self.size} bytes, not {end}")
        self.copies = TwoCopies(self._memory, state_at, self.schema.capacity)
        self._cached: tuple[int, State] | None = None

    @classmethod
    def create(cls, path: Path, schema: Schema, state: State, *, replace: bool) -> "Block":
        if len(text := schema.to_bytes()) > MAX_SCHEMA_BYTES:
            raise BadInput(f"the declarations are over the limit of {MAX_SCHEMA_BYTES:,} bytes")
        state_at, record_at, end = _offsets(schema, len(text))
        with drafts.new_shared_file(path, end, replace=replace) as (memory, _):
            memory.write(_HEADER.pack(FORMAT.preamble, len(text)) + text)
            TwoCopies(memory, state_at, schema.capacity).commit(schema.encode(state))
            fill_record(schema, state, memory, record_at)
        return cls(path)

    @contextmanager
    def _parsing(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError, struct.error):
            raise BadFile(f"{self.path} is truncated or damaged") from None

    @property
    def state(self) -> State:
        if self._cached is None or self._cached[0] != self.copies.generation:
            generation, data = self.copies.read()
            with self._parsing():
                self._cached = generation, self.schema.decode(data)
        return self._cached[1]

    def commit(self, state: State) -> None:
        self._cached = self.copies.commit(self.schema.encode(state)), state

    def run_outputs(self) -> dict[str, Value]:
        numbers = self.schema.record.unpack_from(self._memory, self._record_at)
        with self._parsing():
            return {
                key: from_slot(param, number)
                for (key, param), number in zip(self.schema.slots.items(), numbers, strict=True)
                if not param.is_stored
            }

    def request(self, action: str) -> None:
        record = record_type(self.schema.slots).from_buffer(self._memory, self._record_at)
        setattr(record, attribute(action), True)

    def fresh_record(self) -> ctypes.Structure:
        """For RUN alone: the structure that its step reads values from and writes outputs to."""
        return fill_record(self.schema, self.state, self._memory, self._record_at)


def fill_record(
    schema: Schema, state: State, memory: mmap.mmap | bytearray, offset: int
) -> ctypes.Structure:
    numbers = (to_slot(p, state.values.get(key, p.default)) for key, p in schema.slots.items())
    schema.record.pack_into(memory, offset, *numbers)
    return record_type(schema.slots).from_buffer(memory, offset)
