"""The `fps` command, as scripts and shells use it."""

import os
import subprocess
import sys

import numpy as np
import pytest
from support import EXAMPLES, FPS_COMMAND, answer, fps, fps_json, until

from fpsframe import FPS, Stream
from fpsframe.gpu.devices import why_unavailable


def test_a_life_cycle(cam, tmp_path):
    created = fps("create", "s", EXAMPLES / "scale.py", "sname_in=cam")
    assert "sname_out: it must be set" in created.stderr
    fps("set", "s", "sname_out=out", "gain=2")
    fps("confstart", "s")
    fps("runstart", "s")
    fps("set", "s.bias", "-0.5")
    assert (answer(cam, Stream("out"), 1) == 3).all()
    assert fps("get", "s.bias").stdout == "-0.5\n"
    for command, state in (("pause", "paused"), ("step", "paused"), ("resume", "running")):
        fps(command, "s")
        rows = [(row["name"], row["state"], row["missed"]) for row in fps_json("ps")]
        assert rows == [("s", state, 0), ("s.conf", "running", 0)]
    until(lambda: "no input for" in fps("ps").stdout)
    assert "still running" in fps("wait", "s", "--timeout", 0.05, status=1).stderr
    fps("save", "s", tmp_path / "s.toml")
    for command in ("runstop", "runstop", "wait", "confstop", "rm"):
        fps(command, "s")
    assert fps_json("list") == []
    fps("load", "s", tmp_path / "s.toml")
    assert fps_json("show", "s")["parameters"]["bias"]["value"] == -0.5


def test_switches_print_as_on_and_off():
    fps("create", "m", "mvm", "option.PROCESS=true")
    assert [fps("get", f"m.option.{key}").stdout for key in ("PROCESS", "MODENORM")] == [
        "ON\n",
        "OFF\n",
    ]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("runstrat scale", "did you mean 'runstart'"),
        ("stream lst", "did you mean 'list'"),
        ("runstart scal", "did you mean 'scale'"),
        ("get scale.gian", "did you mean 'gain'"),
        ("get scale.loopcntmax", "did you mean 'procinfo.loopcntMax'"),
        ("set scale gain=-1 bias=x", "gain: -1.0 is below the minimum, 0\n  - bias: 'x' is not"),
        ("set scale 5", "not KEY=VALUE"),
        ("set scale.gain", "one VALUE"),
        ("stream info cma", "did you mean 'cam'"),
        ("stream rm cam nothing", "nothing was removed"),
        ("stream load nothing.fits s", "no file"),
        ("stream save cam /no/folder/a.fits", "no folder /no/folder"),
        ("stream save cam a.doc", "none of the endings"),
        ("create x nothing.py", "no module file"),
        ("load scale nothing.toml", "nothing.toml: No such file"),
        ("pause scale", "scale is stopped"),
    ],
)
def test_mistakes_are_explained_and_change_nothing(scale, folder, tmp_path, words, message):
    def contents():
        return {path.name: path.read_bytes() for path in folder.iterdir()}

    before = contents()
    done = subprocess.run(
        [*FPS_COMMAND, *words.split()], capture_output=True, text=True, cwd=tmp_path
    )
    assert (done.returncode > 0, done.stdout, "Traceback" in done.stderr) == (True, "", False)
    assert message in done.stderr
    assert contents() == before


@pytest.mark.parametrize("words", [["get", "m.outinit"], ["set", "m.option.axmode", "1"]])
def test_get_and_set_import_nothing_heavy(words):
    FPS.create("m", "mvm")
    done = fps(*words, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"numpy", "numba", "rich", "textual", "importlib.metadata"}


def test_listings_show_text_as_text_and_skip_damage(folder):
    Stream.create("[bold]x", data=[1.0], keywords={"K": "\x1b[2J", "N": float("nan")})
    (folder / "junk.im.shm").write_bytes(b"junk")
    listing = fps("stream", "list")
    assert ("[bold]x" in listing.stdout, "junk.im.shm" in listing.stderr) == (True, True)
    assert r"\x1b[2J" in fps("stream", "info", "[bold]x").stdout
    assert fps_json("stream", "info", "[bold]x")["keywords"] == {"K": "\x1b[2J", "N": None}
    assert [(row["shape"], row["cnt0"]) for row in fps_json("stream", "list")] == [([1], 1)]


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("runstart s", ["scale"]),
        ("get scale.g", ["scale.gain"]),
        ("set scale bi", ["bias="]),
        ("set scale.procinfo.wait s", ["spin", "sleep"]),
        ("set scale.sname_in c", ["cam"]),
        ("stream info c", ["cam"]),
        ("create x mv", ["mvm"]),
        ("create x mvm sname_m", ["sname_modes="]),
        ("get nothing.", []),
    ],
)
def test_completion_in_bash(scale, typed, offered):
    script = """
        fps() { "$PYTHON" -P -m fpsframe "$@"; }
        env() { local "${@:1:3}"; export COMP_WORDS COMP_CWORD _FPS_COMPLETE; fps; }
        eval "$(fps completion bash)"
        COMP_WORDS=(fps "$@"); COMP_CWORD=$#
        _fps_completion fps; printf '%s\\n' "${COMPREPLY[@]}"
    """
    command = ["bash", "-c", script, "bash", *typed.split()]
    done = subprocess.run(command, env=os.environ | {"PYTHON": sys.executable}, capture_output=True)
    assert done.stdout.decode().split() == offered


def test_modules_and_doctor():
    assert "mvm" in [row["name"] for row in fps_json("modules")]
    assert "option.twait" in fps("modules", "mvm").stdout
    subjects = [row["subject"] for row in fps_json("doctor")]
    assert ("GPU" if why_unavailable(0) else "GPU 0") in subjects


def test_a_module_is_found_by_its_entry_point(tmp_path, monkeypatch, cam):
    (tmp_path / "plugin.py").write_text((EXAMPLES / "scale.py").read_text())
    (info := tmp_path / "plugin-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: plugin\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[fpsframe.modules]\nmine = plugin:module\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    fps("create", "p", "mine", "sname_in=cam", "sname_out=out", "gain=5")
    fps("runstart", "p")
    assert (answer(cam, Stream("out"), 1) == 5).all()


def test_clean_removes_only_what_the_dead_left(scale, folder):
    kept = [f".fpsframe-draft-{os.getpid()}-00-x.im.shm", "milk.fps.shm", "proc.x.000001.shm"]
    for name in (*kept, ".fpsframe-draft-4999999-00-x.im.shm", "gone.fpsf-log"):
        (folder / name).touch()
    fps("clean")
    assert set(os.listdir(folder)) == {*kept, "cam.im.shm", "scale.fpsf", "scale.fpsf-module"}


def test_zeroing_publishes_a_frame_but_not_in_a_loops_output(scale, cam):
    cam.write(np.ones(cam.shape))
    scale.run_start()
    fps("stream", "zero", "cam")
    assert (cam.cnt0, cam.read().any()) == (2, False)
    assert "already writes" in fps("stream", "zero", "out", status=1).stderr
