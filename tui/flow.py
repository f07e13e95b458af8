"""The pipeline as a tree: from each source, through the loops that its frames set off."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple


class Wiring(NamedTuple):
    trigger: str | None
    inputs: list[str]
    outputs: list[str]


class Node(NamedTuple):
    # A "reader" is a loop that takes the stream but is set off by something else. "again" is a
    # stream that stands elsewhere too, as where a control loop closes.
    kind: Literal["stream", "loop", "reader", "again"]
    name: str
    branch: str  # the lines that lead to it
    through: tuple[str, ...]  # the loops from the source to here


def nodes(loops: Mapping[str, Wiring]) -> list[Node]:
    takers: defaultdict[str, list[str]] = defaultdict(list)
    for name, wiring in loops.items():
        for stream in dict.fromkeys(filter(None, (wiring.trigger, *wiring.inputs))):
            takers[stream].append(name)
    written = {stream for wiring in loops.values() for stream in wiring.outputs}
    triggers = [wiring.trigger for wiring in loops.values() if wiring.trigger]
    sources = [
        *(Node("loop", name, "", (name,)) for name, wiring in loops.items() if not wiring.trigger),
        *(Node("stream", name, "", ()) for name in triggers if name not in written),
    ]
    placed: set[str] = set()

    def below(node: Node) -> Iterator[Node]:
        if node.kind == "loop":
            yield from (Node("stream", name, "", node.through) for name in loops[node.name].outputs)
        for name in takers[node.name] if node.kind == "stream" else ():
            is_set_off = loops[name].trigger == node.name
            yield Node("loop" if is_set_off else "reader", name, "", (*node.through, name))

    found = []
    # A ring has no source, so it is entered at any of its streams that is still missing.
    for root in [*sources, *(Node("stream", name, "", ()) for name in triggers)]:
        waiting = [] if root.kind == "stream" and root.name in placed else [(root, "")]
        while waiting:
            node, stem = waiting.pop()
            if node.kind == "stream":
                node = node._replace(kind="again") if node.name in placed else node
                placed.add(node.name)
            found.append(node)
            for index, child in enumerate(reversed(list(below(node)))):
                fork, trunk = ("├", "│ ") if index else ("└", "  ")
                waiting.append((child._replace(branch=f"{stem}{fork}─"), stem + trunk))
    return found
