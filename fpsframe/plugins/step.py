"""`Step`: the work for each frame, which RUN returns."""

import ctypes
from collections.abc import Callable
from typing import Any, Self

from ..native.bound import Bound


class Step:
    """`function(p, *arguments)`, done for each frame; `p` has the parameters as attributes.

    The function fills its outputs in place, and may return False to publish nothing. If it is
    compiled, no Python runs between a frame and its result.
    """

    def __init__(self, function: Callable[..., bool | None], *arguments: Any) -> None:
        self.calls = [(function, arguments)]
        self.resources: list[Any] = []

    def then(self, function: Callable[..., None], *arguments: Any) -> Self:
        """Add work that can wait until the outputs are published."""
        self.calls.append((function, arguments))
        return self

    def holding(self, resource: Any) -> Self:
        """Keep something alive while this step is in use, and `close()` it afterwards."""
        self.resources.append(resource)
        return self

    def bind(self, record: ctypes.Structure) -> list[Bound]:
        """A step that cannot be bound is closed."""
        try:
            return [Bound(function, record, *arguments) for function, arguments in self.calls]
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        while self.resources:
            self.resources.pop().close()
