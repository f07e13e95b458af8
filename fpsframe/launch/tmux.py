"""Starting a process in the FPS's own tmux session, with milk's ctrl, conf and run windows.

tmux runs the process itself, so nothing is typed and no shell sees a name.
"""

import os
import re
import shutil
import zlib
from contextlib import suppress

import libtmux

from ..errors import FpsError, NotFound, Refused
from ..plugins.chains import chain_of
from ..plugins.instance import Instance
from ..processinfo.view import Role
from .control import command, stop

_WINDOWS = ("ctrl", "conf", "run")
_OWNER = "@fpsframe"
# The server's environment is that of whoever started it, perhaps long ago.
_PASSED_ON = re.compile(r"(MILK|FPSFRAME|NUMBA|CUDA|CUPY|OPENBLAS|LC)_\w+|PYTHON\w+|\w*PATH|LANG")


def session_name(name: str) -> str:
    """The FPS's name, unless tmux would read something into it."""
    plain = re.sub(r"[^\w-]", "_", name, flags=re.ASCII)
    return name if plain == name else f"{plain}-{zlib.crc32(name.encode()):08x}"


def _tmux(*words: str) -> list[str]:
    # tmux takes a word that ends in ";" for the end of a command.
    result = libtmux.Server().cmd(*(re.sub(r";\Z", r"\;", word) for word in words))
    if result.returncode:
        raise FpsError(f"tmux {words[0]} failed", result.stderr)
    return result.stdout


def _target(instance: Instance) -> str:
    """Names the FPS's session and no other."""
    return f"={session_name(instance.name)}:"


def _signature(instance: Instance) -> str:
    return os.fsencode(instance.path).hex()


def _has_session(instance: Instance) -> bool:
    if not shutil.which("tmux"):
        raise NotFound("tmux is not installed: install it, or start without tmux")
    if libtmux.Server().cmd("has-session", "-t", _target(instance)).returncode:
        return False
    if _tmux("show-options", "-qv", "-t", _target(instance), _OWNER) != [_signature(instance)]:
        name = session_name(instance.name)
        raise Refused(f"the tmux session {name!r} belongs to something else, such as milk")
    return True


def has_session(instance: Instance) -> bool:
    """Without tmux, or with someone else's session of that name, it has none."""
    with suppress(NotFound, Refused):
        return _has_session(instance)
    return False


def _settings(instance: Instance) -> list[str]:
    environment = {key: value for key, value in os.environ.items() if _PASSED_ON.fullmatch(key)}
    environment["MILK_SHM_DIR"] = str(instance.path.parent)
    return [word for pair in environment.items() for word in ("-e", "=".join(pair))]


def open_session(instance: Instance) -> str:
    """The target of the FPS's session, made if need be."""
    target = _target(instance)
    if not _has_session(instance):
        name = session_name(instance.name)
        _tmux("new-session", "-d", "-s", name, "-n", _WINDOWS[0], *_settings(instance))
        _tmux("set-option", "-t", target, _OWNER, _signature(instance))
    present = _tmux("list-windows", "-t", target, "-F", "#{window_name}")
    for window in _WINDOWS:
        if window not in present:
            _tmux("new-window", "-d", "-t", target, "-n", window)
    return target


def close_session(instance: Instance) -> None:
    """What runs in it is stopped first, in the usual way."""
    if _has_session(instance):
        panes = _tmux("list-panes", "-s", "-t", _target(instance), "-F", "#{pane_pid}")
        for info in instance.infos.values():
            if {str(info.pid), str(info.record.status.keeper_pid)}.intersection(panes):
                stop(info)
        _tmux("kill-session", "-t", _target(instance))


def attach_command(instance: Instance) -> list[str]:
    instance = chain_of(instance)[0]
    if not _has_session(instance):
        raise NotFound(f"{instance.name} has no tmux session: it was not started in tmux")
    # tmux refuses to nest, so from inside it the client moves over instead.
    verb = "switch-client" if os.environ.get("TMUX") else "attach-session"
    return ["tmux", verb, "-t", f"{_target(instance)}=run"]


def spawn_in_tmux(instance: Instance, role: Role) -> int:
    settings = _settings(instance)

    def spawn() -> int:
        info = instance.infos[role]
        if info.is_live and info.pid:
            return info.pid
        window = f"{open_session(instance)}={role}"
        _tmux("set-option", "-w", "-t", window, "remain-on-exit", "on")
        _tmux(
            "respawn-window", "-k", "-t", window, *settings, "--", *command(instance, role), "echo"
        )
        return int(_tmux("display-message", "-p", "-t", window, "#{pane_pid}")[0])

    # The lock keeps a second start from respawning the window of a first that has just claimed it.
    return instance.locked(spawn)
