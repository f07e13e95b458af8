"""Processes and files that fail under a running system."""

import gc
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from support import FPS_COMMAND, ROOT, answer, fps, python, until

import fpsframe
from fpsframe import FPS, BadFile, Stream
from fpsframe.processes import kernel_view


@pytest.mark.root
@pytest.mark.timeout(400)
def test_a_short_fault_campaign_finds_nothing():
    counts = ("--kills=36", "--reads=200000", "--updates=200", "--starts=3")
    command = [sys.executable, ROOT / "benchmarks/faults.py", *counts]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "36 of KILL, STOP and TERM" in done.stdout
    assert "Nothing is left" in done.stdout


def test_a_suspended_holder_finishes_its_change_and_is_suspended_again(scale):
    holder = """
        import signal
        FPS('scale')._instance.locked(lambda: os.kill(os.getpid(), signal.SIGSTOP))
        input()
    """
    with python(holder) as process:
        until(lambda: kernel_view(process.pid).state == "T")
        scale["gain"] = 3
        until(lambda: kernel_view(process.pid).state == "T")
    assert scale["gain"] == 3


def test_ctrl_c_at_any_moment_leaves_the_lock_free(scale):
    interrupted = """
        import random, signal, sysv_ipc
        from fpsframe.parameters.lock import lock_key
        scale, kept = FPS('scale'), []
        lock = sysv_ipc.Semaphore(lock_key(scale._instance.path))
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        random.seed(0)
        for _ in range(3000):
            try:
                signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 2e-4))
                while True:
                    scale['bias'] = 1
            except KeyboardInterrupt as error:
                kept.append(error)  # as a notebook does
            if lock.value != 1:
                break
        print(len(kept), lock.value)
    """
    with python(interrupted) as process:
        assert process.stdout.read() == "3000 1\n"


def test_a_suspended_keeper_does_not_hold_up_a_stop(scale):
    scale["procinfo.restart"] = True
    scale.run_start()
    record = scale.processinfo.record
    os.kill(record.status.keeper_pid, signal.SIGSTOP)
    until(lambda: record.keeper().state == "T")
    scale.run_stop()
    assert (scale.processinfo.state, record.keeper()) == ("stopped", None)


