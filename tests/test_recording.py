"""The recorder and the player, and the catching up that lets a loop do every frame."""

import os
import resource
import signal
import subprocess
from contextlib import contextmanager

import numpy as np
import pytest
from astropy.io import fits
from fpsframe.modules.recording.cubes import write_cube
from support import EXAMPLES, FPS_COMMAND, fps, python, until

import fpsframe
from fpsframe import FPS, FpsError, Stream, write_image


def recording(tmp_path, stream="cam", **values):
    (home := tmp_path / "cubes").mkdir(exist_ok=True)
    recorder = FPS.create("recorder", "recorder", {"sname_in": stream, "dirname": home, **values})
    recorder.run_start()
    return recorder


def recorded(tmp_path):
    """All the frames, and their table."""
    files = sorted((tmp_path / "cubes").glob("*.fits"))
    return tuple(np.concatenate([fits.getdata(f, unit) for f in files]) for unit in (0, "FRAMES"))


def counts(recorder):
    return recorder["status.recorded"], recorder["status.lost"]


def write_counting(stream, frames):
    for _ in range(frames):
        stream.write(np.full(stream.shape, stream.cnt0 + 1))


@contextmanager
def suspended(loop):
    os.kill(pid := loop.processinfo.pid, signal.SIGSTOP)
    until(lambda: loop.processinfo.state == "stalled")
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def spools(folder):
    return list(folder.glob(".fpsframe-spool-*"))


def test_no_frame_of_a_fast_camera_is_lost(tmp_path, folder):
    Stream.create("cam", (120, 120), "uint16", keywords={"EXPTIME": 0.5, "NAXIS1": "x'y"})
    recorder = recording(tmp_path)
    camera = """
        cam, began = Stream("cam"), time.monotonic()
        for count in range(1, 4501):
            time.sleep(max(began + count / 2000 - time.monotonic(), 0))
            cam.write(np.full((120, 120), 60000 + count, np.uint16), atime_ns=count)
    """
    with python(camera) as process:
        assert process.wait() == 0
    recorder.run_stop()
    frames, table = recorded(tmp_path)
    assert (counts(recorder), recorder["status.cubes"], frames.dtype) == ((4500, 0), 5, np.uint16)
    assert table["CNT0"].tolist() == table["ATIME"].tolist() == list(range(1, 4501))
    assert np.all(frames == 60000 + table["CNT0"][:, None, None])
    assert np.all(np.diff(table["WRITETIME"]) > 0)
    assert np.all(table["LOGTIME"] > table["WRITETIME"])
    header = fits.getheader(next((tmp_path / "cubes").iterdir()))
    assert (header["EXPTIME"], header["MILK NAXIS1"], header["STREAM"]) == (0.5, "x'y", "cam")
    assert "4500 frames recorded" in recorder.processinfo.message
    assert spools(folder) == []


@pytest.mark.parametrize("frames", [500, 5000])
def test_a_writer_never_waits_and_every_frame_is_accounted_for(cam, tmp_path, frames):
    recorder = recording(tmp_path)
    with suspended(recorder):
        write_counting(cam, frames)
    recorder.run_stop()
    kept, (pixels, table) = min(frames, 4096), recorded(tmp_path)
    assert counts(recorder) == (kept, frames - kept)
    assert pixels[:, 0, 0].tolist() == table["CNT0"].tolist() == list(range(1, frames + 1))[-kept:]


def test_a_running_loop_feeds_the_spool_too(tmp_path):
    source = FPS.create("spots", EXAMPLES / "spots.py", {"sname_out": "wfs"})
    source.run_start()
    recorder = recording(tmp_path, "wfs", maxframes=600)
    with suspended(recorder):
        source.wait(20, frames=200)
    recorder.wait(20)
    assert counts(recorder) == (600, 0)
    assert set(np.diff(recorded(tmp_path)[1]["CNT0"])) == {1}


def test_another_writers_circular_buffer_is_used(tmp_path):
    cam = Stream.create("cam", 4, history=50)
    recorder = recording(tmp_path)
    cam._mapping.spool.serve = lambda: None  # as milk's writers, which know of no spool
    with suspended(recorder):
        write_counting(cam, 80)
    recorder.run_stop()
    assert counts(recorder) == (50, 30)
    assert recorded(tmp_path)[0][:, 0].tolist() == list(range(31, 81))


