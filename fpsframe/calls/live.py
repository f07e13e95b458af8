"""The call of a module that works in time: a passing FPS, with streams that stand in for files."""

import os
from collections.abc import Callable, Mapping
from contextlib import ExitStack

from .. import drafts
from ..errors import BadInput, FpsError
from ..fps import FPS
from ..leftovers import removing_if_killed
from ..parameters.param import is_input_stream
from ..plugins.module import Module
from ..streams import files
from ..streams.catalog import stream_info, stream_path
from ..streams.transfer import load_stream, save_stream
from ..waits import wait_until
from .destinations import Written
from .once import Progress


def call(
    module: str | os.PathLike[str],
    found: Module,
    values: Mapping[str, object],
    say: Callable[[str], None],
    progress: Progress,
) -> list[Written]:
    with ExitStack() as cleanup:
        name = f"call{os.getpid()}-{os.urandom(2).hex()}"
        cleanup.enter_context(removing_if_killed(name))
        streams, saved = _stand_ins(name, module, found, values, cleanup)
        try:
            fps = FPS.create(name, module, {**values, **streams})
            cleanup.callback(fps.remove, force=True)
            _run_to_its_end(fps, say, progress)
        except FpsError as error:
            error.summary = error.summary.replace(name, os.fspath(module))  # the name they know
            raise
        for stream, file in saved.items():
            save_stream(stream, file)
        infos = {file: stream_info(stream) for stream, file in saved.items()}
        return [Written(file, info.dtype, info.shape) for file, info in infos.items()]


def _stand_ins(
    prefix: str,
    module: str | os.PathLike[str],
    found: Module,
    values: Mapping[str, object],
    cleanup: ExitStack,
) -> tuple[dict[str, str], dict[str, str]]:
    """A stream for each key that names a file; and the files to save, by stream."""
    streams: dict[str, str] = {}
    inputs = [key for key, param in found.params.items() if is_input_stream(param)]
    saved, loaded = {}, set()
    for key, file in values.items():
        is_stream = key in found.params and found.params[key].type == "STREAMNAME"
        if not (is_stream and isinstance(file, str | os.PathLike) and files.is_image_file(file)):
            continue
        stream, path = f"{prefix}-{len(streams)}", os.path.expanduser(file)
        streams[key] = stream
        cleanup.callback(stream_path(stream).unlink, missing_ok=True)
        if key in inputs[1:] and not key.startswith("procinfo."):
            load_stream(path, stream).close()
            loaded.add(os.path.realpath(path))
        elif key == "sname_out" and found.once:
            files.writer_for(path)  # refused now rather than after the work
            saved[stream] = str(drafts.replaceable(path))
        else:
            raise BadInput(f"{key}: {module} needs a live stream there, and {file} is a file")
    if both := loaded.intersection(saved.values()):
        raise BadInput(f"writing {both.pop()} would overwrite an input")
    return streams, saved


def _run_to_its_end(fps: FPS, say: Callable[[str], None], progress: Progress) -> None:
    info, said = fps.processinfo, ""

    def has_ended() -> bool:
        nonlocal said
        message, is_live = info.message, info.is_live
        if is_live and message != said:
            say(said := message)
        if job := info.progress:
            progress(*job)
        return not is_live

    def conclude() -> None:
        fps.run_stop()
        fps.wait()  # raises if it failed, even as it was being stopped
        say(info.message)

    try:
        fps.run_start()
        wait_until(has_ended, None)
    except (KeyboardInterrupt, SystemExit):
        conclude()
        raise
    conclude()
