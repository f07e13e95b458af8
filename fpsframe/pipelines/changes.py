"""The steps from what is in the shared folder to what a plan says, each with its undoing."""

import copy
from collections.abc import Callable, Iterator, Set
from contextlib import ExitStack, suppress
from functools import partial

from ..errors import FpsError, NotFound, explain
from ..fps import FPS
from ..parameters.block import fps_names
from ..parameters.param import Value
from ..parameters.saved import given_values
from ..plugins.chains import AFTER
from ..streams.catalog import has_stream, remove_streams, stream_info, stream_names, stream_path
from ..streams.ownership import why_taken
from ..streams.stream import Stream
from ..streams.transfer import put
from .ledger import Ledger
from .order import writer_of, writes
from .plan import Plan, PlannedFps, PlannedStream, same_pixels

Say = Callable[[str], None]


def _made_by(fps: FPS) -> Iterator[str]:
    """The streams that its last process created, even if `up` did not start that one."""
    outputs, pid = tuple(fps.snapshot().outputs), fps.processinfo.pid
    for name in stream_names():
        with suppress(FpsError):
            if name.startswith(outputs) and stream_info(name).creator == pid:
                yield name


def _why_needed(stream: str) -> str | None:
    for name in fps_names():
        with suppress(FpsError, OSError):
            if (fps := FPS(name)).processinfo.is_live and stream in fps.snapshot().inputs:
                return f"{name} is reading it"
    return None


def retire(
    ledger: Ledger, names: list[str], streams: list[str], say: Say, *, spare: Set[str] = frozenset()
) -> None:
    """Undo what the ledger has for these FPS and streams."""
    for name in reversed(names):
        with suppress(NotFound):
            fps = FPS(name)
            if name in ledger.fps:
                streams = list(dict.fromkeys([*streams, *_made_by(fps)]))
                fps.remove(force=True)
                say(f"removed FPS {name}")
            elif name in ledger.started:
                fps.run_stop()
                say(f"stopped {name}")
        ledger.fps, ledger.started = (
            [n for n in row if n != name] for row in (ledger.fps, ledger.started)
        )
        ledger.keys.pop(name, None)
        ledger.save()
    for name in (name for name in streams if name not in spare):
        if reason := why_taken(stream_path(name)) or _why_needed(name):
            say(f"kept stream {name}: {reason}")
        elif has_stream(name):
            stream_path(name).unlink()
            say(f"removed stream {name}")
        ledger.streams = [other for other in ledger.streams if other != name]
    ledger.save()


def _given_values(fps: FPS) -> dict[str, Value]:
    return given_values(fps.params, fps.as_dict())


