"""Who may keep a kernel resident on a card.

A resident kernel takes the whole card. Processes that share one are time-sliced, so each frame of
theirs would wait milliseconds for its turn, and in its own process it holds up allocations. So a
tenant is allowed one only while it is alone.
"""

import functools
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from .cards import nvml_handle

_LOOK_PERIOD_SECONDS = 0.1


class Tenant:
    """A user of the card. `allow(True or False)` is called, from any thread, as others come and go.

    One that `insists` disregards other processes.
    """

    def __init__(self, device: Any, allow: Callable[[bool], None] | None, insists: bool) -> None:
        self.allow, self.insists = allow, insists
        self._card = _card_at(device.pci_bus_id)
        with self._card.lock:
            self._card.tenants.append(self)
        self._card.review()
        if allow:
            self._card.start_watching()

    def leave(self) -> None:
        with self._card.lock:
            self._card.tenants.remove(self)
        self._card.review()


@contextmanager
def visiting(device: Any) -> Iterator[None]:
    """For a driver call that would wait for this process's resident kernel to end."""
    tenant = Tenant(device, None, insists=False)
    try:
        with device:
            yield
    finally:
        tenant.leave()


class _Card:
    def __init__(self, bus: str) -> None:
        self.lock = threading.RLock()
        self.tenants: list[Tenant] = []
        self._bus = bus
        self._watcher = threading.Thread(target=self._watch, daemon=True)

    def start_watching(self) -> None:
        with self.lock:
            if self._watcher.ident is None:
                self._watcher.start()

    def _watch(self) -> None:
        while True:
            time.sleep(_LOOK_PERIOD_SECONDS)
            self.review()

    def review(self) -> None:
        with self.lock:
            for tenant in self.tenants:
                if tenant.allow:
                    tenant.allow(len(self.tenants) == 1 and (tenant.insists or self._only_ours()))

    def _only_ours(self) -> bool:
        import pynvml

        try:
            handle = nvml_handle(self._bus)
            computing = pynvml.nvmlDeviceGetComputeRunningProcesses(handle)
            drawing = pynvml.nvmlDeviceGetGraphicsRunningProcesses(handle)
        except pynvml.NVMLError:
            return False
        # None at all means that this container is not shown them.
        return len(computing) == 1 and not drawing


_card_at = functools.cache(_Card)
