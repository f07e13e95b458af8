"""What a RUN process looks after beside the loop, ten times a second, in another thread."""

from collections.abc import Callable

from ..processinfo.record import ORDER_PAUSE, Status
from ..processinfo.scheduling import SpinSeat
from .inputs import Tap
from .outputs import Outputs
from .program import Program
from .stage import Stage

_STUCK_AFTER_ROUNDS = 5
_SEAT_KEPT_FOR_ROUNDS = 20


class Housekeeping:
    def __init__(
        self,
        stage: Stage,
        status: Status,
        outputs: Outputs,
        seat: SpinSeat | None,
        say: Callable[[str], None],
    ) -> None:
        self._stage, self._status, self._outputs = stage, status, outputs
        self._seat, self._say = seat, say
        self._troubles: dict[str, str | None] = {}
        self._flags: dict[str, tuple[int, int]] = {}  # cnt0, and for how many rounds
        self._overruns = (0, 0)
        self._loopcnt = self._idle_rounds = 0

    def round(self, program: Program, wants_seat: bool) -> None:
        if not self._outputs.are_current() or any(tap.successor() for tap in program.taps):
            self._stage.interrupt = True
        for tap in program.taps:
            self._report(tap.source.name, self._trouble(tap))
        self._outputs.serve_spools()
        self.share_seat(wants_seat)
        self._report_overruns()
        for watcher in program.run.watchers:
            watcher()
        program.rebuild_if_rewritten()  # last, or older news could take the place of its verdict
        if program.run.errands or program.run.is_outdated:
            self._stage.interrupt = True

    def share_seat(self, wanted: bool) -> None:
        """A loop that has nothing to do leaves its seat to one that has."""
        if self._seat is None:
            return
        loopcnt = self._status.loopcnt
        self._idle_rounds = self._idle_rounds + 1 if loopcnt == self._loopcnt else 0
        self._loopcnt = loopcnt
        if wanted and self._idle_rounds < _SEAT_KEPT_FOR_ROUNDS:
            self._stage.may_spin = self._seat.take()
        else:
            self._stage.may_spin = False
            self._seat.leave()

    def _trouble(self, tap: Tap) -> str | None:
        if not tap.is_current() and not tap.path.exists():
            return "is gone; keeping its last frame" if tap.calibration else "is gone; waiting"
        header = tap.mapping.header
        cnt0, rounds = self._flags.get(tap.key, (0, 0))
        rounds = rounds + 1 if header.write and header.cnt0 == cnt0 else 0
        self._flags[tap.key] = header.cnt0, rounds
        if rounds >= _STUCK_AFTER_ROUNDS:
            return "is stuck in mid-frame: its writer died or left the write flag up"
        return None

    def _report(self, name: str, trouble: str | None) -> None:
        if trouble != self._troubles.get(name):
            self._troubles[name] = trouble
            self._say(f"stream {name!r} {trouble or 'is back'}")

    def _report_overruns(self) -> None:
        status = self._status
        overruns = (status.exec_overruns, status.iter_overruns)
        if overruns != self._overruns:
            self._overruns = overruns
            counts = zip(overruns, ("execlimit", "iterlimit"), strict=True)
            passed = " and ".join(f"procinfo.{limit} {n} times" for n, limit in counts if n)
            self._say(f"{'paused: ' if status.control == ORDER_PAUSE else ''}passed {passed}")
