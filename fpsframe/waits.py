"""Waiting in Python for something that another process does."""

import time
from collections.abc import Callable


def wait_until(condition: Callable[[], object], seconds: float | None) -> bool:
    started = time.monotonic()
    while not condition():
        waited = time.monotonic() - started
        if seconds is not None and waited > seconds:
            return False
        time.sleep(min(0.0002 + waited / 50, 0.02))
    return True
