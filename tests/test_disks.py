"""Real file systems that are full or read-only, and what an upgrade leaves behind."""

import os
import struct
import subprocess
import sys

import numpy as np
import pytest
from support import EXAMPLES, FPS_COMMAND, ROOT, answer, fps, python, until

from fpsframe import FPS, Stream
from fpsframe.processes import kernel_view


class Mounts:
    """A mount namespace, in which commands see file systems that no one else does."""

    def __init__(self, pid):
        self._enter = ["nsenter", f"--target={pid}", "--mount"]
        self._root = f"/proc/{pid}/root"

    def run(self, *command, status=0, **options):
        words = [*self._enter, *map(str, command)]
        done = subprocess.run(words, capture_output=True, text=True, **options)
        assert done.returncode == status, done.stderr
        assert "Traceback" not in done.stderr
        return done

    def fps(self, *words, **options):
        return self.run(*FPS_COMMAND, *words, **options)

    def small(self, path, size):
        path.mkdir(exist_ok=True)
        self.run("mount", "-t", "tmpfs", f"-osize={size},mode=700", "small", path)
        return self.seen_from_outside(path)

    def seen_from_outside(self, path):
        return type(path)(f"{self._root}{path}")


@pytest.fixture
def mounts():
    words = ["unshare", "--mount", "sh", "-c", "echo; read -r _"]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        yield Mounts(holder.pid)


def fill(folder):
    with open(folder / "ballast", "wb") as file:
        room = os.statvfs(folder)
        os.posix_fallocate(file.fileno(), 0, room.f_bavail * room.f_frsize)


@pytest.mark.root
def test_a_full_shared_folder_refuses_with_the_size_and_loops_go_on(
    mounts, folder, tmp_path, monkeypatch
):
    inside = mounts.small(folder, "2m")
    monkeypatch.setenv("MILK_SHM_DIR", str(inside))
    cam, sparse = Stream.create("cam", (4, 6)), Stream.create("sparse", (100, 1000))
    raw = sparse.path.read_bytes()
    with open(inside / "hollow.im.shm", "wb") as file:  # as milk makes them
        file.write(raw[:4096])
        file.truncate(len(raw))
    loop = FPS.create("s", EXAMPLES / "scale_compiled.py", {"sname_in": "cam", "sname_out": "out"})
    idle = FPS.create("t", EXAMPLES / "scale_compiled.py", {"sname_in": "cam", "sname_out": "two"})
    try:
        loop.run_start()
        fill(inside)
        before = set(os.listdir(inside))
        np.save(tmp_path / "big.npy", np.ones((300, 300), np.float32))
        for words, size in (
            (["stream", "load", tmp_path / "big.npy", "cam"], "36"),
            (["stream", "save", "hollow", tmp_path / "hollow.npy"], f"{len(raw):,}"),
            (["create", "m", "mvm"], ""),
        ):
            refusal = fps(*words, status=1).stderr
            assert f"cannot reserve {size}" in refusal
            assert "No space left" in refusal
        assert set(os.listdir(inside)) == before
        assert "cannot reserve" in fps("runstart", "t", status=1).stderr
        loop["gain"] = 2
        assert (answer(cam, Stream("out"), 3) == 6).all()
        (inside / "ballast").unlink()
        idle.run_start()
    finally:
        loop.remove(force=True)
        idle.remove(force=True)


@pytest.mark.root
@pytest.mark.parametrize("cause", ["No space left", "Read-only"])
def test_a_save_that_the_disk_refuses_says_why_and_keeps_the_old_file(
    mounts, scale, tmp_path, cause
):
    disk = tmp_path / "disk"
    inside = mounts.small(disk, "64k")
    Stream.create("big", data=np.random.default_rng(0).integers(0, 255, (200, 200), np.uint8))
    files = ["a.toml", "b.toml", "a.fits", "a.npy", "a.tif", "a.png", "a.csv"]
    for file in files:
        (inside / file).write_text("old")
    if cause == "Read-only":
        mounts.run("mount", "-oremount,ro", disk)
    else:
        fill(inside)
    before = set(os.listdir(inside))
    commands = [["save", "scale"], ["snapshot"], *[["stream", "save", "big"]] * 5]
    for words, file in zip(commands, files, strict=True):
        refusal = mounts.fps(*words, disk / file, status=1).stderr
        assert cause in refusal
        assert str(disk / file[0]) in refusal
        assert (inside / file).read_text() == "old"
    assert set(os.listdir(inside)) == before


