"""The control panel. It uses only the public API."""

from .app import Panel, run

__all__ = ["Panel", "run"]
