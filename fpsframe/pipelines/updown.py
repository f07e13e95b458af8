"""`up` and `down`."""

import os
from contextlib import ExitStack
from pathlib import Path

from ..errors import BadInput, NotFound
from ..fps import FPS
from ..parameters.block import fps_names
from ..streams.catalog import has_stream, stream_info, stream_path
from ..streams.ownership import why_unreplaceable
from ..streams.stream import Stream
from .changes import Changes, Say, retire
from .ledger import Ledger, one_at_a_time
from .order import check_together, start_order
from .plan import Plan, Reasons, read_plan, same_pixels

File = str | os.PathLike[str]


def up(file: File, *, tmux: bool = False, say: Say = lambda _: None) -> None:
    """Apply a pipeline file's differences from what runs. A failure undoes them all."""
    reasons = Reasons()
    plan = read_plan(file, reasons)
    with one_at_a_time(say):
        ledger = Ledger.of(plan.path)
        if not reasons:  # else what is missing from the plan would be blamed on others
            check_together(plan, reasons)
        order = start_order(plan, reasons)
        _check_against_present(plan, ledger, reasons)
        if reasons:
            raise BadInput(f"cannot bring up {file}", reasons)
        with ExitStack() as undoing:
            changes = Changes(plan, ledger, undoing, tmux, say)
            changes.apply(order)
            changes.keep()


def down(file: File, *, say: Say = lambda _: None) -> None:
    """Stop what `up` started for this file, and remove what it made. The file may be gone."""
    path = Path(file).expanduser().resolve()
    with one_at_a_time(say):
        ledger = Ledger.of(path)
        if not (Ledger.path_for(path).exists() or path.exists()):
            raise NotFound(f"there is no file {file}, and nothing is up from it")
        retire(ledger, list(dict.fromkeys([*ledger.started, *ledger.keys])), ledger.streams[:], say)


def _check_against_present(plan: Plan, ledger: Ledger, reasons: Reasons) -> None:
    """What someone else made is used if it fits, and never replaced."""
    for name, planned in plan.streams.items():
        wanted, image = planned
        if reason := why_unreplaceable(stream_path(name)):
            reasons.append(f"stream {name}: {reason}")
        elif has_stream(name) and name not in ledger.streams:
            found = stream_info(name)
            if not planned.fits(found):
                shapes = f"{found.dtype} {found.shape}, not {wanted.dtype} {wanted.shape}"
                reasons.append(f"stream {name}: it exists already as {shapes}")
            elif image and not same_pixels(Stream(name).read(), image.data):
                reasons.append(f"stream {name}: it exists already with other contents: remove it")
    for name in plan.fps.keys() & set(fps_names()) - set(ledger.fps):
        with reasons.about(f"FPS {name}"):
            if (module := FPS(name).module) != plan.fps[name].source:
                reasons.append(f"FPS {name}: it exists already, with the module {module}")