@pytest.mark.root
def test_a_recorder_on_a_full_disk_counts_its_losses_and_goes_on(mounts, tmp_path):
    disk, cam = tmp_path / "disk", Stream.create("cam", (40, 40))
    inside = mounts.small(disk, "1m")
    recorder = FPS.create("r", "recorder", {"sname_in": "cam", "dirname": disk, "cubesize": 1})
    mounts.fps("runstart", "r")
    fill(inside)
    cam.write(np.ones(cam.shape))
    recorder.wait(20, values={"status.lost": 1})
    until(lambda: "No space left" in recorder.processinfo.message)
    (inside / "ballast").unlink()
    cam.write(np.ones(cam.shape))
    recorder.wait(20, values={"status.recorded": 1})
    assert [file.suffix for file in inside.iterdir()] == [".fits"]


@pytest.mark.root
def test_a_read_only_installation_uses_its_cache_and_compiles_the_rest(mounts, scale, tmp_path):
    scale.run_start()
    scale.run_stop()
    (tmp_path / "new.py").write_text("from fpsframe import compiled\nf = compiled(lambda: 3)\n")
    for path in (ROOT, tmp_path):
        mounts.run("mount", "--bind", "-oro", path, path)
    homeless = {k: v for k, v in os.environ.items() if not k.startswith(("XDG_", "NUMBA_CACHE"))}
    homeless |= {"HOME": str(tmp_path), "PYTHONPATH": str(tmp_path)}
    code = "from fpsframe.streams.stream import reading as r; from new import f; print(f(), "
    code += "sum(r.take.stats.cache_hits.values()))"
    assert mounts.run(sys.executable, "-P", "-c", code, env=homeless).stdout == "3 1\n"
    mounts.fps("runstart", "scale", env=homeless)
    assert (answer(Stream("cam"), Stream("out"), 2) == 2).all()


def test_an_upgrade_with_the_same_sizes_and_dates_is_not_served_from_the_cache(tmp_path):
    (tmp_path / "user.py").write_text(
        "from fpsframe import compiled\nfrom core import K\nf = compiled(lambda: K.SIZE.value)"
    )
    for size in (1, 2):
        core = tmp_path / "core.py"
        core.write_text(f"import enum\nclass K(enum.IntEnum):\n SIZE = {size}")
        os.utime(core, (0, 0))
        code = "sys.dont_write_bytecode = True; sys.path.append(sys.argv[1]); import user; "
        with python(code + "print(user.f())", tmp_path) as process:
            assert process.stdout.read() == f"{size}\n"


def test_a_block_from_before_an_upgrade_keeps_its_values(folder):
    """Its module lay elsewhere and had another key, and its last record is of another format."""
    Stream.create("x", 3)
    Stream.create("modes", data=np.eye(3))
    streams = {"sname_in": "x", "sname_modes": "modes", "sname_outmodesval": "y"}
    FPS.create("m", "mvm", streams | {"option.twait": 9})
    block, link = folder / "m.fpsf", folder / "m.fpsf-module"
    block.write_bytes(block.read_bytes().replace(b"option.semwarn", b"option.oldwarn"))
    link.unlink()
    link.symlink_to("fpsframe.modules.moved:module")
    with python("input()") as old_loop:
        words = struct.pack("3q", 1, old_loop.pid, kernel_view(old_loop.pid).start_ticks)
        (folder / "m.fpsf-run").write_bytes(b"FPSF-PRC" + words + bytes(9000))
        for command in (["runstart", "m"], ["rm", "--force", "m"]):
            assert f"process {old_loop.pid}" in fps(*command, status=1).stderr
    assert " stopped " in fps("ps").stdout
    fps("runstart", "m")
    loop = FPS("m")
    assert (loop["option.twait"], "option.oldwarn" in loop, loop["option.semwarn"]) == (9, 0, 0)
    assert answer(Stream("x"), Stream("y"), 2).tolist() == [[2, 2, 2]]
