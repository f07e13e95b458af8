"""Coming back from SIGSTOP.

Textual starts a reader of the keyboard at each SIGCONT, but ends the old one only at SIGTSTP. Two
readers would share the keys, and one would keep the panel from quitting.
"""

import asyncio
import signal
from typing import Any

from textual.app import App


def resume_cleanly(app: App[Any]) -> None:
    put_aside, take_up = map(signal.getsignal, (signal.SIGTSTP, signal.SIGCONT))
    if not (callable(put_aside) and callable(take_up)):
        return  # there is no terminal
    events, is_put_aside = asyncio.get_running_loop(), False

    def take_terminal_anew() -> None:
        with app.suspend():  # the shell may have reset it
            pass

    def on_stop(*details: Any) -> None:
        nonlocal is_put_aside
        is_put_aside = True
        put_aside(*details)

    def on_continue(*details: Any) -> None:
        nonlocal is_put_aside
        if is_put_aside:
            is_put_aside = False
            take_up(*details)
        else:
            events.call_soon_threadsafe(app.call_later, take_terminal_anew)

    signal.signal(signal.SIGTSTP, on_stop)
    signal.signal(signal.SIGCONT, on_continue)
