"""Input past a limit is refused within a small memory cap, and no name leaves the folder."""

import os
import resource
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import fps

import fpsframe
from fpsframe import FPS, FpsError, Stream

CAP = 2**30
HUGE = 64 * 2**30


def capped(*words, status=1):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (CAP, CAP))
        resource.setrlimit(resource.RLIMIT_CPU, (60, 60))

    threads = {"OPENBLAS_NUM_THREADS": "1"}  # each reserves a buffer
    return fps(*words, status=status, preexec_fn=cap, env=os.environ | threads).stderr


def hollow(path, start=b"", size=HUGE):
    """A huge file that takes no room."""
    with open(path, "wb") as file:
        file.write(start)
        file.truncate(size)
    return path


def fits_header(side):
    cards = {"SIMPLE": "T", "BITPIX": 8, "NAXIS": 2, "NAXIS1": side, "NAXIS2": side}
    text = "".join(f"{key:<8}= {value:>20}".ljust(80) for key, value in cards.items())
    return (text + "END").ljust(2880).encode()


@pytest.mark.parametrize(
    "words",
    [
        "load m big.toml",
        "load m big.fps",
        "up big.toml",
        "script big.txt",
        "stream load big.csv s",
        "create n big.py",
    ],
)
def test_a_huge_text_file(tmp_path, monkeypatch, words):
    FPS.create("m", "mvm")
    monkeypatch.chdir(tmp_path)
    hollow(next(word for word in words.split() if word.startswith("big")))
    assert "limit" in capped(*words.split())


def test_huge_images_and_shapes(tmp_path):
    import tifffile

    side = 2**18
    hollow(tmp_path / "a.fits", fits_header(side), 2880 + side**2 + -(side**2) % 2880)
    np.lib.format.open_memmap(tmp_path / "a.npy", "w+", np.uint8, (side, side))
    tifffile.imwrite(tmp_path / "a.tif", shape=(side, side), dtype=np.uint8, bigtiff=True)
    for file in ("a.fits", "a.npy", "a.tif"):
        assert "limit" in capped("stream", "load", tmp_path / file, "s")
    (tmp_path / "p.toml").write_text(f"[streams.s]\nshape = [{side}, {side}]\n")
    assert "limit" in capped("up", tmp_path / "p.toml")
    assert not fpsframe.stream_names()


def test_huge_files_in_the_shared_folder_are_named_and_skipped(folder, tmp_path):
    FPS.create("m", "mvm")
    hollow(folder / "big.fpsf", b"FPSF-FPS" + struct.pack("QQ", 1, HUGE // 2))
    hollow(folder / "big.im.shm")
    hollow(folder / "m.fpsf-log")
    assert "big.fpsf" in capped("list", status=0)
    assert "big.im.shm" in capped("stream", "list", status=0)
    assert not capped("logs", "m", "-n", "1", status=0)

    raw = bytearray(Stream.create("wide", 8, np.uint8).path.read_bytes())
    struct.pack_into("B3xIIIQ", raw, 112, 2, 2**18, 2**18, 0, HUGE)
    hollow(folder / "wide.im.shm", raw[:384], len(raw) - 8 + HUGE)
    assert "limit" in capped("stream", "save", "wide", tmp_path / "wide.npy")


NAMES = st.text(st.sampled_from("./\\\0\n -~aé"), max_size=6) | st.text(max_size=90)


@given(NAMES)
def test_a_name_stays_in_the_folder_or_is_refused(folder, monkeypatch, name):
    (inner := folder / "inner").mkdir(exist_ok=True)
    monkeypatch.setenv("MILK_SHM_DIR", str(inner))
    for create, names in (
        (lambda: Stream.create(name, 1), fpsframe.stream_names),
        (lambda: FPS.create(name, "mvm"), fpsframe.fps_names),
    ):
        try:
            made = create()
        except FpsError as error:
            assert "cannot name" in str(error)  # noqa: PT017
        else:
            assert names() == [name]
            made.remove()
        assert (os.listdir(folder), os.listdir(inner)) == (["inner"], [])
