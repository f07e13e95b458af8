"""The controller's log, in milk's format."""

import os
import threading
import time
from collections.abc import Callable
from pathlib import Path

from ..drafts import draft_of
from ..errors import Refused
from ..folder import shared_folder


def stamped(keyword: str, text: str) -> str:
    seconds, nanoseconds = divmod(time.time_ns(), 10**9)
    moment = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds))
    text = text.replace("\n", r"\n")  # one line for each entry
    return f"{moment}.{nanoseconds:09d} {seconds}.{nanoseconds:09d}  {keyword:<12} {text}\n"


class Journal:
    """Goes to the file given, else to where milk's variables say, else nowhere."""

    def __init__(self, file: str | None, say: Callable[[str], None]) -> None:
        file = file or os.environ.get("MILK_FPS_LOGFILE")
        self._temporary = not file and "MILK_FPS_LOGOUTPUT" in os.environ
        if self._temporary:
            file = str(shared_folder() / f"fpslog.{int(time.time())}.{os.getpid():07d}.ctrl")
        self._path = Path(file).absolute() if file else None
        # In the shared folder, someone else could have put a link under that name.
        self._file = self._path and self._path.open("xb" if self._temporary else "ab", 0)
        self._one_writer, self._say, self._is_failing = threading.Lock(), say, False
        self.write("FPSCTRLSTART", os.getcwd())

    def write(self, keyword: str, text: str) -> None:
        with self._one_writer:
            if not self._file or self._file.closed:
                return
            try:
                self._file.write(stamped(keyword, text).encode(errors="replace"))
                self._is_failing = False
            except OSError as error:  # a full disk must not take the controls away
                if not self._is_failing:
                    self._say(f"going on without the log {self._path}: {error.strerror}")
                self._is_failing = True

    def link_from(self, link: Path) -> None:
        if not self._path:
            raise Refused("there is no log: give --log, or set MILK_FPS_LOGFILE")
        if link.exists() and not link.is_symlink():
            raise Refused(f"{link} is a file, and only a link would be replaced")
        with draft_of(link) as draft:
            draft.symlink_to(self._path)
            draft.replace(link)

    def close(self) -> None:
        self.write("FPSCTRLSTOP", "")
        self.write("LOGFILECLOSE", "")
        with self._one_writer:
            if self._file:
                self._file.close()
        if self._path and self._temporary:
            self._path.unlink(missing_ok=True)
