"""The parameters and CONF of `player` and `recorder`."""

import os
from typing import TYPE_CHECKING

from fpsframe import Module, param

from ..images import real_streams

if TYPE_CHECKING:
    from fpsframe import Conf, Run, Step

_MOST_CUBE_BYTES = 2**31

player_module = Module(
    "Play an image, a cube, or a folder of either into a stream",
    {
        "file": param.path("FITS, TIFF, PNG, BMP or .npy, or a folder of them", must_exist=False),
        "sname_out": param.output_stream("Frames, in the files' own dtype"),
        "rate": param.number(100, "Frames a second", unit="Hz", min=1e-6, max=1e6, live=True),
        "repeat": param.switch(True, "Begin again after the last frame; OFF ends there"),
        "status.frames": param.integer(0, "Frames in all", set_by="run"),
        "status.index": param.integer(-1, "Of the last frame sent, from 0", set_by="run"),
        "status.late": param.integer(0, "Turns at which no frame was read yet", set_by="run"),
    },
    in_time=True,
)


@player_module.conf
def _player_conf(conf: "Conf") -> None:
    conf.hide("procinfo.triggerdelay")
    if conf["file"] and not os.path.exists(conf["file"]):
        conf.problem("file", f"there is no file or folder {conf['file']}")


@player_module.run
def _player_run(run: "Run") -> "Step":
    from .player import set_up

    return set_up(run)


recorder_module = Module(
    "Record a stream as FITS cubes, with each frame's counter and time",
    {
        "sname_in": param.input_stream("Frames to record"),
        "dirname": param.path("Folder for the cubes", type="DIRNAME"),
        "saveON": param.switch(True, "OFF ends the cube, and lets frames pass", live=True),
        "cubesize": param.integer(0, "Frames in a cube; 0 for 1000, or 64 MiB", min=0, max=10**6),
        "cubetime": param.seconds(10, "Longest that a frame waits to be saved", live=True),
        "maxframes": param.integer(0, "End after so many frames; 0 for never", min=0),
        "status.recorded": param.integer(0, "Frames that are on the disk", set_by="run"),
        "status.waiting": param.integer(0, "Frames that are on their way there", set_by="run"),
        "status.lost": param.integer(0, "Frames that will never be", set_by="run"),
        "status.cubes": param.integer(0, "Files written", set_by="run"),
    },
    in_time=True,
    # It can afford to wake late, and so leaves spinning to the loops that cannot.
    defaults={"procinfo.everyframe": True, "procinfo.wait": "sleep"},
)


@recorder_module.conf
def _recorder_conf(conf: "Conf") -> None:
    if os.path.isdir(conf["dirname"]) and not os.access(conf["dirname"], os.W_OK | os.X_OK):
        conf.problem("dirname", f"you may not write in {conf['dirname']}")
    frames = real_streams(conf, "sname_in").get("sname_in")
    if frames and conf["cubesize"] > (most := max(_MOST_CUBE_BYTES // frames.nbytes, 1)):
        conf.problem("cubesize", f"a cube may have 2 GiB, which is {most} of these frames")


@recorder_module.run
def _recorder_run(run: "Run") -> "Step":
    from .recorder import set_up

    return set_up(run)
