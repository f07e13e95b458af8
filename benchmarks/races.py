"""Readers against fast writers, and writers and starts against each other."""

import itertools
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
from harness import report
from kills import FORKING, TAGGED, TAGS, require, tagging

from fpsframe import FPS, Stream, stream_details

WRITERS = 8
_FRAMES = [np.full((48, 48), n, np.uint32) for n in range(7)]
_FRAME_BYTES = [frame.tobytes() for frame in _FRAMES]
_TEXTS = [letter * (1 + 150 * n) for n, letter in enumerate("aéibcdefghijk")]
_KEYWORDS = [(letter * (1 + n), letter * (70 - 5 * n)) for n, letter in enumerate("abcdefghijklm")]


@contextmanager
def _writing(write: Callable[[object], object], values: list[object]) -> Iterator[None]:
    def for_ever() -> None:
        for value in itertools.cycle(values):
            write(value)

    writer = FORKING.Process(target=for_ever, daemon=True)
    writer.start()
    try:
        yield
        require(writer.is_alive(), "the writer died")
    finally:
        writer.kill()
        writer.join()


def _count_changes(what: str, reads: int, read: Callable[[], object], whole: list[object]) -> list:
    changes, last = 0, read()
    for _ in range(reads):
        if (found := read()) != last:
            require(found in whole, f"a torn read of {what}")
            changes, last = changes + 1, found
    return [what, reads, changes]


def torn_reads(reads: int) -> None:
    stream = Stream.create("fast", data=_FRAMES[0], keywords={"K": _KEYWORDS[0]})
    block = FPS.create(
        "texts", TAGGED, {"label": _TEXTS[0], "sname_in": "fast", "sname_out": "unused"}
    )
    with _writing(stream.write, _FRAMES):
        rows = [_count_changes("frames", reads, lambda: stream.read(60).tobytes(), _FRAME_BYTES)]
    with _writing(lambda text: block.update({"label": text}), _TEXTS):
        rows += [_count_changes("texts", reads, lambda: block["label"], _TEXTS)]
    with _writing(lambda value: stream.keywords.update(K=value), _KEYWORDS):
        for what, read in (
            ("keywords", lambda: stream.keywords.commented()["K"]),
            ("keywords, as a bystander", lambda: stream_details("fast").keywords["K"]),
        ):
            rows += [_count_changes(what, reads // 100, read, _KEYWORDS)]
    report("Reads against a writer that never rests: none torn.", ("", "reads", "changes"), rows)


def _count_up(key: str, updates: int) -> None:
    block = FPS("shared")
    for count in range(updates):
        require(block[key] == count, f"an update of {key} was lost")
        block[key] = count + 1


def lost_updates(updates: int) -> None:
    block, keys = FPS.create("shared", TAGGED), [f"spare{n}" for n in range(WRITERS)]
    writers = [FORKING.Process(target=_count_up, args=(key, updates)) for key in keys]
    began = time.monotonic()
    for act in (FORKING.Process.start, FORKING.Process.join):
        for writer in writers:
            act(writer)
    require([block[key] for key in keys] == [updates] * WRITERS, "an update was lost")
    seconds = time.monotonic() - began
    print(f"\n{WRITERS} writers made {updates} updates each in {seconds:.1f} s: none lost.")


def starts(count: int) -> None:
    """Each time the value is set, and at once two commands start the loop."""
    source = Stream.create("still", (4, 4), np.int64)
    loop = FPS.create("twice", TAGGED, {"sname_in": "still", "sname_out": "result"})
    command = [sys.executable, "-P", "-m", "fpsframe", "runstart", "twice"]
    for tag in range(1, count + 1):
        loop.update(tagging(tag))
        starters = [subprocess.Popen(command) for _ in range(2)]
        require([starter.wait() for starter in starters] == [0, 0], "a start failed")
        require(loop.log().count(": starting") == tag, "two starts did not give one RUN")
        result = Stream("result")
        source.write(np.ones(source.shape))
        require((result.wait(60) == TAGS + tag).all(), "a start used an old value")
        loop.run_stop()
    print(f"{count} times a set, then two starts at once: one RUN, with the new value.")
