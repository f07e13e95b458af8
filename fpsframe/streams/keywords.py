"""A stream's keywords, as a dictionary that reads and writes shared memory."""

import ctypes
import numbers
import time
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from itertools import takewhile, zip_longest

from ..errors import BadInput, UnknownKey, did_you_mean
from .layout import KEYWORD_BYTES, KeywordRecord

KeywordValue = int | float | str
Commented = tuple[KeywordValue, str]
Records = ctypes.Array[KeywordRecord]

# One byte of each field stays NUL, since pyMilk reads past a full one.
MAX_TEXT_BYTES = 15
MAX_COMMENT_BYTES = 79
_TYPES = (b"L", b"D", b"S")
# Stands in a record's `cnt`, which milk does not use, while we change it. No text has these bytes.
_CHANGING_BYTES = b"\xff\xfe\x00WRITE"
_CHANGING = ctypes.c_uint64.from_buffer_copy(_CHANGING_BYTES).value
_PATIENCE_SECONDS = 0.2  # after that, its writer is taken to have died


def _encoded(text: str, limit: int, what: str) -> bytes:
    raw = text.encode()
    if len(raw) > limit or b"\0" in raw:
        raise BadInput(f"{what} {text!r} does not fit: it may have {limit} bytes, and no NUL")
    return raw


def _decoded(raw: bytes) -> str:
    return raw.decode(errors="replace")


def keyword_record(name: str, value: KeywordValue | Commented) -> KeywordRecord:
    value, comment = value if isinstance(value, tuple) else (value, "")
    if not name:
        raise BadInput("a keyword needs a name")
    record = KeywordRecord(
        name=_encoded(name, MAX_TEXT_BYTES, "keyword name"),
        comment=_encoded(comment, MAX_COMMENT_BYTES, f"{name}'s comment"),
    )
    if isinstance(value, str):
        record.type, record.value.S = b"S", _encoded(value, MAX_TEXT_BYTES, f"{name}'s value")
    elif isinstance(value, numbers.Integral) and -(2**63) <= int(value) < 2**63:
        record.type, record.value.L = b"L", int(value)
    elif isinstance(value, numbers.Real) and not isinstance(value, numbers.Integral):
        record.type, record.value.D = b"D", float(value)
    else:
        raise BadInput(f"keyword {name} takes a 64-bit integer, a float or text, not {value!r}")
    return record


def settled(read: Callable[[], bytes]) -> bytes:
    """A reading in which no record is half changed. milk's writers give no sign of that."""
    give_up, before = time.monotonic() + _PATIENCE_SECONDS, read()
    while True:
        now = read()
        if now == before and (_CHANGING_BYTES not in now or time.monotonic() > give_up):
            return now
        before = now


def _replace(record: KeywordRecord, new: KeywordRecord) -> None:
    if bytes(record) != bytes(new) or record.cnt:
        marked = KeywordRecord.from_buffer_copy(new)
        marked.cnt = record.cnt = _CHANGING
        ctypes.memmove(ctypes.byref(record), ctypes.byref(marked), ctypes.sizeof(marked))
        record.cnt = 0


def _value(record: KeywordRecord) -> KeywordValue:
    value: int | float | bytes = getattr(record.value, record.type.decode())
    return _decoded(value) if isinstance(value, bytes) else value


class Keywords(MutableMapping[str, KeywordValue]):
    """`keywords["EXPTIME"] = 0.001`, or `= (0.001, "seconds")` with a comment."""

    def __init__(self, records: Callable[[], Records]) -> None:
        self._records = records

    def _used(self) -> dict[str, KeywordRecord]:
        copy = settled(lambda: bytes(self._records()))
        records = (KeywordRecord * (len(copy) // KEYWORD_BYTES)).from_buffer_copy(copy)
        named = takewhile(lambda record: record.name, records)
        return {_decoded(record.name): record for record in named if record.type in _TYPES}

    def _record(self, name: str) -> KeywordRecord:
        used = self._used()
        if name not in used:
            raise UnknownKey(f"no keyword {name!r}{did_you_mean(name, used)}")
        return used[name]

    def _store(self, wanted: Sequence[KeywordRecord]) -> None:
        records = self._records()
        if len(wanted) > len(records):
            raise BadInput(f"the stream has room for {len(records)} keywords, not {len(wanted)}")
        # Readers stop at the first empty name, so there may be no gap.
        for record, new in zip_longest(records, wanted, fillvalue=KeywordRecord(type=b"N")):
            _replace(record, new)

    @property
    def slots(self) -> int:
        return len(self._records())

    def replace(self, keywords: Mapping[str, KeywordValue | Commented]) -> None:
        """Make these the only keywords."""
        self._store([keyword_record(name, value) for name, value in keywords.items()])

    def commented(self) -> dict[str, Commented]:
        return {name: (_value(one), _decoded(one.comment)) for name, one in self._used().items()}

    def comment(self, name: str) -> str:
        return _decoded(self._record(name).comment)

    def __getitem__(self, name: str) -> KeywordValue:
        return _value(self._record(name))

    def __setitem__(self, name: str, value: KeywordValue | Commented) -> None:
        used, record = self._used(), keyword_record(name, value)
        if name in used and not isinstance(value, tuple):
            record.comment = used[name].comment
        self._store(list((used | {name: record}).values()))

    def __delitem__(self, name: str) -> None:
        self._record(name)
        self._store([record for key, record in self._used().items() if key != name])

    def __iter__(self) -> Iterator[str]:
        return iter(self._used())

    def __len__(self) -> int:
        return len(self._used())

    def __repr__(self) -> str:
        return repr(dict(self))
