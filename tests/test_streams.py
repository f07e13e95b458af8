"""Streams as handles use them."""

import gc
import os
import stat
import struct

import numpy as np
import pytest
from support import python, until

import fpsframe
from fpsframe import BadFile, BadInput, FpsError, NotFound, Refused, Stream
from fpsframe.folder import private_folder
from fpsframe.native.libc import SEMAPHORE_BYTES
from fpsframe.streams import layout
from fpsframe.streams.mapping import open_mapping


def post_all(mapping):
    import ctypes

    for index in range(mapping.port.semaphore_count):
        address = mapping.port.semaphores + index * SEMAPHORE_BYTES
        ctypes.CDLL(None).sem_post(ctypes.c_void_p(address))


@pytest.mark.parametrize("dtype", [name for name, _ in layout.DATATYPES.values()])
@pytest.mark.parametrize("shape", [(7,), (3, 5), (2, 3, 4)])
def test_every_dtype_and_rank_makes_the_round_trip(dtype, shape, rng):
    writer, frame = Stream.create("s", shape, dtype), rng.integers(0, 100, shape).astype(dtype)
    reader = Stream("s")
    writer.write(frame)
    found = reader.wait(5)
    assert (found.dtype, found.shape, reader.cnt0) == (dtype, shape, 1)
    np.testing.assert_array_equal(found, frame)


def test_wait_gives_only_the_newest_unseen_frame():
    writer = Stream.create("s", data=[1.0])
    reader = Stream("s")
    with pytest.raises(TimeoutError):
        reader.wait(0.02)
    for value in range(2, 30):
        writer.write([value])
    assert (reader.wait(5), reader.seen) == ([29], 29)
    with pytest.raises(TimeoutError, match="no new frame in stream 's'"):
        reader.wait(0.05)
    writer.write([30])
    assert reader.read() == [30]
    with pytest.raises(TimeoutError):
        reader.wait(0.05)


def test_write_takes_any_layout_but_changes_no_value():
    stream, image = Stream.create("s", (2, 3), "uint16"), np.arange(6).reshape(3, 2).T
    for given in (image, image.astype(">u2"), image.astype(float), image[None], image.tolist()):
        stream.write(given)
        np.testing.assert_array_equal(stream.read(), image)
    for bad in (image.T, image.ravel(), image - 1, image + 0.5, image * np.nan, image * 1j, "x"):
        with pytest.raises(BadInput, match="stream 's'"):
            stream.write(bad)
    assert stream.cnt0 == 5
    with pytest.raises(BadInput, match="float32"):
        Stream.create("f", 1).write([1e300])


def test_a_refused_creation_gives_every_reason_and_keeps_the_old_stream(folder):
    Stream.create("s", data=[5])
    with pytest.raises(BadInput) as refusal:
        Stream.create("s", (1, 2, 3, 4), "datetime64[s]")
    assert len(refusal.value.reasons) == 2
    with pytest.raises(BadInput, match="over the limit"):
        Stream.create("s", (10**6, 10**6))
    with pytest.raises(BadInput, match="takes shape"):
        Stream.create("s", 3, data=[1, 2])
    assert (Stream("s").read(), os.listdir(folder)) == ([5], ["s.im.shm"])


@pytest.mark.parametrize("name", ["", "../up", "a/b", ".hidden", "-f", "x" * 80, "a\nb", "é" * 40])
def test_bad_names_are_refused(name):
    with pytest.raises(BadInput, match="cannot name a stream"):
        Stream.create(name, 1)


def test_a_missing_stream_suggests_a_name(cam):
    with pytest.raises(NotFound, match="did you mean 'cam'"):
        Stream("camm")


def test_a_fifo_with_a_streams_name_is_refused(folder):
    os.mkfifo(folder / "f.im.shm")
    with pytest.raises(BadFile, match="not a plain file"):
        fpsframe.stream_info("f")


def test_keywords():
    keywords = Stream.create("s", 1, keyword_slots=3).keywords
    keywords.update(N=np.int32(4), EXP=(0.1 + 0.2, "seconds"), MODE="µs")
    keywords["EXP"] = 0.5
    del keywords["N"]
    assert dict(Stream("s").keywords) == {"EXP": 0.5, "MODE": "µs"}
    assert keywords.comment("EXP") == "seconds"
    for name, value in [("X" * 16, 1), ("A", "x" * 16), ("A", 2**63), ("A", [1]), ("", 1)]:
        with pytest.raises(BadInput):
            keywords[name] = value
    keywords["LAST"] = 1
    with pytest.raises(BadInput, match="room for 3"):
        keywords["MORE"] = 1
    assert list(keywords) == ["EXP", "MODE", "LAST"]


def test_the_circular_buffer_keeps_the_last_frames():
    stream = Stream.create("s", 2, history=3)
    for n in range(1, 8):
        stream.write([n, -n])
    assert [stream.past(n)[0] for n in (5, 6, 7)] == [5, 6, 7]
    for n in (4, 8):
        with pytest.raises(NotFound, match=f"frame {n}"):
            stream.past(n)


