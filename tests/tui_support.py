"""Driving the control panel by its keys, and reading what it shows."""

import asyncio
import functools
import re
import time
from contextlib import asynccontextmanager

from fpsframe.tui import Panel, courtesy
from textual.geometry import Region

SMALL, LARGE = (80, 24), (160, 48)


def driven(test):
    """Lets a test be a coroutine."""

    @functools.wraps(test)
    def run(*arguments, **fixtures):
        asyncio.run(test(*arguments, **fixtures))

    return run


class Operator:
    def __init__(self, pilot):
        self.pilot, self.app = pilot, pilot.app

    async def press(self, *keys):
        await self.pilot.press(*keys)

    async def answer(self, text):
        await self.press(*text, "enter")

    async def find(self, words):
        """Leave only the rows that match, with the cursor on the last."""
        await self.press("/", "ctrl+u", *words, "enter", "end")

    @property
    def strips(self):
        return self.app.screen._compositor.render_strips()

    @property
    def screen(self):
        return "\n".join(strip.text for strip in self.strips)

    def inside(self, selector):
        """The strips of one widget."""
        widget = self.app.view.query(selector).first()
        return widget.render_lines(Region(0, 0, *widget.region.size))

    async def until(self, condition, seconds=20):
        deadline = time.monotonic() + seconds
        while not (result := condition()):
            assert time.monotonic() < deadline, f"it did not come true:\n{self.screen}"
            await asyncio.sleep(0.02)
        return result

    async def sees(self, pattern):
        return await self.until(lambda: re.search(pattern, self.screen, re.MULTILINE))

    async def sees_no(self, pattern):
        await self.until(lambda: not re.search(pattern, self.screen, re.MULTILINE))

    async def click(self, words, times=1):
        found = await self.sees(re.escape(words))
        *above, before = found.string[: found.start()].split("\n")
        await self.pilot.click(offset=(len(before), len(above)), times=times)


@asynccontextmanager
async def panel(size=LARGE):
    try:
        async with Panel().run_test(size=size, notifications=True) as pilot:
            yield Operator(pilot)
    finally:
        courtesy.use_any_cpu()