def test_any_loop_can_do_every_frame_and_two_share_the_spool(scale, cam, tmp_path, folder):
    scale["procinfo.everyframe"] = True
    scale.run_start()
    recording(tmp_path).run_stop()
    with suspended(scale):
        write_counting(cam, 300)
    scale.wait(20, loopcnt=300)
    assert (scale.processinfo.missed, Stream("out").read()[0, 0]) == (0, 300)
    os.kill(scale.processinfo.pid, signal.SIGKILL)
    until(lambda: cam.write(cam.read()) or not spools(folder))


def test_a_kill_leaves_the_finished_cubes(cam, tmp_path, folder):
    recorder = recording(tmp_path, cubesize=10)
    write_counting(cam, 25)
    recorder.wait(20, values={"status.recorded": 20, "status.waiting": 5})
    os.kill(recorder.processinfo.pid, signal.SIGKILL)
    until(lambda: recorder.processinfo.state == "crashed")
    assert recorded(tmp_path)[0][:, 0, 0].tolist() == list(range(1, 21))
    assert any("spool" in line for line in fpsframe.clean())
    assert spools(folder) == []


def test_a_full_disk_loses_only_what_does_not_fit_and_says_so(cam, tmp_path):
    recorder = recording(tmp_path, cubesize=100)
    pid, unlimited = recorder.processinfo.pid, resource.RLIM_INFINITY
    for limit, done in ((unlimited, (100, 0)), (9000, (100, 100)), (unlimited, (200, 100))):
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (limit, unlimited))
        write_counting(cam, 100)
        until(lambda: counts(recorder) == done)  # noqa: B023
    assert "100 frames lost: cannot save" in recorder.log()
    recorder.run_stop()
    assert recorded(tmp_path)[0][:, 0, 0].tolist() == [*range(1, 101), *range(201, 301)]
    assert len(os.listdir(tmp_path / "cubes")) == 2
    with pytest.raises(FpsError, match=r"200 frames recorded .* 100 lost: not every cube"):
        recorder.wait()


def test_no_file_is_overwritten(tmp_path):
    for value in range(3):
        write_cube(tmp_path, "cam", np.full((1, 2, 2), value), np.ones((1, 4), int), {})
    assert sorted(fits.getdata(file).max() for file in tmp_path.iterdir()) == [0, 1, 2]


def test_a_slow_stream_is_saved_in_time_and_a_resized_one_is_followed(cam, tmp_path):
    recorder = recording(tmp_path, cubetime=0.05)
    write_counting(cam, 1)
    recorder.wait(20, values={"status.recorded": 1})
    recorder["cubetime"] = 1000
    write_counting(cam, 2)
    recorder.wait(20, loopcnt=3)
    cam = Stream.create("cam", data=np.ones((2, 3), np.int8))
    recorder.wait(20, loopcnt=4)
    recorder.pause()
    write_counting(cam, 5)
    recorder.resume()
    recorder.wait(20, loopcnt=5)
    recorder.run_stop()
    shapes = [fits.getdata(file).shape for file in sorted((tmp_path / "cubes").iterdir())]
    assert (shapes, counts(recorder)) == ([(1, 4, 6), (2, 4, 6), (2, 2, 3)], (5, 4))


@pytest.mark.parametrize("upset", ["pause", "skip", "same shape", "other shape"])
def test_the_sum_holds_whatever_happens(cam, tmp_path, upset):
    recorder = recording(tmp_path, maxframes=150)
    write_counting(cam, 100)
    recorder.wait(20, loopcnt=100)
    if upset in ("pause", "skip"):
        getattr(recorder, upset)()
        write_counting(cam, 230)
        recorder.run_stop()
        assert counts(recorder) == (100, 230)
        return
    with suspended(recorder):
        write_counting(cam, 30)
        cam = Stream.create("cam", cam.shape if upset == "same shape" else 3)
        write_counting(cam, 200)
    until(lambda: sum(counts(recorder)) + recorder["status.waiting"] == 330)
    done = recorder.processinfo.loopcnt
    write_counting(cam, 300)
    recorder.wait(20)
    assert counts(recorder) == (150, 330 - done)


