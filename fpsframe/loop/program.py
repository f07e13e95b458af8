"""One call of a module's RUN, wired to the loop; and the swapping of its step."""

import ctypes
import os
import threading
from contextlib import suppress
from functools import partial

from ..errors import FpsError, explain
from ..native.bound import Bound
from ..parameters.schema import attribute, slot_code
from ..plugins.module import Module
from ..plugins.needs import Host
from ..plugins.run import Run
from ..plugins.step import Step
from ..streams.catalog import StreamInfo, stream_info
from ..streams.port import Stamp
from ..waits import wait_until
from .frame import publish_outputs
from .inputs import Tap
from .outputs import Outputs
from .stage import Feed, Sink, Stage


def _version(stream: StreamInfo) -> tuple[int, ...]:
    """The time too, since some file systems give a new file the inode of the old."""
    return stream.inode, stream.cnt0, stream.writetime_ns


class BoundStep:
    def __init__(self, step: Step, record: ctypes.Structure) -> None:
        self._bounds, self.close = step.bind(record), step.close
        self._calls = (ctypes.c_int64 * (len(self._bounds) + 1))(*(b.address for b in self._bounds))
        self.address = ctypes.addressof(self._calls)

    @property
    def error(self) -> BaseException | None:
        return next((bound.error for bound in self._bounds if bound.error), None)


class Program:
    def __init__(self, module: Module, run: Run, step: Step, host: Host, stage: Stage) -> None:
        self.run, self._host, self._stage = run, host, stage
        self._steps = [BoundStep(step, host.record)]  # two during a swap
        self._own_trigger = Bound(run.own_trigger) if run.own_trigger else None
        self.live_keys = [key for key in run.keys_read if module.params[key].live]
        self._action_keys = [key for key, param in module.params.items() if param.action]
        self._pace_is_real = bool(run.pacing and slot_code(module.params[run.pacing[0]]) == "d")
        followed = [
            run.built_from[key] for key in (run.recipe.keys if run.recipe else ()) if run[key]
        ]
        self._tried = {source.name: _version(source) for source in followed}
        self._rebuilder: threading.Thread | None = None
        self._swapping = threading.Lock()
        self.looping, self.last_word = False, ""

        trigger, self.taps = run["procinfo.triggersname"], []
        tap = partial(Tap, counts_when_blank=run.wakes_on_any_change)
        if run.followed:
            key, stamp = run.followed
            self.taps.append(tap(key, run.source(key), None, False, stamp, calibration=False))
        elif trigger and not (run.inputs and run.inputs[0].source.name == trigger):
            key, source = "procinfo.triggersname", stream_info(trigger)
            self.taps.append(tap(key, source, None, False, Stamp(), calibration=False))
        # A follower in a chain is never behind.
        every_frame = run["procinfo.everyframe"] and not (stage.follows or self.taps)
        self.taps += [
            tap(*item, calibration=index > 0, in_order=every_frame and index == 0)
            for index, item in enumerate(run.inputs)
        ]
        if self.taps:
            self.taps[0].mapping.port.preferred_semaphore = run.preferred_semaphore
            host.status.trigger = os.fsencode(self.taps[0].source.name)

    def wire(self, outputs: Outputs) -> None:
        """Point the loop at this program, and at the streams as they are now."""
        run, stage = self.run, self._stage
        named = [(run[out.key] + out.suffix, out) for out in run.outputs if run[out.key]]
        read = {source.name: key for key, source in run.built_from.items()}
        outputs.attach(named, read | {tap.source.name: tap.key for tap in self.taps})
        sinks = [
            Sink(ctypes.addressof(out.port), out.array.ctypes.data)
            for _, out in named
            if out.published == "each step"
        ]
        self._feeds = (Feed * len(self.taps))(*(tap.feed() for tap in self.taps))
        self._sinks = (Sink * len(sinks))(*sinks)
        stage.feeds, stage.feed_count = ctypes.addressof(self._feeds), len(self._feeds)
        stage.sinks, stage.sink_count = ctypes.addressof(self._sinks), len(self._sinks)
        with self._swapping:
            stage.calls = self._steps[-1].address
        stage.returns_on_change, stage.pace = bool(self.live_keys or self._action_keys), 0
        if run.pacing:
            key, seconds = run.pacing
            stage.pace = self._address_of(key)
            stage.pace_nanoseconds, stage.pace_is_real = seconds * 1e9, self._pace_is_real
        stage.rate = self._address_of(run.rate_key) if run.rate_key else 0
        stage.wakes_on_any_change = run.wakes_on_any_change
        stage.own_trigger = self._own_trigger.address if self._own_trigger else 0
        stage.job = ctypes.addressof(run.status.progress) if run.finish else 0
        self._clear_set_up_progress()

    def _clear_set_up_progress(self) -> None:
        if not self.run.finish:  # or it is a job's
            self.run.progress(0, 0)

    def _address_of(self, key: str) -> int:
        return int(self._stage.record + getattr(type(self._host.record), attribute(key)).offset)

    def do_last_act(self) -> None:
        act, self.run.last_act = self.run.last_act, None
        outcome = act and act()
        if isinstance(outcome, str):
            self.last_word = outcome
        elif outcome:
            publish_outputs(ctypes.addressof(self._stage))

    def finish_job(self, outputs: Outputs) -> str:
        assert self.run.finish
        self.do_last_act()
        last_word = self.run.finish()
        self.run.outputs[:] = (
            out._replace(published="once") if out.published == "at the end" else out
            for out in self.run.outputs
        )
        self.wire(outputs)
        return last_word

    def do_actions(self) -> None:
        for key in filter(self.run.current, self._action_keys):
            if key in self.run.actions and self.run.actions[key]():
                publish_outputs(ctypes.addressof(self._stage))
            self.run.report(key, False)
        while self.run.errands:
            if self.run.errands.pop(0)():
                publish_outputs(ctypes.addressof(self._stage))

    def rebuild_if_rewritten(self) -> None:
        """Start preparing a new step if a stream that this one was built from has changed."""
        if self._rebuilder and self._rebuilder.is_alive():
            return
        changed = []
        for name, tried in self._tried.items():
            # While one is gone or still blank, the step has its own copy.
            with suppress(FpsError, OSError):
                if (now := stream_info(name)).cnt0 and _version(now) != tried:
                    self._tried[name] = _version(now)
                    changed.append(name)
        if changed:
            self._rebuilder = threading.Thread(target=self._rebuild, args=[changed], daemon=True)
            self._rebuilder.start()

    def _rebuild(self, names: list[str]) -> None:
        what = " and ".join(map(repr, names))
        try:
            new = BoundStep(self.run.build(), self._host.record)
        except Exception as error:
            self._host.say(f"refused the new {what} and kept the old: {explain(error)}")
            return
        with self._swapping:
            old = self._steps[-1]
            self._steps.append(new)
            self._stage.calls = new.address
        self.run.show_counters()
        self._clear_set_up_progress()
        self._host.say(f"adopted the new {what}")
        # A frame in progress keeps the old step, which is free once the loop has gone round.
        passes = self._stage.passes
        wait_until(lambda: not self.looping or self._stage.passes >= passes + 2, None)
        old.close()
        if not old.error:
            self._steps.remove(old)

    @property
    def error(self) -> BaseException | None:
        """What a Python step or trigger raised."""
        callers = (*self._steps, self._own_trigger)
        return next((caller.error for caller in callers if caller and caller.error), None)

    def settle(self) -> None:
        """Wait for a step that is being prepared."""
        if self._rebuilder:
            self._rebuilder.join()

    def close(self) -> None:
        self.settle()
        self._steps[-1].close()