def test_handles_follow_a_recreated_stream():
    writer = Stream.create("s", data=[1, 2])
    reader, old = Stream("s"), writer.read()
    Stream.create("s", data=np.ones((2, 2), np.uint8))
    assert reader.wait(5).shape == (2, 2)
    writer.write(np.full((2, 2), 9))
    assert (reader.wait(5) == 9).all()
    fpsframe.remove_streams("s")
    with pytest.raises(TimeoutError, match="no stream 's'"):
        reader.wait(0.05)
    with pytest.raises(NotFound):
        writer.write(np.ones((2, 2)))
    assert old.tolist() == [1, 2]


def test_a_sleeping_reader_follows_a_recreated_stream(cam):
    with python("print(Stream('cam').wait(20).sum())") as reader:
        until(lambda: any(semaphore.reader == reader.pid for semaphore in cam.semaphores))
        Stream.create("cam", data=[3, 4])
        assert reader.stdout.readline() == "7\n"


def test_each_reader_has_its_own_semaphore_and_extra_readers_poll():
    writer = Stream.create("s", 1, semaphores=2)
    readers = [Stream("s") for _ in range(4)]
    for value in (1, 2):
        writer.write([value])
        assert [reader.wait(5)[0] for reader in readers] == [value] * 4
    assert [semaphore.reader for semaphore in writer.semaphores] == [os.getpid()] * 2
    readers[0].close()
    del readers[1]
    gc.collect()
    assert [semaphore.reader for semaphore in writer.semaphores] == [None, None]


def test_a_dead_readers_semaphore_is_taken_over():
    writer = Stream.create("s", 1, semaphores=1)
    with python("Stream('s').wait()") as reader:
        until(lambda: writer.semaphores[0].reader == reader.pid)
    with pytest.raises(TimeoutError):
        writer.wait(0)
    assert writer.semaphores[0].reader == os.getpid()


def test_a_post_without_a_count_is_a_frame_and_a_late_post_is_not(cam):
    raw = open_mapping(cam.path)
    with pytest.raises(TimeoutError):
        cam.wait(0)
    for value in (1, 2):
        raw.pixels[:] = value
        post_all(raw)
        assert (cam.wait(5) == value).all()
    raw.header.cnt0 += 1
    cam.wait(5)
    post_all(raw)
    with pytest.raises(TimeoutError):
        cam.wait(0.05)


def test_a_post_before_its_count_gives_one_frame(cam):
    """pyMilk's order: flag, pixels, post, flag down, count."""
    raw = open_mapping(cam.path)
    with pytest.raises(TimeoutError):
        cam.wait(0)
    raw.header.write, raw.pixels[:] = 1, 5
    post_all(raw)
    with pytest.raises(TimeoutError):
        cam.wait(0.03)
    raw.header.write, raw.header.cnt0 = 0, 1
    assert (cam.wait(5) == 5).all()
    with pytest.raises(TimeoutError):
        cam.wait(0.05)


def test_a_read_has_a_deadline(cam):
    open_mapping(cam.path).header.write = 1
    with pytest.raises(TimeoutError, match="no whole frame"):
        cam.read(0.02)


def test_no_frame_is_torn():
    stream = Stream.create("s", (64, 64), "int32")
    writer = """
        stream, frames = Stream('s'), [np.full((64, 64), n, np.int32) for n in range(1, 8)]
        while True:
            for frame in frames:
                stream.write(frame)
    """
    with python(writer):
        frames = (stream.wait(20) for _ in range(20000))
        assert all(frame.min() == frame.max() for frame in frames)


def test_the_header_names_its_own_file(cam):
    assert struct.unpack_from("Q", cam.path.read_bytes(), 232)[0] == cam.path.stat().st_ino


@pytest.mark.parametrize(("given", "wanted"), [(0o700, 0o600), (0o2770, 0o660), (0o1777, 0o666)])
def test_files_take_their_access_from_the_folder(folder, given, wanted):
    folder.chmod(given)
    assert stat.S_IMODE(Stream.create("s", 1).path.stat().st_mode) == wanted


def test_the_default_folder_must_be_private(tmp_path):
    assert stat.S_IMODE(private_folder(tmp_path / "new").stat().st_mode) == 0o700
    (tmp_path / "link").symlink_to(tmp_path / "new")
    (tmp_path / "open").mkdir()
    (tmp_path / "open").chmod(0o777)
    for name in ("link", "open"):
        with pytest.raises(Refused, match="not a private folder"):
            private_folder(tmp_path / name)


def test_a_missing_folder_is_named(monkeypatch):
    monkeypatch.setenv("MILK_SHM_DIR", "/no/such/folder")
    with pytest.raises(FpsError, match="/no/such/folder"):
        Stream("s")


@pytest.mark.parametrize("size", [2**18 - 1, 2**18, 2**18 + 1, 3 * 2**18 + 77])
def test_a_frame_that_is_copied_in_pieces_is_whole(size):
    frame = np.random.default_rng(0).integers(1, 256, (1, size), np.uint8)
    Stream.create("long", frame.shape, "uint8", keywords={"AFTER": 1}).write(frame)
    assert np.array_equal(Stream("long").read(), frame)
    assert dict(Stream("long").keywords) == {"AFTER": 1}
