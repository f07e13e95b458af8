"""Keys that take effect in the order typed, also when a slow link delivers them in one burst.

Textual sends each key to the widget that has the focus as it arrives, and runs bindings later. So
in a burst of Enter, 0.25, Enter, the digits would miss the editor, or Enter would overtake them.
"""

import asyncio
from contextlib import suppress

from textual import events
from textual.app import App
from textual.message_pump import MessagePump

_PATIENCE_SECONDS = 1.0


async def _idle(node: MessagePump) -> None:
    """Wait until it has handled what it was sent so far."""
    reached = asyncio.Event()
    if node.call_later(reached.set):
        with suppress(TimeoutError):
            await asyncio.wait_for(reached.wait(), _PATIENCE_SECONDS)


class OrderlyApp(App[None]):
    async def on_event(self, event: events.Event) -> None:
        if not isinstance(event, events.Key) or event.is_forwarded:
            await super().on_event(event)
            return
        self.app_focus = True
        bound = self.active_bindings.get(event.key)
        if not (
            bound and bound.enabled and await self.run_action(bound.binding.action, bound.node)
        ):
            await super().on_event(event)
        await _idle(self.screen)  # a new one takes the focus now
        for node in self.focused.ancestors_with_self[:-1] if self.focused else ():
            if node.is_attached:
                await _idle(node)
