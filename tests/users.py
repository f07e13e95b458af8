"""For root: run a command as another user. As a program: UID GROUP COMMAND...

The user gets an empty home. Python and the checkout may lie in root's own home, so they are laid
open in a mount namespace that only this command sees.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

_CHECKOUT = Path(__file__).resolve().parents[1]


def as_user(uid, group=None):
    """The words to put before a command. The user's own group has the user's number."""
    return ["unshare", "--mount", sys.executable, "-P", __file__, str(uid), str(group or uid)]


def _lay_open(*paths):
    held = {path: os.open(path, os.O_PATH) for path in sorted(paths) if path.exists()}
    for path, descriptor in held.items():
        for parent in reversed(path.parents):
            if parent.exists() and not parent.stat().st_mode & 0o001:
                subprocess.run(["mount", "-t", "tmpfs", "-omode=755", "open", parent], check=True)
        if not path.exists():
            path.mkdir(parents=True)
            source = f"/proc/{os.getpid()}/fd/{descriptor}"
            subprocess.run(["mount", "--no-canonicalize", "--rbind", source, path], check=True)


if __name__ == "__main__":
    uid, group = map(int, sys.argv[1:3])
    needed = (sys.base_prefix, sys.prefix, _CHECKOUT, _CHECKOUT.parent / "shared")
    _lay_open(*{form for path in map(Path, needed) for form in (path, path.resolve())})
    with tempfile.TemporaryDirectory(prefix="fpsframe-home") as home:
        os.chown(home, uid, uid)
        environment = {key: value for key, value in os.environ.items() if "XDG_" not in key}
        environment |= {"HOME": home, "USER": f"user{uid}", "LOGNAME": f"user{uid}"}
        environment["HYPOTHESIS_STORAGE_DIRECTORY"] = home
        identity = {"user": uid, "group": uid, "extra_groups": [group]}
        sys.exit(subprocess.run(sys.argv[3:], env=environment, **identity).returncode)
