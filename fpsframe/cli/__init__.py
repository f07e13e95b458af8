"""The `fps` command. It acts through the public API, and imports what is heavy only when needed."""

from . import demo, keys, lifecycle, looking, panel, parameters, sessions, streams, tools
from .group import main

__all__ = [
    "demo",
    "keys",
    "lifecycle",
    "looking",
    "main",
    "panel",
    "parameters",
    "sessions",
    "streams",
    "tools",
]
