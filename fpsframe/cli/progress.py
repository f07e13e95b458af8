"""Progress bars on standard error, where that is a terminal."""

import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from fpsframe import FPS, FpsError
from fpsframe.wording import printable

_LOOK_SECONDS = 0.1


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[int, int], None]]:
    """Gives `show(done, total)`. Until that is called, the bar only shows that work goes on."""
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
    )
    with progress.Progress(
        *columns,
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
        disable=not sys.stderr.isatty(),
    ) as bar:
        task = bar.add_task(printable(title), total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def _first_job(names: Iterable[str]) -> tuple[str, int, int] | None:
    for name in names:
        with suppress(FpsError, OSError):
            info = FPS(name).processinfo
            if (job := info.progress) and info.is_live:
                return name, *job
    return None


@contextmanager
def showing_jobs(names: Callable[[], Iterable[str]]) -> Iterator[None]:
    """While the block waits, show how far a job of one of these FPS has come."""
    over = threading.Event()

    def follow() -> None:
        shown = None
        with ExitStack() as bar:
            while not over.wait(_LOOK_SECONDS):
                if job := _first_job(names()):
                    if job[0] != shown:
                        bar.close()
                        shown, show = job[0], bar.enter_context(progress_bar(job[0]))
                    show(*job[1:])

    follower = threading.Thread(target=follow, daemon=True)
    if sys.stderr.isatty():
        follower.start()
    try:
        yield
    finally:
        over.set()
        if follower.is_alive():
            follower.join()
