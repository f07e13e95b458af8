"""The keys that work in every view. They are milk's, where milk has one."""

from collections.abc import Callable, Sequence

from textual.binding import Binding, BindingType

from . import look
from .look import Line, Span
from .widgets.table import Table

VIEWS = ("overview", "parameters", "processes", "streams", "pipeline")


def _control(keys: str, action: str, tooltip: str, label: str = "") -> Binding:
    """With a label, it shows in the footer."""
    return Binding(keys, f"control('{action}')", label, show=bool(label), tooltip=tooltip)


CONTROL = [
    _control("R", "run_start", "Start RUN", "Run"),
    _control("ctrl+r", "run_stop", "Stop RUN", "Stop"),
    _control("O", "conf_start", "Start CONF"),
    _control("ctrl+o", "conf_stop", "Stop CONF"),
    _control("p", "pause", "Pause or resume", "Pause"),
    _control("s", "step", "Step: do one frame, then pause"),
    _control("c", "skip", "Switch the computation off or on"),
    _control("u", "check", "Check the parameters now"),
    _control("l", "log", "Read the log"),
    _control("t,ctrl+a", "attach", "Attach to its tmux window"),
    _control("f,greater_than_sign", "save", "Save the parameters to a file"),
    _control("less_than_sign", "load", "Load the parameters from a file"),
    _control("ctrl+e,delete", "remove", "Remove the FPS, if confirmed"),
]

GENERAL = [
    *(
        Binding(f"{number},f{number + 1}", f"show('{view}')", f"Show the {view}", show=False)
        for number, view in enumerate(VIEWS, 1)
    ),
    Binding("n", "create", "New", tooltip="Create an FPS from a module"),
    Binding("T", "toggle_tmux", "Start processes in tmux from now on, or no longer", show=False),
    Binding("slash", "filter", "Filter", tooltip="Filter the rows"),
    Binding("i", "details", "Show the box of details in full", show=False),
    Binding("escape", "back", "Clear the filter, or go back to the overview", show=False),
    Binding("ctrl+p,colon", "command_palette", "Find a command, FPS or stream", show=False),
    Binding("h,question_mark,f1", "help", "Help", tooltip="Show the keys"),
    Binding("x,q,ctrl+c", "quit", "Quit", tooltip="Quit, and leave every loop running"),
]


def manual(own: Sequence[BindingType], display: Callable[[Binding], str]) -> list[Line]:
    """Every key with what it does, starting with a view's `own`."""
    sections: dict[str, Sequence[BindingType]] = {
        "In this view": own,
        "On the FPS under the cursor": CONTROL,
        "Everywhere": GENERAL,
        "In tables, where the mouse works too": Table.BINDINGS,
    }
    lines: list[Line] = []
    for heading, bindings in sections.items():
        lines += [Span(), Span(heading, f"bold {look.BLUE}")]
        for binding in bindings:
            if isinstance(binding, Binding):
                keys = " ".join(display(binding.with_key(key)) for key in binding.key.split(","))
                what = binding.tooltip or binding.description
                lines.append([Span(f"  {keys:<12}", f"bold {look.AMBER}"), Span(what)])
    return lines[1:]
