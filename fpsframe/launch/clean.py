"""Removing what dead processes left. Streams and FPS are never removed: they outlive processes."""

import os
import re
from contextlib import suppress

from .. import folder
from ..errors import FpsError
from ..parameters.block import SUFFIX, block_paths
from ..parameters.lock import sweep_locks
from ..plugins.instance import COMPANIONS, Instance
from ..processinfo.record import kernel_view

_DRAFT = re.compile(re.escape(folder.DRAFT_PREFIX) + r"(\d+)-.*")
_COMPANION = re.compile(f"(.+){re.escape(SUFFIX)}-(?:{'|'.join(COMPANIONS)})")


def clean() -> list[str]:
    """Gives a line for each thing removed. What belongs to another user is left."""
    home, removed = folder.shared_folder(), []
    entries = sorted(os.listdir(home))
    for entry in entries:
        if (draft := _DRAFT.fullmatch(entry)) and not kernel_view(int(draft[1])):
            with suppress(OSError):
                (home / entry).unlink()
                removed.append(f"the unfinished file {entry}")
        elif entry.startswith(folder.SPOOL_PREFIX) and folder.remove_unless_locked(home / entry):
            removed.append(f"the spool {entry}, whose reader is gone")
    for name in sorted({found[1] for found in map(_COMPANION.fullmatch, entries) if found}):
        with suppress(FpsError, OSError):
            removed += _clean_fps(Instance(name))
    return removed + [f"the lock {key:#x}" for key in sweep_locks(block_paths())]


def _clean_fps(instance: Instance) -> list[str]:
    removed = []
    with instance.lock:
        if not instance.path.exists():
            instance.remove_files()
            return [f"the records of {instance.name}, whose FPS is gone"]
        for info in instance.infos.values():
            if info.state in ("crashed", "failed") and not info.record.keeper():
                removed.append(f"the record of {info.name}, which {info.state}")
                info.path.unlink()
    return removed
