"""`procinfo.restart`: a small parent process that starts RUN again when it dies."""

import itertools
import signal
import subprocess
import sys
import time
from contextlib import suppress

from ..errors import FpsError
from ..plugins.chains import chain_of
from ..plugins.instance import Instance
from ..processes import STOP_SIGNALS
from ..processinfo.record import Record
from ..waits import wait_until
from .control import command
from .log import stamped

KEPT = "kept"
_FIRST_DELAY_SECONDS, _LONGEST_DELAY_SECONDS = 0.25, 30.0
_HEALTHY_AFTER_SECONDS = 60.0


def wants_keeper(instance: Instance) -> bool:
    return any(member.block.state.values.get("procinfo.restart") for member in chain_of(instance))


def keep(instance: Instance, options: list[str]) -> int:
    return _Keeper(instance).keep([*command(instance, "run"), *options, KEPT])


class _Keeper:
    def __init__(self, instance: Instance) -> None:
        self._infos = [member.run_info for member in chain_of(instance)]
        self._records: list[Record] = []
        self._child: subprocess.Popen[bytes] | None = None
        self._signalled = False
        for number in STOP_SIGNALS:
            signal.signal(number, self._on_signal)

    def _on_signal(self, number: int, _: object) -> None:
        self._signalled = True
        if self._child and number == signal.SIGTERM:  # a terminal sends the others to both of us
            self._child.send_signal(number)

    def keep(self, words: list[str]) -> int:
        """Until RUN ends cleanly or is called off. One that never got going is not tried again."""
        delay = 0.0
        for restart in itertools.count(1):
            began = time.monotonic()
            child = self._child = subprocess.Popen(words)
            child.wait()
            self._records = [info.record for info in self._infos if info.pid == child.pid]
            got_going = restart > 1 or any(record.status.looping_since for record in self._records)
            if not got_going or self._is_called_off() or self._infos[0].state == "stopped":
                break
            delay = 0 if time.monotonic() - began > _HEALTHY_AFTER_SECONDS else 2 * delay
            delay = min(max(delay, _FIRST_DELAY_SECONDS), _LONGEST_DELAY_SECONDS)
            if not self._back_off(f"restart {restart} is due after {delay:g} s", delay):
                break
        return child.returncode

    def _is_called_off(self) -> bool:
        """By a signal, by a stop, or because the record is no longer our child's."""
        with suppress(FpsError):
            if self._records and self._infos[0].record is self._records[0]:
                return self._signalled or any(record.status.called_off for record in self._records)
        return True

    def _back_off(self, notice: str, delay: float) -> bool:
        print(stamped("keeper", f"RUN died: {notice}"), file=sys.stderr)
        endings = [record.message for record in self._records]
        for record, ending in zip(self._records, endings, strict=True):
            record.message = f"{notice}; {ending}" if ending else notice
        called_off = wait_until(self._is_called_off, delay)
        for record, ending in zip(self._records, endings, strict=True):
            record.message = ending
        return not called_off