class Changes:
    """Each change registers its undoing on a stack, which `keep` empties."""

    def __init__(
        self, plan: Plan, ledger: Ledger, undoing: ExitStack, tmux: bool, say: Say
    ) -> None:
        self._undoing = undoing
        self._plan, self._ledger, self._tmux, self._say = plan, ledger, tmux, say
        self._changed_streams: set[str] = set()
        self._undoing.callback(copy.deepcopy(ledger).save)

    def _on_failure(self, description: str, undo: Callable[[], object]) -> None:
        def attempt() -> None:
            try:
                undo()
                self._say(f"undone: {description}")
            except (FpsError, OSError) as error:
                self._say(f"could not undo ({description}): {explain(error)}")

        self._undoing.callback(attempt)

    def _done(self, description: str, undo: Callable[[], object]) -> None:
        self._on_failure(description, undo)
        self._ledger.save()
        self._say(description)

    def apply(self, order: list[list[PlannedFps]]) -> None:
        plan, present = self._plan, set(fps_names())
        for name in present.intersection(self._ledger.started) - plan.fps.keys():
            self._stop(FPS(name))
        for chain in order:
            if any(self._needs_stop(fps) for fps in chain if fps.name in present):
                for name in present.intersection(fps.name for fps in chain):
                    self._stop(FPS(name))
        self._relink(present)
        for name, stream in plan.streams.items():
            self._provide(name, stream)
        for chain in order:
            changed = [self._configure(fps) for fps in chain]
            if chain[0].starts and (any(changed) or not self._has_done_its_job(chain[0])):
                self._start(chain)

    def _relink(self, present: set[str]) -> None:
        """Before any start, or a chain would take in members that are leaving it."""
        for name in present.intersection(self._ledger.keys):
            fps, planned = FPS(name), self._plan.fps.get(name)
            leaving = AFTER in self._differences(planned, fps) if planned else True
            if leaving and (leader := fps[AFTER]):
                self._stop(fps)
                fps[AFTER] = ""
                self._done(f"unchained {name}", partial(fps.update, {AFTER: leader}))

    def keep(self) -> None:
        """What the file no longer names goes last, since that cannot be undone."""
        self._undoing.pop_all()
        plan, ledger = self._plan, self._ledger
        unnamed = [
            name for name in ledger.streams if not (name in plan.streams or writer_of(plan, name))
        ]
        read = {name for fps in plan.fps.values() for name in fps.inputs.values()}
        dropped = [name for name in ledger.keys if name not in plan.fps]
        retire(ledger, dropped, unnamed, self._say, spare=read | plan.streams.keys())

    def _differences(self, planned: PlannedFps, fps: FPS) -> dict[str, Value]:
        """A key that has left the file goes back to its default; one never in it is left alone."""
        params, present = planned.module.params, fps.as_dict()
        left = {
            key: params[key].default for key in self._ledger.keys.get(fps.name, []) if key in params
        }
        return {
            key: value
            for key, value in (left | planned.values).items()
            if present.get(key) != value
        }

    def _needs_stop(self, planned: PlannedFps) -> bool:
        fps = FPS(planned.name)
        if fps.module != planned.source:
            return True
        if not planned.starts:
            return fps.name in self._ledger.started
        resized = (
            name
            for name, stream in self._plan.streams.items()
            if has_stream(name) and not stream.fits(stream_info(name))
        )
        locked = (k for k in self._differences(planned, fps) if not planned.module.params[k].live)
        return any(locked) or any(n in planned.values.values() for n in resized)

    def _stop(self, fps: FPS) -> None:
        was_live, in_tmux = fps.processinfo.is_live, fps.has_tmux_session()
        fps.run_stop()
        if was_live:
            self._done(f"stopped {fps.name}", lambda: FPS(fps.name).run_start(tmux=in_tmux))

    def _provide(self, name: str, planned: PlannedStream) -> None:
        wanted, image = planned
        undo: Callable[[], object] = stream_path(name).unlink
        if has_stream(name):
            old = Stream(name)
            if planned.fits(stream_info(name)) and (
                not image or writer_of(self._plan, name) or same_pixels(old.read(), image.data)
            ):
                return
            undo = partial(put, name, old.read(), old.keywords.commented())
        elif name not in self._ledger.streams:
            self._ledger.streams.append(name)
        if image:
            put(name, *image)
        else:
            Stream.create(name, wanted.shape, wanted.dtype)
        self._changed_streams.add(name)
        self._done(f"{'loaded' if image else 'created'} stream {name}", undo)

    def _configure(self, planned: PlannedFps) -> bool:
        name, ledger = planned.name, self._ledger
        if name in fps_names() and (old := FPS(name)).module != planned.source:
            remake = partial(FPS.create, name, old.source, _given_values(old))
            old.remove(force=True)
            self._done(f"removed FPS {name}, which had another module", remake)
        if name not in fps_names():
            fps = FPS.create(name, planned.source, planned.values)
            ledger.fps, ledger.keys[name] = [*ledger.fps, name], list(planned.values)
            self._done(f"created FPS {name}", partial(fps.remove, force=True))
            return True
        fps = FPS(name)
        differences, before = self._differences(planned, fps), _given_values(fps)
        ledger.keys[name] = list(planned.values)
        if differences:
            fps.update(differences)
            undo = partial(fps.update, {key: before[key] for key in differences if key in before})
            self._done(f"set {', '.join(differences)} of {name}", undo)
        return bool(differences)

    def _has_done_its_job(self, planned: PlannedFps) -> bool:
        """A module that runs once is not run again for the same inputs."""
        info = FPS(planned.name).processinfo
        done, total = info.progress or (info.loopcnt, 1)
        finished = info.state == "stopped" and done >= total
        fresh = self._changed_streams.isdisjoint(planned.inputs.values())
        made = set(planned.outputs.values()) <= set(stream_names())
        return planned.module.once and finished and fresh and made

    def _start(self, chain: list[PlannedFps]) -> None:
        head, names, before = FPS(chain[0].name), [fps.name for fps in chain], set(stream_names())
        if head.processinfo.is_live:
            return

        def made() -> list[str]:
            return [
                n for n in stream_names() if n not in before and any(writes(f, n) for f in chain)
            ]

        def undo() -> None:
            head.run_stop()
            remove_streams(*made())

        self._on_failure(f"started {', '.join(names)}", undo)
        head.run_start(tmux=self._tmux or head.has_tmux_session())
        if chain[0].module.once:
            self._say(f"waiting for {head.name} to finish")
            head.wait()
            self._changed_streams.update(chain[0].outputs.values())
        self._ledger.streams = list(dict.fromkeys([*self._ledger.streams, *made()]))
        self._ledger.started = list(dict.fromkeys([*self._ledger.started, *names]))
        self._ledger.save()
        self._say(f"started {', '.join(names)}")
