"""`fps up`, `down` and `snapshot`."""

import os
import shutil
import tomllib

import numpy as np
import pytest
from support import EXAMPLES, answer, fps, sharing_files

import fpsframe
from fpsframe import FPS, BadInput, FpsError, Stream, down, up, write_image, write_snapshot

# Listed against the flow, so that the order has to be worked out.
PIPELINE = """
[fps.m]
module = "mvm"
sname_in = "mid"
sname_modes = "modes"
sname_outmodesval = "out"
option.PROCESS = true

[fps.s]
module = "scale.py"
sname_in = "cam"
sname_out = "mid"
gain = 2

[streams.cam]
shape = [2, 3]
dtype = "uint16"

[streams.modes]
file = "a b;$#.fits"
"""


@pytest.fixture
def home(tmp_path):
    shutil.copy(EXAMPLES / "scale.py", tmp_path)
    write_image(tmp_path / "a b;$#.fits", np.ones((1, 2, 3), np.float32))
    return tmp_path


@pytest.fixture
def bring(home):
    def bring(text=PIPELINE):
        (home / "p.toml").write_text(text)
        said = []
        up(home / "p.toml", say=said.append)
        return said

    return bring


def result():
    return answer(Stream("cam"), Stream("out"), 1)[0, 0]


def pids():
    return {name: FPS(name).processinfo.pid for name in fpsframe.fps_names()}


def test_up_applies_only_differences_and_down_leaves_nothing(bring, home, folder):
    assert [line for line in bring() if "started" in line] == ["started s", "started m"]
    first = pids()
    assert (result(), bring(), Stream("modes").cnt0) == (12, [], 1)
    FPS("s")["bias"] = -1
    assert (bring(PIPELINE.replace("gain = 2", "gain = 3")), result()) == (["set gain of s"], 36)
    write_image(home / "a b;$#.fits", np.full((1, 2, 3), 10, np.float32))
    assert bring(PIPELINE.replace("gain = 2", "")) == ["loaded stream modes", "set gain of s"]
    fps("wait", "m", "--value", "status.modes_cnt0=2")
    assert (result(), pids()) == (120, first)
    assert bring(PIPELINE.replace("PROCESS", "TRACEMODE").replace("gain = 2", ""))[0] == "stopped m"
    assert (pids()["s"], FPS("m")["option.PROCESS"]) == (first["s"], False)
    bring(PIPELINE[PIPELINE.index("[fps.s]") :])
    assert (pids(), fpsframe.stream_names()) == ({"s": first["s"]}, ["cam", "mid", "modes"])
    (home / "p.toml").unlink()
    fps("down", home / "p.toml")
    assert os.listdir(folder) == []


def test_a_resized_stream_restarts_its_readers(bring, home):
    bring()
    write_image(home / "a b;$#.fits", np.ones((1, 4, 3), np.float32))
    bring(PIPELINE.replace("[2, 3]", "[4, 3]"))
    assert result() == 24


def test_what_others_made_is_used_and_never_removed(bring, home):
    Stream.create("cam", (5, 5), "uint16")
    with pytest.raises(BadInput, match=r"exists already as uint16 \(5, 5\)"):
        bring()
    inode = Stream.create("cam", (2, 3), "uint16").path.stat().st_ino
    FPS.create("s", home / "scale.py")
    bring()
    down(home / "p.toml")
    assert (fpsframe.stream_names(), Stream("cam").path.stat().st_ino) == (["cam"], inode)
    assert (fpsframe.fps_names(), FPS("s").processinfo.state) == (["s"], "stopped")


@pytest.mark.parametrize(
    ("edits", "reasons"),
    [
        (
            {'"mvm"': '"mvn"', "gain = 2": "gain = -2\ngian = 1", "uint16": "uit16", "a b": "c"},
            ["did you mean 'uint16'", "no file", "did you mean 'mvm'", "minimum", "mean 'gain'"],
        ),
        ({'sname_in = "mid"': 'sname_in = "nowhere"', '"out"': '"mid"'}, ["no stream", "2 FPS"]),
        ({'sname_in = "mid"': 'sname_in = "cam"', "[2, 3]": "[3, 3]"}, ["call for 6"]),
        ({'sname_in = "cam"': 'sname_in = "out"'}, ["a feedback loop needs"]),
        ({"[streams.cam]": "[stream.cam]"}, ["did you mean 'streams'"]),
        ({"\n[fps.m]": 'chains = [["s", "n"]]\n[fps.m]'}, ["no FPS 'n'"]),
        ({"\n[fps.m]": 'chains = [["s", "m", "s"]]\n[fps.m]'}, ["m is in a circle", "s is in a"]),
    ],
)
def test_the_whole_file_is_checked_first(bring, folder, edits, reasons):
    text = PIPELINE
    for old, new in edits.items():
        text = text.replace(old, new)
    with pytest.raises(BadInput) as refusal:
        bring(text)
    assert all(words in found for words, found in zip(reasons, refusal.value.reasons, strict=True))
    assert os.listdir(folder) == []


