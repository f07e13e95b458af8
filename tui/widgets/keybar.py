"""The line of keys at the foot of the panel."""

from textual.widgets import Footer


class KeyBar(Footer):
    def __init__(self) -> None:
        super().__init__(compact=True, show_command_palette=False)

    async def recompose(self) -> None:
        await super().recompose()
        # Each key watches this, and the old keys are let go only when it changes.
        self.mutate_reactive(Footer.compact)
