"""Whether a plan can work with what is in the shared folder, and in which order it starts."""

from collections import Counter
from contextlib import suppress

from ..errors import FpsError, NotFound
from ..parameters.block import fps_names
from ..plugins import conf
from ..plugins.chains import AFTER
from ..streams.catalog import StreamInfo, has_stream, stream_info, stream_names
from .plan import Plan, PlannedFps, Reasons


def writes(fps: PlannedFps, stream: str) -> bool:
    """RUN may add a suffix to an output's name, and only RUN knows which."""
    return any(stream == name or stream.startswith(f"{name}_") for name in fps.outputs.values())


def writer_of(plan: Plan, stream: str) -> PlannedFps | None:
    exact = [fps for fps in plan.fps.values() if stream in fps.outputs.values()]
    suffixed = [
        fps for fps in plan.fps.values() if writes(fps, stream) and stream not in plan.streams
    ]
    return next(iter(exact + suffixed), None)


def check_together(plan: Plan, reasons: Reasons) -> None:
    """Runs each CONF on all that is known before anything starts."""

    def look_up(name: str) -> StreamInfo:
        if name in plan.streams:
            return plan.streams[name].info
        if writer_of(plan, name):
            raise NotFound("its shape is not known until its writer has started")
        return stream_info(name)

    for fps in (fps for fps in plan.fps.values() if fps.starts):
        later = {AFTER} if fps.values.get(AFTER) in plan.fps else set()
        for key, name in fps.inputs.items():
            writer = writer_of(plan, name)
            if writer and name not in plan.streams and (writer.starts or has_stream(name)):
                later.add(key)
        values = fps.module.schema(fps.source).with_defaults(fps.values)
        found = conf.check(fps.module.params, values, fps.module.conf_function, look_up).findings
        reasons += [f"FPS {fps.name}: {p}" for p in found.problems if p.key not in later]
    written = Counter(
        name for fps in plan.fps.values() if fps.starts for name in fps.outputs.values()
    )
    reasons += [f"stream {name}: {n} FPS would write it" for name, n in written.items() if n > 1]
    with suppress(FpsError):
        outside = set(fps_names()) - plan.fps.keys()
        reasons += [
            f"FPS {fps.name}: it runs after {fps.values[AFTER]}, which is not in this file"
            for fps in plan.fps.values()
            if fps.values.get(AFTER) in outside
        ]


def _chains(plan: Plan, reasons: Reasons) -> list[list[PlannedFps]]:
    """Each FPS in exactly one, which is usually its own."""
    chains = [[fps] for fps in plan.fps.values() if fps.values.get(AFTER) not in plan.fps]
    for chain in chains:
        while followers := [f for f in plan.fps.values() if f.values.get(AFTER) == chain[-1].name]:
            chain.append(followers[0])
        if len({fps.starts for fps in chain}) > 1:
            reasons.append(f"chains: those after {chain[0].name} start together or not at all")
    placed = {fps.name for chain in chains for fps in chain}
    reasons += [
        f"chains: {name} is in a circle or a fork" for name in plan.fps if name not in placed
    ]
    return chains


def start_order(plan: Plan, reasons: Reasons) -> list[list[PlannedFps]]:
    """Chains, with writers before their readers. A feedback loop opens at a stream that exists."""
    waiting, ordered, existing = _chains(plan, reasons), [], {*plan.streams, *stream_names()}

    def lacking(chain: list[PlannedFps]) -> set[str]:
        unstarted = [fps for other in waiting if other is not chain for fps in other if fps.starts]
        return {
            name
            for index, fps in enumerate(chain)
            for name in fps.inputs.values()
            if fps.starts and any(writer_of(plan, name) is w for w in (*unstarted, *chain[index:]))
        }

    while waiting:
        ready = [chain for chain in waiting if not lacking(chain)]
        openable = [chain for chain in waiting if lacking(chain) <= existing]
        # A job such as respmat needs the loops around it to be running.
        sooner = [
            chain for chain in ready if not (chain[0].module.once and chain[0].module.in_time)
        ]
        lasting = [chain for chain in openable if not chain[0].module.once]
        ready = sooner or (ready and lasting) or ready or openable
        if not ready:
            circle = ", ".join(sorted(set().union(*map(lacking, waiting)) - existing))
            reasons.append(f"a feedback loop needs one of its streams declared, to begin: {circle}")
            break
        ordered.append(ready[0])
        waiting = [chain for chain in waiting if chain is not ready[0]]
    return ordered
