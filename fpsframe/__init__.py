"""Real-time instrument loops: streams, parameters and process timing in shared memory."""

from typing import TYPE_CHECKING

from .lazy import lazy_names
from .parameters import param as param

if TYPE_CHECKING:
    from .calls.call import call as call
    from .errors import BadFile as BadFile
    from .errors import BadInput as BadInput
    from .errors import FpsError as FpsError
    from .errors import NotFound as NotFound
    from .errors import Refused as Refused
    from .errors import Timeout as Timeout
    from .errors import UnknownKey as UnknownKey
    from .folder import shared_folder as shared_folder
    from .fps import FPS as FPS
    from .fps import remove_fps as remove_fps
    from .gpu.devices import list_gpus as list_gpus
    from .keys import make_keys as make_keys
    from .launch.clean import clean as clean
    from .native.compiler import compiled as compiled
    from .parameters.block import fps_names as fps_names
    from .parameters.snapshot import Snapshot as Snapshot
    from .parameters.values import as_text as as_text
    from .pipelines.snapshot import write_snapshot as write_snapshot
    from .pipelines.updown import down as down
    from .pipelines.updown import up as up
    from .plugins.conf import Conf as Conf
    from .plugins.module import Module as Module
    from .plugins.registry import find_module as find_module
    from .plugins.registry import module_names as module_names
    from .plugins.run import Run as Run
    from .plugins.step import Step as Step
    from .processes import process_name as process_name
    from .processinfo.view import ProcessInfo as ProcessInfo
    from .ranks.job import over_ranks as over_ranks
    from .scripts.sessions import run_script as run_script
    from .scripts.sessions import serve as serve
    from .streams.catalog import StreamInfo as StreamInfo
    from .streams.catalog import remove_streams as remove_streams
    from .streams.catalog import stream_info as stream_info
    from .streams.catalog import stream_names as stream_names
    from .streams.files import read_image as read_image
    from .streams.files import write_image as write_image
    from .streams.peek import Peek as Peek
    from .streams.peek import StreamDetails as StreamDetails
    from .streams.peek import peek_frame as peek_frame
    from .streams.peek import stream_details as stream_details
    from .streams.stream import Stream as Stream
    from .streams.transfer import load_stream as load_stream
    from .streams.transfer import save_stream as save_stream
    from .streams.transfer import zero_stream as zero_stream
    from .streams.writing import begin_update as begin_update
    from .streams.writing import end_update as end_update

_HOMES = {
    ".calls.call": ["call"],
    ".errors": ["BadFile", "BadInput", "FpsError", "NotFound", "Refused", "Timeout", "UnknownKey"],
    ".folder": ["shared_folder"],
    ".fps": ["FPS", "remove_fps"],
    ".gpu.devices": ["list_gpus"],
    ".keys": ["make_keys"],
    ".launch.clean": ["clean"],
    ".native.compiler": ["compiled"],
    ".parameters.block": ["fps_names"],
    ".parameters.snapshot": ["Snapshot"],
    ".parameters.values": ["as_text"],
    ".pipelines.snapshot": ["write_snapshot"],
    ".pipelines.updown": ["down", "up"],
    ".plugins.conf": ["Conf"],
    ".plugins.module": ["Module"],
    ".plugins.registry": ["find_module", "module_names"],
    ".plugins.run": ["Run"],
    ".plugins.step": ["Step"],
    ".processes": ["process_name"],
    ".processinfo.view": ["ProcessInfo"],
    ".ranks.job": ["over_ranks"],
    ".scripts.sessions": ["run_script", "serve"],
    ".streams.catalog": ["StreamInfo", "remove_streams", "stream_info", "stream_names"],
    ".streams.files": ["read_image", "write_image"],
    ".streams.peek": ["Peek", "StreamDetails", "peek_frame", "stream_details"],
    ".streams.stream": ["Stream"],
    ".streams.transfer": ["load_stream", "save_stream", "zero_stream"],
    ".streams.writing": ["begin_update", "end_update"],
}
__getattr__ = lazy_names(__name__, _HOMES)
if not TYPE_CHECKING:
    __all__ = ["param"]
    __all__ += [name for names in _HOMES.values() for name in names]


def __dir__() -> list[str]:
    return sorted(globals()["__all__"])
