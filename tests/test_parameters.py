"""FPS blocks: values, CONF, the lock and saved files."""

import os
import shutil
import signal
import struct
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
import sysv_ipc
from hypothesis import given
from hypothesis import strategies as st
from support import fps, python, until

import fpsframe
from fpsframe import FPS, BadFile, BadInput, FpsError, Module, NotFound, Refused, Stream, param
from fpsframe.parameters import lock

EVERY_TYPE = """
    module = Module("All the types", {
        "i32": param.integer(0, "", type="INT32"),
        "u32": param.integer(0, "", type="UINT32"),
        "i64": param.integer(0, ""),
        "u64": param.integer(0, "", type="UINT64"),
        "pid": param.integer(0, "", type="PID"),
        "named": param.integer(1, "", names=["slow", "fast"]),
        "f32": param.number(0, "", type="FLOAT32"),
        "f64": param.number(0, ""),
        "a.b.gain": param.number(0.5, "A gain", min=0, max=1, unit="dB"),
        "delay": param.seconds(0, ""),
        "on": param.switch(True, ""),
        "mode": param.choice(["Plain", "fancy"], ""),
        "label": param.text("", ""),
        "file": param.path("", required=False),
        "program": param.path("", type="EXECFILENAME", required=False),
        "home": param.path("", type="DIRNAME", required=False),
        "peer": param.fps_name("", required=False),
        "source": param.input_stream("", required=False),
        "extra": param.number(0, ""),
        "out.double": param.number(0, "", set_by="conf"),
        "out.count": param.integer(0, "", set_by="run"),
    })

    @module.conf
    def conf(conf):
        conf["out.double"] = 2 * conf["a.b.gain"]
        if conf["mode"] == "Plain":
            conf.hide("extra")
        if conf["i32"] == 13:
            conf.problem("i32", "unlucky")
        1 / (conf["i32"] - 99)

    module.run(lambda run: Step(lambda p: None))
"""


@pytest.fixture
def every(module_file):
    return FPS.create("every", module_file(EVERY_TYPE))


ACCEPTED = [
    ("i32", "-2147483648", -(2**31)),
    ("u32", np.uint8(7), 7),
    ("i64", "1e3", 1000),
    ("i64", 2**63 - 1, 2**63 - 1),
    ("u64", str(2**64 - 1), 2**64 - 1),
    ("named", "Slow", 0),
    ("f32", "4e-7", 4e-7),
    ("f64", 0.1 + 0.2, 0.30000000000000004),
    ("a.b.gain", 1, 1.0),
    ("delay", "1e-9", 1e-9),
    ("on", "off", False),
    ("on", np.False_, False),
    ("mode", "FANCY", "fancy"),
    ("label", "é" * 2048, "é" * 2048),
    ("label", '\x01"$x; #\n' * 400, '\x01"$x; #\n' * 400),
    ("file", Path("/etc/../etc/passwd"), "/etc/passwd"),
]
REFUSED = [
    ("i32", 2**31, "above the maximum"),
    ("u32", -1, "below the minimum"),
    ("i64", 1.5, "whole number"),
    ("i64", True, "whole number"),
    ("named", "medium", "none of slow, fast"),
    ("f32", 1e39, "above the maximum"),
    ("f64", "nan", "finite"),
    ("f64", "0,5", "finite"),
    ("f64", None, "finite"),
    ("a.b.gain", 1.01, "above the maximum, 1 dB"),
    ("delay", -1, "below the minimum"),
    ("on", 2, "neither ON nor OFF"),
    ("mode", "other", "none of Plain, fancy"),
    ("label", 5, "not text"),
    ("label", "é" * 2049, "4096 bytes"),
    ("source", "../x", "cannot name a stream"),
    ("out.double", 1, "output"),
    ("out.count", 1, "output"),
    ("gain", 1, "did you mean 'a.b.gain'"),
]


def test_values_are_stored_exactly_and_survive_saving(every, tmp_path):
    for key, given_value, stored in ACCEPTED:
        every[key] = given_value
        found = FPS("every")[key]
        assert (found, type(found)) == (stored, type(stored))
    every.save(tmp_path / "a.toml")
    assert FPS.from_file("copy", tmp_path / "a.toml").as_dict() == every.as_dict()