@pytest.mark.parametrize("command", ["call", "demo"])
def test_a_killed_command_leaves_no_loop_behind(cam, folder, tmp_path, command, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    words = {
        "call": ["recorder", "sname_in=cam", f"dirname={tmp_path}"],
        "demo": ["xcorr", "--headless", "--seconds=100"],
    }
    with subprocess.Popen([*FPS_COMMAND, command, *words[command]]) as process:

        def running():
            infos = [FPS(name).processinfo for name in fpsframe.fps_names()]
            return [info.pid for info in infos if info.state == "running"]

        loops = until(running, 150)
        process.kill()
    until(lambda: os.listdir(folder) == ["cam.im.shm"] and not os.listdir(tmp_path))
    until(lambda: not any(map(kernel_view, loops)))


def test_the_draft_of_a_killed_creation_goes_with_the_next(folder):
    creation = """
        from fpsframe.streams.mapping import create_mapping, new_header
        from fpsframe.streams.catalog import stream_path
        with create_mapping(stream_path('big'), new_header(1000, 'f4'), replace=True):
            print(); input()
    """
    with python(creation) as process:
        process.stdout.readline()
        Stream.create("a", 1)
        assert len(os.listdir(folder)) == 2
        process.kill()
        until(lambda: not kernel_view(process.pid))  # a zombie, until the block ends
        Stream.create("a", 1)
        assert os.listdir(folder) == ["a.im.shm"]


def test_arrays_and_handles_outlive_their_files():
    """In another process, since the fault would be a SIGBUS."""
    outliving = """
        import gc, fpsframe
        stream = Stream.create('s', data=np.arange(9000), keywords={'K': 1})
        block, reader = FPS.create('m', 'mvm'), Stream('s')
        frame, keywords = stream.read(), stream.keywords
        stream.write(frame)
        waited = reader.wait()
        for file in (stream.path, stream.path.with_name('m.fpsf')):
            os.truncate(file, 0)
        uses = (stream.read, reader.wait, lambda _: keywords['K'], lambda _: block['outinit'])
        for use in uses:
            try:
                use(0.01)
            except fpsframe.FpsError as error:
                print('s.im.shm' in str(error) or 'm.fpsf' in str(error))
        stream.remove()
        del stream, reader, keywords, uses, use
        gc.collect()
        print(frame[-1], waited[-1])
    """
    with python(outliving) as process:
        assert process.stdout.read().split() == [*["True"] * 4, "8999", "8999"]
        assert process.wait() == 0


def test_a_handle_follows_a_file_that_was_copied_over_its_stream():
    stream, other = Stream.create("s", (50, 50)), Stream.create("other", data=[1.0, 2.0])
    stream.path.write_bytes(other.path.read_bytes())
    assert stream.read().tolist() == [1, 2]
    os.truncate(stream.path, 100)
    with pytest.raises(BadFile, match="truncated"):
        stream.read()
    del stream
    gc.collect()


def mvm_loop(**options):
    x = Stream.create("x", (1, 3))
    Stream.create("modes", data=np.eye(3))
    streams = {"sname_in": "x", "sname_modes": "modes", "sname_outmodesval": "y"}
    loop = FPS.create("m", "mvm", streams | {f"option.{k}": v for k, v in options.items()})
    loop.run_start()
    return loop, x


def test_a_resized_input_that_no_longer_fits_fails_with_both_shapes():
    loop, _ = mvm_loop()
    Stream.create("x", data=np.ones((2, 5), np.float32))
    with pytest.raises(fpsframe.FpsError, match=r"\(1, 3\) to float32 \(2, 5\)"):
        loop.wait(20)


def test_a_camera_at_0_4_hz_gives_only_its_own_frames_to_results_and_averages():
    loop, x = mvm_loop(PROCESS=True)
    dark = FPS.create("a", "acquire", {"sname_in": "x", "sname_out": "signal", "refframes": 3})
    dark.run_start()
    dark["takedark"] = True
    y, average = Stream("y"), 0
    for level in (4, 10, 1):
        assert (answer(x, y, level) == level).all()
        average += 0.3 * (level - average)
        time.sleep(2.5 * (level != 1))  # the camera's period
    until(lambda: "signal_dark" in fpsframe.stream_names() and Stream("y_ave").cnt0 == 3)
    assert loop.processinfo.timeouts >= 2
    assert (loop.processinfo.state, loop.processinfo.loopcnt, y.cnt0) == ("running", 3, 3)
    np.testing.assert_allclose(Stream("y_ave").read()[0], average, rtol=1e-6)
    assert (Stream("signal_dark").read() == 5).all()


def test_more_loops_than_semaphores_each_account_for_every_frame(module_file):
    cam = Stream.create("cam", 1, semaphores=2)
    slow = module_file(
        """
        import time
        module = Module("", {"sname_in": param.input_stream("")})
        module.run(lambda run: Step(lambda p, frame: time.sleep(0.002), run.input("sname_in")))
        """
    )
    loops = [FPS.create(f"slow{n}", slow, {"sname_in": "cam"}) for n in range(4)]
    for loop in loops:
        loop.run_start()
    for frame in range(5000):
        cam.write([frame])
    infos = [loop.processinfo for loop in loops]
    until(lambda: all(info.loopcnt + info.missed == 5000 for info in infos))
    assert all(info.missed for info in infos)
    assert sorted(info.as_dict()["semaphore"] is None for info in infos) == [0, 0, 1, 1]


def test_foreign_files_are_named_and_skipped_by_all_that_go_through_the_folder(
    scale, folder, tmp_path
):
    for ending in (".fpsf", ".im.shm"):
        (folder / f"folder{ending}").mkdir()
        os.mkfifo(folder / f"fifo{ending}")
        (folder / f"circle{ending}").symlink_to(f"circle{ending}")
        for name in ("empty", "\udcff"):
            (folder / f"{name}{ending}").touch()
    try:
        for words in (["list"], ["ps"], ["stream", "list"], ["snapshot", tmp_path / "s.toml"]):
            remarks = fps(*words).stderr
            assert all(
                name in remarks for name in ("folder.", "fifo.", "circle.", "empty.", "dcff")
            )
        assert "[fps.scale]" in (tmp_path / "s.toml").read_text()
        fps("clean")
        fps("runstart", "scale")
    finally:
        (folder / "folder.fpsf").rmdir()
        (folder / "\udcff.fpsf").unlink()


def test_a_script_goes_on_when_its_log_is_full(scale):
    done = fps("script", "--log", "/dev/full", input="setval scale.gain 4\nsetval scale.bias 1\n")
    assert (done.stderr.count("No space left"), scale["gain"], scale["bias"]) == (1, 4, 1)
