"""A real terminal of 80x24, as a tmux pane."""

import re

import pytest
from support import until


class Terminal:
    def __init__(self, tmux, *command):
        self._tmux = tmux
        # Readline leaves these in the environment, and they would override the real size.
        command = "env", "-u", "LINES", "-u", "COLUMNS", "-u", "TMUX", *command
        tmux("-u", "new-session", "-d", "-s", "terminal", "-x", "80", "-y", "24", "--", *command)

    def type(self, *keys):
        """In one burst, as over a slow link."""
        self._tmux("send-keys", "-t", "=terminal:", *keys)

    def sees(self, pattern, seconds=20):
        def screen():
            return "\n".join(self._tmux("capture-pane", "-p", "-t", "=terminal:"))

        try:
            return until(lambda: re.search(pattern, screen(), re.MULTILINE), seconds)
        except AssertionError:
            pytest.fail(f"no {pattern!r} in:\n{screen()}")


def then_report(*command):
    return "sh", "-c", '"$@"; echo "status $?"; exec cat', "sh", *command
