"""Chains: FPS whose steps run back to back in one process, linked by `procinfo.after`."""

from contextlib import suppress

from ..errors import FpsError, Refused
from ..parameters.block import fps_names
from .instance import Instance

AFTER = "procinfo.after"


def chain_of(instance: Instance) -> list[Instance]:
    """The chain that an FPS belongs to, from its first member on. Usually that is the FPS alone."""
    leaders: dict[object, object] = {}
    for name in fps_names():
        with suppress(FpsError, OSError, KeyError):
            leaders[name] = Instance(name).block.state.values[AFTER]
    names = [instance.name]
    while (leader := leaders.get(names[0])) in leaders:
        if leader in names:
            raise Refused(f"{AFTER} goes round in a circle: {', '.join(names)}")
        names.insert(0, str(leader))
    del names[1:]
    while followers := [str(name) for name, leader in leaders.items() if leader == names[-1]]:
        if len(followers) > 1:
            raise Refused(f"{' and '.join(followers)} cannot all run right after {names[-1]}")
        names += followers
    return [instance if name == instance.name else Instance(name) for name in names]
