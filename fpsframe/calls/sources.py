"""Where the inputs of `fps call` come from: streams, files, and a series of frames."""

import ctypes
import math
import os
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..processinfo.record import Status
from ..streams import files, rows
from ..streams.catalog import StreamInfo, stream_info
from ..streams.series import Series, cube_series, folder_series
from ..streams.stream import Stream

_BATCH_PIXELS = 2**20


class Sources(ExitStack):
    """The `Host` of a call. Files have absolute paths; any other name is a stream's.

    With more `ranks` than one, an image may be too large to read just to learn its shape.
    """

    def __init__(
        self, say: Callable[[str], None], progress: Callable[[int, int], None], ranks: int = 1
    ) -> None:
        super().__init__()
        self._say, self._progress, self._ranks = say, progress, ranks
        self._images: dict[str, NDArray[Any]] = {}
        self._series: dict[str, Series] = {}
        self._assumed: dict[str, StreamInfo] = {}
        self.record: ctypes.Structure
        self.status = Status()
        self.kept: dict[object, Any] = {}

    def series_in(self, name: str) -> Series | None:
        if not os.path.isabs(name):
            return None
        path = Path(name)
        series = folder_series(path) if path.is_dir() else cube_series(path, self)
        if series and self._ranks > 1:
            if series.names:
                series.like = rows.describe(path / series.names[0]) or series.like
            elif cube := rows.describe(path):
                series.like = cube._replace(shape=cube.shape[1:])
        return series

    def assume(self, name: str, data: NDArray[Any]) -> None:
        """Let this stand for a file or a stream, which may be on another host."""
        self._images[name] = data
        self._assumed[name] = StreamInfo(name, data.shape, data.dtype.name, 1)

    def assume_whole(self, series: Series) -> None:
        """Describe a cube without reading it."""
        name = str(series.path)
        self._images.pop(name, None)
        self._assumed[name] = StreamInfo(name, (series.count, *series.shape), series.dtype, 1)

    def assume_frames(self, series: Series, in_batches: bool) -> None:
        """Let the series stand for one of its frames, or for a batch of them."""
        shape = series.shape
        if in_batches and len(shape) == 2:
            share = math.ceil(series.count / self._ranks)
            shape = (min(share, max(_BATCH_PIXELS // math.prod(shape), 1)), *shape)
        name = str(series.path)
        self._assumed[name] = StreamInfo(name, shape, series.dtype, 1)
        self._series[name] = series

    def info(self, name: str) -> StreamInfo:
        if name in self._assumed:
            return self._assumed[name]
        if not os.path.isabs(name):
            return stream_info(name)
        if self._ranks > 1 and (found := rows.describe(Path(name))):
            return StreamInfo(name, *found, 1)
        data, cnt0 = self.read(name)
        return StreamInfo(name, data.shape, data.dtype.name, cnt0)

    def read(self, name: str) -> tuple[NDArray[Any], int]:
        if name in self._series:
            return np.broadcast_to(self._series[name].frame(0), self._assumed[name].shape), 1
        if name not in self._images:
            if not os.path.isabs(name):
                with Stream(name) as stream:
                    return stream.read(), stream.seen
            is_folder = os.path.isdir(name)
            image = folder_series(Path(name)).stacked() if is_folder else files.read_image(name)[0]
            self._images[name] = image
        return self._images[name], 1

    def left_in(self, name: str) -> None:
        """A call's result must not depend on an earlier one's."""

    def say(self, text: str) -> None:
        self._say(text)

    def progress(self, done: int, total: int) -> None:
        self._progress(done, total)
