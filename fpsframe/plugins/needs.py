"""What RUN has asked for, and the `Host` that provides it."""

import ctypes
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple, Protocol

from numpy.typing import NDArray

from ..processinfo.record import Status
from ..streams.catalog import StreamInfo
from ..streams.loans import Loan
from ..streams.mapping import Mapping as StreamMapping
from ..streams.port import Port, Stamp
from ..streams.stacks import Table
from .step import Step


class Host(Protocol):
    """What does the step, and so knows where the data is."""

    record: ctypes.Structure
    status: Status
    kept: dict[object, Any]

    def info(self, name: str) -> StreamInfo: ...
    def read(self, name: str) -> tuple[NDArray[Any], int]: ...
    def left_in(self, name: str) -> NDArray[Any] | None: ...
    def say(self, text: str) -> None: ...
    def progress(self, done: int, total: int) -> None: ...


class Input(NamedTuple):
    key: str
    source: StreamInfo
    array: NDArray[Any]
    converts: bool  # RUN chose the dtype, so the stream's own may change
    stamp: Stamp
    loan: Loan | None


class Output(NamedTuple):
    key: str
    suffix: str
    array: NDArray[Any]
    published: Literal["each step", "once", "by the step", "at the end"]
    port: Port
    table: Table | None = None
    scratch: StreamMapping | None = None  # takes an outlet's frames until it has a stream
    keywords: int = 0  # that its stream must have room for

    def point_at(self, port: Port) -> None:
        ctypes.pointer(self.port)[0] = port


class Recipe(NamedTuple):
    """How to make the step again when one of the streams that it was built from changes."""

    build: Callable[..., Step]
    keys: tuple[str, ...]
    counters: Mapping[str, str]
