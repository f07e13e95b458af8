"""Ties a step's outputs to streams, of which it must be the only RUN to write."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from ..errors import BadFile, FpsError, Refused
from ..folder import is_file_at
from ..plugins.run import Output
from ..streams.catalog import stream_path
from ..streams.mapping import Mapping, create_mapping, new_header, open_mapping
from ..streams.ownership import own


class Outputs:
    """The streams that this process writes."""

    def __init__(self, say: Callable[[str], None]) -> None:
        self._say = say
        self._locks: dict[int, int] = {}  # descriptors by inode
        self._mappings: dict[Path, Mapping] = {}

    def are_current(self) -> bool:
        return all(is_file_at(path, held.inode) for path, held in tuple(self._mappings.items()))

    def attach(self, wanted: Sequence[tuple[str, Output]], inputs: dict[int, str]) -> None:
        """Reuse or create each named stream, and point its output's port at it.

        `inputs` has the keys of the streams that are read, by inode. Nothing is created or
        replaced unless all can be had.
        """
        paths = [stream_path(name) for name, _ in wanted]
        reasons = [reason for path in paths if (reason := self._reserve(path, inputs))]
        reasons += [
            f"{path} would be written twice" for path in set(paths) if paths.count(path) > 1
        ]
        if reasons:
            raise Refused("the outputs cannot be written", reasons)
        mappings = {}
        for path, (_, output) in zip(paths, wanted, strict=True):
            mapping = mappings[path] = self._fitting(path, output) or self._create(path, output)
            mapping.header.write = 0  # a writer that died may have left it up
            output.point_at(mapping.port)
        self._mappings = mappings
        for inode in self._locks.keys() - {mapping.inode for mapping in mappings.values()}:
            os.close(self._locks.pop(inode))

    def _reserve(self, path: Path, inputs: dict[int, str]) -> str | None:
        try:
            inode = path.stat().st_ino
            if inode in inputs:
                return f"writing {path} would overwrite {inputs[inode]}"
            if inode not in self._locks:
                descriptor = own(path)
                self._locks[os.fstat(descriptor).st_ino] = descriptor
        except FileNotFoundError:
            pass
        except Refused as refusal:
            return str(refusal)
        return None

    def _fitting(self, path: Path, output: Output) -> Mapping | None:
        with suppress(FileNotFoundError, BadFile):
            mapping = open_mapping(path)
            if (mapping.shape, mapping.dtype) == (output.shape, output.dtype):
                return mapping
            self._say(
                f"replacing {path.name}, {mapping.dtype} {mapping.shape}, "
                f"by {output.dtype} {output.shape}"
            )
        return None

    def _create(self, path: Path, output: Output) -> Mapping:
        header = new_header(output.shape, output.dtype)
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