@pytest.mark.parametrize("shape", [(63,), (2, 3), (2, 3, 5)])
def test_what_was_recorded_is_played_back(tmp_path, rng, shape):
    film, home = rng.random((6, *shape), np.float32), tmp_path / "night"
    home.mkdir()
    for moment, part in enumerate(np.split(film, [1])):
        write_cube(home, "cam", part, np.full((len(part), 4), moment * 10**9), {})
    np.testing.assert_array_equal(played(home, tmp_path, film[0])[0], film)


def test_a_file_is_refused_where_a_live_stream_is_needed(tmp_path):
    write_image(file := tmp_path / "film.fits", np.ones((3, 4, 5)))
    for module, values in (
        ("player", {"file": file, "sname_out": file}),
        ("recorder", {"sname_in": file, "dirname": tmp_path}),
        ("respmat", {"sname_dm": file}),
    ):
        with pytest.raises(FpsError, match="needs a live stream there"):
            fpsframe.call(module, values)
    assert fits.getdata(file).shape == (3, 4, 5)


def test_a_call_records_until_ctrl_c(cam, tmp_path, folder):
    command = [*FPS_COMMAND, "call", "recorder", "sname_in=cam", f"dirname={tmp_path}"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        until(
            lambda: (
                fpsframe.fps_names() and FPS(*fpsframe.fps_names()).processinfo.state == "running"
            )
        )
        write_counting(cam, 7)
        process.send_signal(signal.SIGINT)
        assert "7 frames recorded" in process.stderr.read()
    assert len(fits.getdata(*tmp_path.glob("*.fits"))) == 7
    assert os.listdir(folder) == ["cam.im.shm"]


def played(file, tmp_path, like, **values):
    Stream.create("cam", like.shape, like.dtype)
    recorder = recording(tmp_path)
    values = {"file": file, "sname_out": "cam", "rate": 2000, "repeat": False} | values
    player = FPS.create("player", "player", values)
    player.run_start()
    player.wait(60)
    recorder.run_stop()
    return recorded(tmp_path)


@pytest.mark.parametrize("kind", ["film.fits", "film.tif", "film.npy", "images", "cubes.d"])
def test_a_film_is_played_once_in_order(tmp_path, rng, kind):
    film, path = rng.integers(0, 65535, (12, 5, 7), np.uint16), tmp_path / kind
    if kind.startswith("film"):
        write_image(path, film)
    else:
        path.mkdir()
        for index, part in enumerate(film if kind == "images" else np.split(film, [5, 11])):
            write_image(path / f"f{index + 8}.fits", part)
    np.testing.assert_array_equal(played(path, tmp_path, film[0])[0], film)


def test_a_film_larger_than_the_ring_is_played_whole_and_again(tmp_path):
    film = np.lib.format.open_memmap(tmp_path / "film.npy", "w+", np.uint8, (70, 1024, 1024))
    film[:, 0, 0] = np.arange(70)
    values = {"file": tmp_path / "film.npy", "sname_out": "cam", "rate": 1000}
    player = FPS.create("player", "player", values)
    player.run_start()
    cam = Stream("cam")
    while cam.seen < 200:
        assert cam.wait(20)[0, 0] == (cam.seen - 1) % 70


def test_the_rate_is_live_and_an_image_is_repeated(tmp_path):
    write_image(tmp_path / "one.png", np.eye(4, dtype=np.uint8))
    fps("create", "player", "player", "file=one.png", "sname_out=cam", "rate=0.001", cwd=tmp_path)
    player = FPS("player")
    player.run_start()
    player.wait(20, loopcnt=1)
    assert Stream("cam").cnt0 == 1
    player["rate"] = 500
    player.wait(20, loopcnt=50)
    assert min(np.mean(player.processinfo.samples(40).intervals), 2e6) > 1.9e6
    np.testing.assert_array_equal(Stream("cam").read(), np.eye(4))


def test_a_frame_that_does_not_fit_and_a_missing_file_are_named(tmp_path):
    for name, side in (("1.npy", 4), ("2.npy", 5)):
        write_image(tmp_path / name, np.eye(side))
    for file, cause in ((tmp_path, r"2.npy is float64 \(5, 5\)"), ("absent", "no file or folder")):
        with pytest.raises(FpsError, match=cause):
            fpsframe.call("player", {"file": file, "sname_out": "cam"})
    assert fpsframe.stream_names() == fpsframe.fps_names() == []
