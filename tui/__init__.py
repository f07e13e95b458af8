"""The control panel. It uses only the public API."""
