"""The errors that fpsframe raises on purpose. Each is also the built-in that callers expect."""

import os
from collections.abc import Iterable


class FpsError(Exception):
    """A refusal or failure whose message is meant for the user, with every reason for it."""

    def __init__(self, summary: str, reasons: Iterable[str] = ()) -> None:
        self.summary = summary
        self.reasons = list(reasons)
        super().__init__(summary)

    def __str__(self) -> str:
        if len(self.reasons) == 1:
            return f"{self.summary}: {self.reasons[0]}"
        return "\n  - ".join([self.summary + ":" * bool(self.reasons), *self.reasons])


class BadInput(FpsError, ValueError):
    """A value, array or name that cannot be used."""


class BadFile(BadInput):
    """A file that is truncated, foreign or of a version that cannot be read."""


class UnknownKey(BadInput, KeyError):
    """A parameter that the FPS does not have."""


class NotFound(FpsError, FileNotFoundError):
    """A stream, FPS, module, file or GPU that is not there."""


class Refused(FpsError, RuntimeError):
    """A request that the present state does not allow."""


class Timeout(FpsError, TimeoutError):
    """Something awaited that did not happen in time."""


def did_you_mean(typed: str, known: Iterable[str]) -> str:
    """A suggestion to append to a message, or nothing when no known name is close."""
    import difflib

    by_spelling = {name.lower(): name for name in known}
    # People also type a nested key without its group.
    by_spelling = {key.rpartition(".")[2]: name for key, name in by_spelling.items()} | by_spelling
    closest = difflib.get_close_matches(typed.lower(), by_spelling, n=1)
    return f" (did you mean {by_spelling[closest[0]]!r}?)" if closest else ""


def explain(error: BaseException) -> str:
    """One message for any error, with the class named only where the text needs it."""
    if isinstance(error, FpsError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return f"{type(error).__name__}: {error}"


def describe(error: BaseException, target: str) -> str:
    """The error, with the line of the user's file that it came from."""
    import traceback

    frames = traceback.walk_tb(error.__traceback__)
    lines = [line for frame, line in frames if frame.f_code.co_filename == target]
    return explain(error) + (f" ({os.path.basename(target)}, line {lines[-1]})" if lines else "")
