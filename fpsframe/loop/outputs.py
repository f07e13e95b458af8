"""Ties a step's outputs to streams, of which it must be the only RUN to write."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from ..errors import BadFile, FpsError, Refused
from ..plugins.needs import Output
from ..streams.catalog import stream_path
from ..streams.mapping import KEYWORD_SLOTS, Mapping, create_mapping, new_header, open_mapping
from ..streams.ownership import own, why_unreplaceable
from ..streams.writing import publish


class Outputs:
    """The streams that this process writes."""

    def __init__(self, say: Callable[[str], None]) -> None:
        self._say = say
        self._locks: dict[int, int] = {}  # descriptors by inode
        self._mappings: dict[Path, Mapping] = {}

    def include(self, inode: int) -> bool:
        return inode in self._locks

    def are_current(self) -> bool:
        return all(held.is_at(path) for path, held in tuple(self._mappings.items()))

    def serve_spools(self) -> None:
        for mapping in self._mappings.values():
            mapping.spool.serve()

    def attach(self, wanted: Sequence[tuple[str, Output]], read: dict[str, str]) -> None:
        """Reuse or create each named stream, and point its output's port at it.

        `read` has the keys of the streams that are read, by name. Nothing is created or
        replaced unless all can be had.
        """
        inputs = {os.path.realpath(stream_path(name)): key for name, key in read.items()}
        paths = [stream_path(name) for name, _ in wanted]
        reasons = [reason for path in paths if (reason := self._reserve(path, inputs))]
        reasons += [
            f"{path} would be written twice" for path in set(paths) if paths.count(path) > 1
        ]
        if reasons:
            raise Refused("the outputs cannot be written", reasons)
        mappings = {}
        for path, (_, output) in zip(paths, wanted, strict=True):
            if output.published == "at the end":
                continue  # until then, an older result stays
            mapping = mappings[path] = self._fitting(path, output) or self._create(path, output)
            if mapping.header.write:
                self._say(f"{path.name} was left in mid-frame: it holds zeros until the next")
                mapping.pixels.fill(0)
                mapping.header.write = 0
            mapping.spool.serve()
            output.point_at(mapping.port)
            if output.published == "once":
                publish(mapping.address, output.array.ctypes.data, 0, 0, 0, 0)
        self._mappings = mappings
        for inode in self._locks.keys() - {mapping.inode for mapping in mappings.values()}:
            os.close(self._locks.pop(inode))

    def _reserve(self, path: Path, inputs: dict[str, str]) -> str | None:
        if key := inputs.get(os.path.realpath(path)):
            return f"writing {path} would overwrite {key}"
        try:
            if path.stat().st_ino not in self._locks:
                descriptor = own(path)
                self._locks[os.fstat(descriptor).st_ino] = descriptor
        except (FileNotFoundError, BadFile):
            pass
        except Refused as refusal:
            return str(refusal)
        return why_unreplaceable(path)

    def _fitting(self, path: Path, output: Output) -> Mapping | None:
        with suppress(FileNotFoundError):
            mapping, array = open_mapping(path), output.array
            has_room = len(mapping.keywords) >= output.keywords
            if has_room and (mapping.shape, mapping.dtype) == (array.shape, array.dtype):
                return mapping
            self._say(
                f"replacing {path.name}, {mapping.dtype} {mapping.shape}, "
                f"by {array.dtype} {array.shape}{'' if has_room else ', with more keywords'}"
            )
        return None

    def _create(self, path: Path, output: Output) -> Mapping:
        slots = max(output.keywords, KEYWORD_SLOTS)
        header = new_header(output.array.shape, output.array.dtype, keyword_slots=slots)
        # Of two that start at once, the first to make it or the first to lock it wins.
        with (
            suppress(FileExistsError),
            create_mapping(path, header, replace=self._may_replace(path)),
        ):
            pass
        if reason := self._reserve(path, {}):
            raise Refused("the outputs cannot be written", [reason])
        if not (mapping := self._fitting(path, output)):
            raise FpsError(f"{path} was replaced by another process as it was being created")
        return mapping

    def _may_replace(self, path: Path) -> bool:
        try:
            return path.stat().st_ino in self._locks
        except FileNotFoundError:
            return path.is_symlink()

    def close(self) -> None:
        while self._locks:
            os.close(self._locks.popitem()[1])
