"""The command palette: every key's action by its name, and every FPS and stream."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, cast

from textual.binding import Binding
from textual.command import DiscoveryHit, Hit, Hits, Provider
from textual.content import Content

from fpsframe.wording import printable

from . import keys, look

if TYPE_CHECKING:
    from .app import Panel


class Commands(Provider):
    def _commands(self) -> Iterator[tuple[str, str, Callable[[], Any]]]:
        """Each with its title and its key."""
        panel = cast("Panel", self.app)
        view, name = panel.view, panel.view.fps_name
        groups = (
            (keys.CONTROL if name else [], f" ({name})", panel),
            (view.BINDINGS, "", view),
            (keys.GENERAL, "", panel),
        )
        for bindings, subject, owner in groups:
            for binding in bindings:
                if isinstance(binding, Binding) and binding.action != "command_palette":
                    key = panel.get_key_display(binding.with_key(binding.key.split(",")[0]))
                    # The FPS is named now, so that the command cannot hit another.
                    action = binding.action
                    action = f"{action[:-1]}, {name!r})" if subject else action
                    title = (binding.tooltip or binding.description) + subject
                    yield title, key, partial(panel.run_action, action, owner)
        for name in panel.survey.loops:
            yield f"Go to FPS {name}", "", partial(panel.open, "parameters", name)
        for name in panel.survey.feeds:
            yield f"Go to stream {name}", "", partial(panel.open, "streams", name)

    async def startup(self) -> None:
        cast("Panel", self.app).survey.list_feeds()

    async def discover(self) -> Hits:
        for title, key, command in self._commands():
            yield DiscoveryHit(_shown(title, key), command, printable(title))

    async def search(self, query: str) -> Hits:
        matcher = self.matcher(query)
        for title, key, command in self._commands():
            if score := matcher.match(title):
                yield Hit(score, _shown(title, key), command, printable(title))


def _shown(title: str, key: str) -> Content:
    # Not the matcher's highlighting, which would read a name as markup.
    return Content.assemble(printable(title), (f"  {key}", look.AMBER))