def test_bad_values_are_refused_together_and_change_nothing(every):
    before = every.as_dict()
    for key, value, reason in REFUSED:
        with pytest.raises(BadInput, match=reason):
            every[key] = value
    bad = {key: value for key, value, _ in REFUSED}
    with pytest.raises(BadInput) as refusal:
        every.update(bad | {"pid": 5})
    assert len(refusal.value.reasons) == len(bad)
    assert every.as_dict() == before
    with pytest.raises(KeyError):
        every["nothing"]


def test_conf_derives_hides_and_records(every):
    assert (every["out.double"], every.hidden, every.problems) == (1, ("extra",), ())
    every.update({"a.b.gain": 0.25, "mode": "fancy", "i32": 13})
    assert (every["out.double"], every.hidden) == (0.5, ())
    every.update({"source": "none", "file": "/no", "program": "/etc/passwd", "home": "/etc/passwd"})
    every["peer"] = "nobody"
    keys = [problem.key for problem in every.problems]
    assert keys == ["i32", "file", "program", "home", "peer", "source"]
    with pytest.raises(Refused) as refusal:
        every.run_start()
    assert len(refusal.value.reasons) == 6
    every["i32"] = 99
    assert "ZeroDivisionError" in str(every.problems[0])
    assert "module.py, line" in str(every.problems[0])


def test_a_conf_process_follows_streams(every):
    every["source"] = "late"
    every.conf_start()
    assert every.problems
    Stream.create("late", 1)
    until(lambda: not every.problems)
    every.conf_stop()
    assert every.conf_processinfo.state == "stopped"


def test_creation_loses_nothing_and_leaves_nothing(every, folder):
    every["i32"] = 5
    before = sorted(os.listdir(folder))
    with pytest.raises(Refused, match="exists already"):
        FPS.create("every", "mvm")
    with pytest.raises(NotFound, match="did you mean 'mvm'"):
        FPS.create("other", "mvn")
    with pytest.raises(BadInput, match="axmode"):
        FPS.create("other", "mvm", {"option.axmode": 2})
    with pytest.raises(BadInput, match="cannot name an FPS"):
        FPS.create("a.b", "mvm")
    assert (every["i32"], sorted(os.listdir(folder))) == (5, before)


def test_our_files_do_not_look_like_milks(scale, folder):
    scale.run_start()
    assert not [*folder.glob("*.fps.shm"), *folder.glob("proc.*")]


def test_a_bad_declaration_gives_every_reason():
    with pytest.raises(BadInput) as refusal:
        Module(
            "",
            {
                "a b": param.switch(True, ""),
                "procinfo.mine": param.switch(True, ""),
                "gain": param.number(2, "", max=1),
                "x.y": param.switch(True, ""),
                "x_y": param.switch(True, ""),
                "plain": 5,
            },
        )
    assert len(refusal.value.reasons) == 5


def test_an_edited_module_file_keeps_the_values(every, module_file):
    every["i32"] = 7
    module_file(EVERY_TYPE.replace('"extra": ', '"added": param.number(3, ""), "extra": '))
    FPS("every")["added"] = 4
    assert (every["i32"], every["added"]) == (7, 4)
    module_file(EVERY_TYPE.replace('["Plain", "fancy"]', '["mean", "median"]'))
    with pytest.raises(BadInput, match="need setting anew: mode"):
        every.run_start()
    every["mode"] = "median"
    assert (every["i32"], every["mode"]) == (7, "median")


def test_a_block_cannot_make_us_run_code(every, folder, module_file, tmp_path):
    """Another member of a shared folder can write to the block, and remove our link."""
    trap = module_file(f"open({str(tmp_path / 'ran')!r}, 'w')", "trappy.py")
    block = folder / "every.fpsf"
    block.write_bytes(block.read_bytes().replace(b"module.py", b"trappy.py"))
    assert FPS("every").module == str(trap)
    FPS("every").check()
    (folder / "every.fpsf-module").unlink()
    with pytest.raises(Refused, match="only its creator"):
        FPS("every").run_start()
    assert not (tmp_path / "ran").exists()


@given(st.integers(0, 9000), st.dictionaries(st.integers(0, 9000), st.integers(0, 255), max_size=4))
def test_a_damaged_block_reads_or_is_refused_by_name(every, folder, cut, changes):
    raw = bytearray((folder / "every.fpsf").read_bytes())
    for offset, byte in changes.items():
        raw[offset] = byte
    (folder / "bad.fpsf").unlink(missing_ok=True)
    (folder / "bad.fpsf").write_bytes(raw if changes else raw[:cut])
    try:
        assert len(FPS("bad").as_dict()) == len(every.params)
        assert changes
    except BadFile as error:
        assert "bad.fpsf" in str(error)  # noqa: PT017


