"""Which stream feeds which loop, with the latency along the way."""

from collections import Counter
from collections.abc import Sequence
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from fpsframe import wording

from .. import flow, look, status
from ..flow import Node, Wiring
from ..look import Line, Span
from ..survey import Loop
from ..widgets.table import Column, widest
from .base import NO_FPS, View

_BAR_WIDTH = 24
_LOOPS = ("loop", "reader")
_LEGEND = [
    *(Span("≋ ", look.CYAN), Span("stream   ", look.DIM)),
    *(Span("▶ ", look.BLUE), Span("loop it sets off   ", look.DIM)),
    Span("▷ loop that only reads   ↺ shown above", look.DIM),
]


class Pipeline(View):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "open", "Open", tooltip="Open the loop's parameters, or the stream")
    ]

    def __init__(self) -> None:
        super().__init__()
        self._flow: dict[str, Node] = {}
        self._longest = 0.0

    def compose(self) -> ComposeResult:
        yield self.table
        yield self.about

    @property
    def _node(self) -> Node | None:
        return self._flow.get(self.table.key or "")

    @property
    def fps_name(self) -> str | None:
        return self._node.name if self._node and self._node.kind in _LOOPS else None

    def go_to(self, name: str | None) -> None:
        self.table.go_to(f"loop/{name}/1")

    def action_open(self) -> None:
        if node := self._node:
            self.panel.open("parameters" if node.kind in _LOOPS else "streams", node.name)

    def _wiring(self, loop: Loop) -> Wiring:
        """A loop's further outputs are known by their names, and by who writes them."""
        declared = tuple(loop.wiring.outputs)
        further = [
            name
            for name, feed in (self.survey.feeds if loop.is_live else {}).items()
            if name.startswith(declared) and name not in declared
            if feed.details().writer == loop.pid()
        ]
        return loop.wiring._replace(outputs=[*declared, *further])

    def show_rows(self) -> None:
        self.survey.list_feeds()
        loops = {name: self._wiring(one) for name, one in self.survey.loops.items() if one.snapshot}
        nodes = flow.nodes(loops)
        # A filter keeps the whole way to what it matches, and all that comes after it.
        ways = {name for node in nodes if self.matching(node.name) for name in node.through}
        seen: Counter[tuple[str, str]] = Counter()
        self._flow = {}
        for node, after in zip(nodes, [*nodes[1:], None], strict=False):
            seen[node.kind, node.name] += 1
            way = node.through or (after.through if after else ())
            if self.matching(node.name, *node.through) or ways.issuperset(way):
                self._flow[f"{node.kind}/{node.name}/{seen[node.kind, node.name]}"] = node
        labels = [f"{node.branch}  {node.name}" for node in self._flow.values()]
        columns = (
            Column("flow", widest(labels, 16, self.size.width * 2 // 5)),
            Column("", 18),
            Column("Hz", 6, right=True),
            Column("lat µs", 6, right=True),
            Column("p99 µs", 6, right=True, needs=100),
            Column("total µs", 8, right=True),
            Column("along the way", _BAR_WIDTH, needs=125),
            Column("also reads", needs=100),
        )
        in_sight = [self._flow[key] for key in self.table.in_sight if key in self._flow]
        self._longest = max([0, *(self._total(node.through) or 0 for node in in_sight)])
        self.table.show(columns, list(self._flow), self.why_empty(NO_FPS))

    def _latency(self, name: str) -> dict[str, float] | None:
        """Only of a loop that frames are passing through."""
        process = loop.process() if (loop := self.survey.loops.get(name)) else None
        is_passing = process and process["rate_hz"] and not process["skipping"]
        return process["latency_us"] if process and is_passing else None

    def _timed(self, through: Sequence[str]) -> Sequence[str]:
        """A loop that keeps its own time is a source: the way starts at its output."""
        first = self.survey.loops.get(through[0]) if through else None
        return through[1:] if first and not first.wiring.trigger else through

    def _total(self, through: Sequence[str]) -> float | None:
        """The sum of the medians; None unless every one of them is known."""
        spreads = [self._latency(name) for name in self._timed(through)]
        medians = [spread["p50"] for spread in spreads if spread]
        return sum(medians) if medians and len(medians) == len(spreads) else None

    def cells(self, key: str) -> Sequence[Line]:
        node = self._flow[key]
        branch = Span(node.branch, look.DIM)
        if node.kind in ("reader", "again"):
            sign = "▷" if node.kind == "reader" else "↺"
            return [branch, Span(f"{sign} {node.name}", look.DIM)], *[Span()] * 7
        if node.kind == "stream":
            return [branch, Span(f"≋ {node.name}", look.CYAN)], *self._stream(node), *[Span()] * 5
        loop = self.survey.loops[node.name]
        process, latency = loop.process(), self._latency(node.name)
        total, trigger = self._total(node.through), loop.wiring.trigger
        return (
            [branch, Span("▶ ", look.BLUE), Span(node.name, f"bold {look.INK}")],
            look.state(loop.state),
            look.measured(process["rate_hz"] if process and loop.is_live else None),
            look.percentile(latency, "p50"),
            look.percentile(latency, "p99"),
            look.measured(total, f"bold {look.INK}"),
            self._bar(total, latency["p50"]) if total and latency else Span(),
            Span(", ".join(name for name in loop.wiring.inputs if name != trigger), look.DIM),
        )

    def _bar(self, total: float, own: float) -> Line:
        scale = _BAR_WIDTH / max(self._longest, total)
        start = min(round((total - own) * scale), _BAR_WIDTH - 1)
        length = max(round(total * scale) - start, 1)
        return [Span("─" * start, look.FAINT), Span("■" * length, look.BLUE)]

    def _stream(self, node: Node) -> tuple[Span, Span]:
        if not (feed := self.survey.feeds.get(node.name)):
            return Span("not there", look.AMBER), look.UNKNOWN
        feed.look()
        if not feed.info:
            return look.state("damaged"), look.UNKNOWN
        form = f"{wording.shape(feed.info.shape)} {feed.info.dtype}"
        return Span(form, look.DIM), look.measured(feed.rate, look.CYAN)

    def show_details(self) -> None:
        node, lines = self._node, list[Line]()
        if node and node.kind != "reader" and (total := self._total(node.through)):
            stages = (
                f"{name} {wording.figure(self._total([name]) or 0)}"
                for name in self._timed(node.through)
            )
            sum_ = f"{' + '.join(stages)} = {wording.figure(total)} µs"
            lines.append(look.facts({"sum of medians": sum_}))
        if loop := self.survey.loops.get(self.fps_name or ""):
            lines.append(status.on_one_line(status.remarks(loop, self.panel.control)))
        self.about.say([*filter(None, lines), _LEGEND], Span(node.name if node else "", "bold"))
