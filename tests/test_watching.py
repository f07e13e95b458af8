"""The part of the API that lets a bystander look on: cheaply, and at files that may go bad."""

import os
import subprocess
import sys

import numpy as np
import pytest
from support import answer, python, sharing_files, until

import fpsframe
from fpsframe import FPS, BadFile, NotFound, Stream, Timeout, peek_frame, stream_details
from fpsframe.processinfo import timing
from fpsframe.processinfo.record import RING_LENGTH, UNKNOWN, Record
from fpsframe.streams.layout import Header


@pytest.mark.parametrize("timed", [0, 3, RING_LENGTH - 1, RING_LENGTH, 2 * RING_LENGTH + 5])
@pytest.mark.parametrize("steps", [0, 1, 100, RING_LENGTH])
def test_samples_are_the_latest_steps_in_order(timed, steps):
    record = Record.blank()
    for step in range(timed):
        record.ring[step % RING_LENGTH] = (step, 2 * step, UNKNOWN if step % 2 else step)
    record.status.timed = timed
    latest = list(range(max(timed - min(steps, RING_LENGTH - 1), 0), timed))
    assert timing.samples(record, steps) == (
        latest,
        [2 * step for step in latest],
        [step for step in latest if step % 2 == 0],
    )


def test_a_snapshot_names_the_streams_in_use(scale):
    before = scale.snapshot()
    assert (before.inputs, before.outputs, before.trigger) == (["cam"], ["out"], "cam")
    scale["procinfo.triggersname"] = "clock"
    assert (scale.snapshot().inputs, scale.snapshot().trigger) == (["cam", "clock"], "clock")
    assert [problem.key for problem in scale.snapshot().problems] == ["procinfo.triggersname"]
    scale["procinfo.triggermode"] = "delay"
    assert scale.snapshot().trigger is None
    assert before.values["procinfo.triggersname"] == ""


def test_a_running_loop_is_seen_from_its_streams(scale, cam):
    scale.run_start()
    pid = scale.processinfo.pid
    cam.keywords["EXPTIME"] = 0.001, "seconds"
    with Stream("out") as out:
        answer(cam, out, 1)
    assert stream_details("cam") == (os.getpid(), (pid,), {"EXPTIME": (0.001, "seconds")})
    until(lambda: stream_details("out").writer == pid)
    assert fpsframe.process_name(pid).startswith("python")
    assert scale.processinfo.as_dict()["cpu_s"] > 0
    scale.run_stop()
    assert fpsframe.process_name(pid) is None
    assert scale.processinfo.as_dict()["cpu_s"] is None


@pytest.mark.parametrize("damage", [b"", b"junk", b"\xff" * 200_000], ids=len)
def test_files_damaged_under_an_open_handle_are_errors(scale, folder, damage):
    scale.run_start()
    scale.run_stop()
    scale.processinfo.path.write_bytes(damage)
    with pytest.raises(BadFile):
        scale.processinfo.as_dict()
    (folder / "scale.fpsf").write_bytes(damage)
    with pytest.raises(BadFile):
        scale.snapshot()


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float16", "float64", "complex64"])
def test_a_peek_gives_the_frame_and_changes_no_byte(folder, dtype):
    cube = np.arange(24).reshape(2, 3, 4).astype(dtype)
    for name, data in {"vector": cube[0, 0], "image": cube[0], "cube": cube}.items():
        Stream.create(name, data=data)
    before = sharing_files(folder)
    np.testing.assert_array_equal(peek_frame("vector").pixels, cube[0, 0], strict=True)
    np.testing.assert_array_equal(peek_frame("image").pixels, cube[0], strict=True)
    np.testing.assert_array_equal(peek_frame("cube", -1).pixels, cube[1], strict=True)
    assert (peek_frame("image")[1:], peek_frame("cube")[1:]) == ((1, None), (1, 0))
    assert sharing_files(folder) == before


def test_a_peek_at_a_rolling_cube_gives_its_newest_slice():
    ring = Stream.create("ring", (4, 2, 2), rolling=True)
    for level in (5, 6):
        ring.write(np.full((2, 2), level))
    assert peek_frame("ring").plane == ring.cnt1
    assert (peek_frame("ring").pixels == 6).all()


def test_a_peek_is_never_torn():
    Stream.create("busy", (256, 256), "int32")
    writer = """
        busy = Stream("busy")
        for level in range(1, 10**9):
            busy.write(np.full((256, 256), level, np.int32))
            time.sleep(0.0001)
    """
    counts = set()

    def peek():
        pixels, cnt0, _ = peek_frame("busy", timeout=10)
        assert (pixels == cnt0).all()
        counts.add(cnt0)
        return len(counts) > 300

    with python(writer):
        until(peek)


def test_a_peek_at_a_frame_left_half_written_times_out(cam):
    with open(cam.path, "r+b") as file:
        os.pwrite(file.fileno(), b"\1", Header.write.offset)
    with pytest.raises(Timeout, match="no whole frame"):
        peek_frame("cam", timeout=0.01)


def test_looking_on_does_not_load_numba(scale):
    code = (
        "import sys, fpsframe as f; f.FPS('scale').snapshot(); f.stream_details('cam');"
        "assert 'numpy' not in sys.modules; f.peek_frame('cam'); assert 'numba' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-P", "-c", code]).returncode == 0


def test_only_an_fps_started_in_tmux_can_be_attached_to(scale, tmux):
    with pytest.raises(NotFound, match="no tmux session"):
        scale.attach_command()
    scale.run_start(tmux=True)
    *command, target = FPS("scale").attach_command()
    assert command == ["tmux", "attach-session", "-t"]
    pane = tmux("display-message", "-p", "-t", target, "#{pane_pid}")
    assert pane == [str(scale.processinfo.pid)]