def test_a_newer_block_is_named_skipped_and_removable(every, folder):
    raw = (folder / "every.fpsf").read_bytes()
    (folder / "new.fpsf").write_bytes(raw[:8] + struct.pack("Q", 2) + raw[16:])
    listing = fps("list")
    assert "format version 2" in listing.stderr
    assert "every" in listing.stdout
    fps("rm", "new")
    assert fpsframe.fps_names() == ["every"]


def test_writers_lose_no_update_and_readers_see_no_mixture(every):
    writer = """
        every, key = FPS('every'), sys.argv[1]
        for n in range(1, 1501):
            every.update({key: n, 'pid': n, 'label': 'x' * n})
            assert every[key] == n
    """
    keys = ["u32", "i64", "u64", "f64"]
    with ExitStack() as stack:
        writers = [stack.enter_context(python(writer, key)) for key in keys]
        while any(process.poll() is None for process in writers):
            values = every.as_dict()
            assert values["label"] == "x" * values["pid"]
        assert [process.returncode for process in writers] == [0] * 4
    assert [every[key] for key in keys] == [1500] * 4


def test_a_killed_holder_frees_the_lock_and_a_hung_one_is_named(every, monkeypatch):
    monkeypatch.setattr(lock, "_PATIENCE_SECONDS", 0.1)
    holder = "FPS('every')._instance.locked(lambda: (print('held'), input()))"
    with python(holder) as process:
        process.stdout.readline()
        with pytest.raises(TimeoutError, match=f"process {process.pid}"):
            every["i64"] = 1
        assert every["i64"] == 0
        process.send_signal(signal.SIGKILL)
    every["i64"] = 2
    assert every["i64"] == 2


def lock_exists(key):
    return any(
        row.split()[0] == str(key) for row in Path("/proc/sysvipc/sem").read_text().splitlines()
    )


def test_the_lock_is_remade_removed_and_swept(every, folder):
    key = lock.lock_key(folder / "every.fpsf")
    sysv_ipc.Semaphore(key).remove()
    every["i64"] = 1
    assert lock_exists(key)
    every.remove()
    assert (lock_exists(key), os.listdir(folder)) == (False, [])
    with pytest.raises(NotFound):
        every["i64"] = 2
    FPS.create("every", "mvm")
    (folder / "every.fpsf").unlink()
    (folder / "every.fpsf-module").unlink()
    assert f"the lock {key:#x}" in fpsframe.clean()
    assert not lock_exists(key)


def test_toml_as_people_write_it(every, tmp_path):
    file = tmp_path / "a.toml"
    file.write_bytes(b'\xef\xbb\xbf# mine\r\n\r\nON = "off"\r\n[A.b]\r\nGain = 1\r\n')
    every.load(file)
    assert (every["on"], every["a.b.gain"]) == (False, 1)
    for text in ("i32 = ", "", "i32 = 4\nu32 = -1", "i32 = 4\nI32 = 5", "fpsframe.format = 2"):
        file.write_text(text)
        with pytest.raises(FpsError):
            every.load(file)
    assert every["i32"] == 0


def test_milks_saved_file_loads(data, tmp_path):
    loop = FPS.create("m", "mvm", {"option.sname_mask": "old"})
    original = data / "milk-fps/mvm-0.fps"
    remarks = fps("load", "m", original).stderr
    wanted = {
        "sname_in": "sx",
        "sname_modes": "sM",
        "sname_outmodesval": "o1",
        "option.sname_mask": "",
        "option.sname_intot": "",
        "option.sname_refin": "sref",
        "option.MODENORM": True,
        "GPUindex": 99,
    }
    assert {key: loop[key] for key in wanted} == wanted
    for words in ("option.mmax", "will end at step 1", "will not compute"):
        assert words in remarks
    windows = tmp_path / "a.FPS"
    windows.write_bytes(b"\xef\xbb\xbf" + original.read_bytes().replace(b"\n", b"\r\n\r\n"))
    other = FPS.create("other", "mvm")
    other.load(windows)
    assert other.as_dict() == loop.as_dict()
    shutil.copyfile(data / "milk-fps/fpsCTRL.log", windows)
    with pytest.raises(BadFile, match="line 1 is not"):
        other.load(windows)
