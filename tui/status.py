"""What there is to say about an FPS, most urgent first."""

from fpsframe.wording import situation

from . import look
from .control import Control
from .look import Span
from .survey import Loop


def remarks(loop: Loop, control: Control) -> list[Span]:
    said = [Span(f"{what}…", look.CYAN) for what in control.jobs.doing(loop.name)]
    if loop.trouble:
        said.append(Span(loop.trouble, look.RED))
    process, conf, snapshot = loop.process(), loop.process("conf"), loop.snapshot
    problems = [str(problem) for problem in snapshot.problems] if snapshot else []
    last = situation(process) if process else ""
    if process and loop.is_live and process["progress"] is not None:
        last = f"{look.bar(process['progress'])} {last}"
    refusal = control.refusal(loop)
    # A start that CONF refused, or that failed, has left its reason in the shared folder.
    if refusal and not any(reason in refusal for reason in filter(None, (*problems, last))):
        said.append(Span(refusal, look.RED))
    if process and loop.state == "crashed":
        said.append(Span(f"PID {process['pid']} was killed or crashed; l shows its log", look.RED))
    if loop.state == "stalled":
        said.append(Span("its heartbeat stopped: suspended, or in a long step", look.RED))
    if loop.state == "failed":
        said.append(Span(last, look.RED))
    said += [Span(why if loop.is_live else f"cannot start: {why}", look.AMBER) for why in problems]
    if problems and not (conf and conf["state"] == "running"):
        said.append(Span("as of the last check; u checks again", look.DIM))
    if last and loop.state != "failed":
        said.append(Span(last, look.INK if loop.is_live else look.DIM))
    return said


def on_one_line(said: list[Span]) -> list[Span]:
    parts = [Span(" ".join(words.split()), style) for words, style in said]
    return [span for part in parts for span in (Span("; ", look.DIM), part)][1:]


def heading(loop: Loop) -> list[Span]:
    return [Span(f"{loop.name}  ", f"bold {look.INK}"), look.state(loop.state)]


def module_name(loop: Loop) -> str:
    """A file's name without its folder and ending."""
    return loop.snapshot.module.rpartition("/")[2].removesuffix(".py") if loop.snapshot else ""
