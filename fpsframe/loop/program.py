"""One call of a module's RUN, wired to the loop; and the swapping of its step."""

import ctypes
import threading
import time

from ..errors import FpsError, explain
from ..parameters.schema import attribute, slot_code
from ..plugins.module import Module
from ..plugins.run import Host, Run, Step
from ..streams.catalog import stream_info
from .inputs import Tap
from .outputs import Outputs
from .stage import Calls, Feed, Sink, Stage


class BoundStep:
    def __init__(self, step: Step, record: ctypes.Structure) -> None:
        self.close = step.close
        try:
            self._bounds = step.bind(record)
        except BaseException:
            step.close()
            raise
        self._calls = Calls(*(bound.address for bound in self._bounds))
        self.address = ctypes.addressof(self._calls)

    @property
    def error(self) -> BaseException | None:
        return next((bound.error for bound in self._bounds if bound.error), None)


class Program:
    def __init__(self, module: Module, run: Run, step: Step, host: Host, stage: Stage) -> None:
        self.run, self._host, self._stage = run, host, stage
        self._steps = [BoundStep(step, host.record)]  # two during a swap
        self.live_keys = [key for key in run.keys_read if module.params[key].live]
        self._rebuilder: threading.Thread | None = None
        self.looping = False

        self.taps = [
            Tap(key, source, array, calibration=index > 0)
            for index, (key, source, array) in enumerate(run.inputs)
        ]
        trigger = run["procinfo.triggersname"]
        if trigger and not (self.taps and self.taps[0].source.name == trigger):
            source = stream_info(trigger)
            self.taps.insert(0, Tap("procinfo.triggersname", source, None, calibration=False))
        if self.taps:
            self.taps[0].mapping.port.preferred_semaphore = run.preferred_semaphore
            host.status.trigger = self.taps[0].source.name.encode()

        stage.calls = self._steps[0].address
        stage.returns_on_change, stage.pace = bool(self.live_keys), 0
        if run.pacing:
            key, seconds = run.pacing
            field = getattr(type(host.record), attribute(key))
            stage.pace, stage.pace_nanoseconds = stage.record + field.offset, seconds * 1e9
            stage.pace_is_real = slot_code(module.params[key]) == "d"

    def wire(self, outputs: Outputs) -> None:
        """Point the loop at the streams as they are now. The loop must not be running."""
        run, stage = self.run, self._stage
        named = [(run[out.key] + out.suffix, out) for out in run.outputs if run[out.key]]
        read = {source.inode: key for key, source in run.built_from.items()}
        outputs.attach(named, read | {tap.mapping.inode: tap.key for tap in self.taps})
        sinks = [
            Sink(ctypes.addressof(out.port), out.array.ctypes.data)
            for _, out in named
            if out.array is not None
        ]
        self._feeds = (Feed * len(self.taps))(*(tap.feed() for tap in self.taps))
        self._sinks = (Sink * len(sinks))(*sinks)
        stage.feeds, stage.feed_count = ctypes.addressof(self._feeds), len(self._feeds)
        stage.sinks, stage.sink_count = ctypes.addressof(self._sinks), len(self._sinks)

    def rebuild_if_rewritten(self) -> None:
        """Start preparing a new step if a stream that this one was built from has changed."""
        if self._rebuilder and self._rebuilder.is_alive():
            return
        changed = []
        for old in self.run.built_from.values():
            try:
                new = stream_info(old.name)
            except (FpsError, OSError):
                return  # in the midst of being re-created, or gone: the step has its own copy
            if (new.inode, new.cnt0) != (old.inode, old.cnt0) and new.cnt0:
                changed.append(old.name)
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
        old = self._steps[-1]
        self._steps.append(new)
        self._stage.calls = new.address
        self.run.show_counters()
        self._host.say(f"adopted the new {what}")
        # A frame in progress keeps the old step, which is free once the loop has gone round.
        passes = self._stage.passes
        while self.looping and self._stage.passes < passes + 2:
            time.sleep(0.001)
        old.close()
        if not old.error:
            self._steps.remove(old)

    @property
    def error(self) -> BaseException | None:
        """What a Python step raised."""
        return next((step.error for step in tuple(self._steps) if step.error), None)

    def close(self) -> None:
        if self._rebuilder:
            self._rebuilder.join()
        self._steps[-1].close()
