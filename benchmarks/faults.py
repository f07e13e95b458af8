"""The fault campaign: signals, torn reads, lost updates, and starts at once.

It runs in namespaces of its own, where it can hand a dead loop's PID to another process and see
all that is left behind. The first fault ends it, with a status of 1.
"""

import argparse
import os
import sys
from pathlib import Path

import races
from kills import Campaign, require

import fpsframe

_OWN_NAMESPACES = ("unshare", "--map-root-user", "--ipc", "--pid", "--kill-child", "--mount-proc")


def check_nothing_is_left() -> None:
    """Once every FPS and stream has been removed in the usual way."""
    for name in fpsframe.fps_names():
        fpsframe.remove_fps(name, force=True)
    fpsframe.remove_streams(*fpsframe.stream_names())
    files = [str(path) for path in Path("/dev/shm").glob("*/*")]
    left = files + Path("/proc/sysvipc/sem").read_text().splitlines()[1:]
    require(not left, f"left behind: {left}")
    print("\nNothing is left in /dev/shm or among the System V semaphores.")


def isolate() -> None:
    """Go on as the first process of new namespaces, with an empty /dev/shm."""
    if os.getpid() != 1:
        mount = ("sh", "-c", 'mount -t tmpfs shm /dev/shm && exec "$@"', "sh")
        os.execvp("unshare", [*_OWN_NAMESPACES, *mount, sys.executable, "-u", *sys.argv])
    os.environ["MILK_SHM_DIR"] = "/dev/shm/faults"
    os.mkdir(os.environ["MILK_SHM_DIR"], 0o700)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    counts = {"seed": 0, "kills": 1000, "reads": 10_000_000, "updates": 20_000, "starts": 100}
    for name, default in counts.items():
        parser.add_argument(f"--{name}", type=int, default=default, help=f"default {default}")
    options = parser.parse_args()
    isolate()
    Campaign(options.seed).run(options.kills)
    races.torn_reads(options.reads)
    races.lost_updates(options.updates)
    races.starts(options.starts)
    check_nothing_is_left()


if __name__ == "__main__":
    main()