def test_a_failed_first_up_leaves_nothing(bring, folder):
    with pytest.raises(FpsError, match="call for 6"):
        bring(PIPELINE.replace("[2, 3]", "[3, 3]"))
    assert os.listdir(folder) == []


def test_a_failed_change_puts_back_what_ran(bring, home):
    bring()
    write_image(home / "a b;$#.fits", np.full((1, 2, 3), np.nan, np.float32))
    edited = PIPELINE.replace("gain = 2", "gain = 5").replace("PROCESS", "TRACEMODE")
    with pytest.raises(FpsError, match="NaN"):
        bring(edited + '[streams.extra]\nshape = 1\n[fps.t]\nmodule = "mvm"\nrunstart = false')
    assert (result(), FPS("m")["option.PROCESS"]) == (12, True)
    assert ("extra" in fpsframe.stream_names(), fpsframe.fps_names()) == (False, ["m", "s"])


def test_a_feedback_loop_begins_at_its_declared_stream(bring):
    bring(
        """
        streams.a = { shape = 1 }
        fps.back = { module = "scale.py", sname_in = "b", sname_out = "a" }
        fps.forth = { module = "scale.py", sname_in = "a", sname_out = "b", bias = -1 }
        """
    )
    FPS("back")["procinfo.loopcntMax"] = 50
    Stream("a").write([0])
    FPS("back").wait(20)
    assert Stream("a").read() == 50


def test_a_module_that_runs_once_is_done_before_its_readers_start(bring, home):
    write_image(home / "pupil.npy", np.tri(8))
    text = """
        streams = { pupil.file = "pupil.npy", cam.shape = [8, 8] }
        fps.mask = { module = "fried", sname_in = "pupil", sname_out = "mask", n_lenslet = 2 }
        [fps.c]
        module = "centroider"
        sname_in = "cam"
        sname_out = "slopes"
        sname_mask = "mask"
        n_lenslet = 2
        n_pixel = 4
    """
    bring(text)
    assert (FPS("c")["status.mask_cnt0"], bring(text)) == (1, [])
    Stream("mask").keywords["EXPT"] = 3
    write_snapshot(home / "now.toml")
    down(home / "p.toml")
    up(home / "now.toml")
    assert (Stream("mask").read().sum(), dict(Stream("mask").keywords)) == (3, {"EXPT": 3})


def test_a_snapshot_brings_the_same_system_back(bring, home, folder):
    bring('chains = [["s", "m"]]' + PIPELINE)
    FPS("s")["gain"] = 0.1 + 0.2
    FPS.create("idle $one", "mvm")
    before = {name: FPS(name).snapshot().values for name in fpsframe.fps_names()}
    wanted = result()
    write_snapshot(home / "now.toml")
    streams, said = sharing_files(folder), []
    up(home / "now.toml", say=said.append)
    assert (said, sharing_files(folder).keys()) == ([], streams.keys())
    down(home / "now.toml")
    down(home / "p.toml")
    FPS("idle $one").remove()
    fps("up", home / "now.toml")
    assert {name: FPS(name).snapshot().values for name in fpsframe.fps_names()} == before
    assert (result(), pids()["s"] == pids()["m"], pids()["idle $one"]) == (wanted, True, None)


def test_a_stopped_spare_does_not_turn_a_loops_output_into_a_calibration(bring, home):
    bring()
    FPS.create("spare", home / "scale.py", {"sname_in": "cam", "sname_out": "mid"})
    write_snapshot(home / "now.toml")
    streams = tomllib.loads((home / "now.toml").read_text())["streams"]
    assert [name for name, declared in streams.items() if "file" in declared] == ["modes"]


@pytest.mark.parametrize(
    "left", [PIPELINE, PIPELINE[PIPELINE.index("[fps.s]") :]], ids=["split", "cut"]
)
def test_a_chain_can_be_taken_apart(bring, left):
    bring('chains = [["s", "m"]]' + PIPELINE)
    bring(left)
    assert {FPS(name).processinfo.state for name in pids()} == {"running"}
    assert len(set(pids().values())) == left.count("[fps.")


def test_what_has_been_replaced_or_is_still_read_survives_down(bring, home):
    bring()
    FPS("m").remove(force=True)
    FPS.create("m", "mvm")
    Stream.create("modes", data=np.full((1, 2, 3), 7, np.float32))
    FPS.create("other", home / "scale.py", {"sname_in": "cam", "sname_out": "seen"}).run_start()
    with pytest.raises(BadInput, match="other contents"):
        bring()
    down(home / "p.toml")
    assert (fpsframe.fps_names(), fpsframe.stream_names()) == (
        ["m", "other"],
        ["cam", "modes", "seen"],
    )


def test_a_file_as_people_save_it(bring):
    text = PIPELINE.replace("module", "Module").replace("gain", "GAIN").replace("uint16", "UInt16")
    bring("\ufeff" + text.replace("\n", "\r\n"))
    assert result() == 12
