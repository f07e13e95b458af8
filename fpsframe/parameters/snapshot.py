"""`Snapshot`: an FPS's parameters at one moment, and the streams that they name."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from .param import Param, Value, is_input_stream, is_output_stream
from .schema import Message


class Snapshot(NamedTuple):
    """All from one commit. The outputs that RUN sets are not committed, and so not here."""

    module: str
    params: Mapping[str, Param]
    values: Mapping[str, Value]
    problems: tuple[Message, ...]
    notes: tuple[Message, ...]
    hidden: tuple[str, ...]

    @property
    def inputs(self) -> list[str]:
        """The streams that it reads, in the order declared."""
        return self._streams(is_input_stream)

    @property
    def outputs(self) -> list[str]:
        """The streams that it writes. RUN may write more, whose names begin with these."""
        return self._streams(is_output_stream)

    @property
    def trigger(self) -> str | None:
        """The stream whose frames start its steps; None if it keeps its own time."""
        mode = "procinfo.triggermode"
        if self.params[mode].choices[int(self.values[mode])] in ("immediate", "delay"):
            return None
        return str(self.values["procinfo.triggersname"]) or next(iter(self.inputs), None)

    def _streams(self, is_wanted: Callable[[Param], bool]) -> list[str]:
        names = (
            str(self.values[key])
            for key, param in self.params.items()
            # One that is declared invisible is still used; one that CONF hid is not.
            if is_wanted(param) and not (param.visible and key in self.hidden)
        )
        return list(dict.fromkeys(filter(None, names)))
