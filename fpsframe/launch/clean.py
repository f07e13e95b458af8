"""Removing what dead processes left. Streams and FPS are never removed: they outlive processes."""

import os
import re
from contextlib import suppress
from functools import partial

from .. import drafts, folder
from ..errors import FpsError
from ..parameters.block import SUFFIX, block_paths
from ..parameters.lock import sweep_locks
from ..plugins.instance import COMPANIONS, Instance

_COMPANION = re.compile(f"(.+){re.escape(SUFFIX)}-(?:{'|'.join(COMPANIONS)})")


def clean() -> list[str]:
    """Gives a line for each thing removed. What belongs to another user is left."""
    home = folder.shared_folder()
    removed = [f"the unfinished file {entry}" for entry in drafts.sweep_drafts(home)]
    entries = sorted(os.listdir(home))
    for entry in entries:
        if entry.startswith(folder.SPOOL_PREFIX) and folder.remove_unless_locked(home / entry):
            removed.append(f"the spool {entry}, whose reader is gone")
    for name in sorted({found[1] for found in map(_COMPANION.fullmatch, entries) if found}):
        with suppress(FpsError, OSError):
            instance = Instance(name)
            removed += instance.locked(partial(_clean_fps, instance))
    return removed + [f"the lock {key:#x}" for key in sweep_locks(block_paths())]


def _clean_fps(instance: Instance) -> list[str]:
    if not instance.path.exists():
        instance.remove_files()
        return [f"the records of {instance.name}, whose FPS is gone"]
    removed = []
    for info in instance.infos.values():
        if info.state in ("crashed", "failed") and not info.record.keeper():
            removed.append(f"the record of {info.name}, which {info.state}")
            info.path.unlink()
    return removed
