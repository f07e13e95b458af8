"""The control panel. It acts through the public API."""

from .app import Panel, run

__all__ = ["Panel", "run"]
