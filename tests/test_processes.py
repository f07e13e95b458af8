"""Starting, steering and stopping, and the truth about each state."""

import os
import resource
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from support import EXAMPLES, FPS_COMMAND, answer, fps, python, sharing_files, until

import fpsframe
from fpsframe import FPS, FpsError, Refused, Stream
from fpsframe.launch import log
from fpsframe.streams.mapping import open_mapping

TICKER = """
    import os, signal, time
    module = Module("", {"out": param.output_stream("", required=False)})

    @module.run
    def run(run):
        run.output("out", 3)
        {set_up}
        return Step(lambda p: {step})
"""


@pytest.fixture
def ticker(module_file):
    def create(set_up="pass", step="None", **values):
        text = TICKER.replace("{set_up}", set_up).replace("{step}", step)
        return FPS.create("ticker", module_file(text), values)

    return create


def test_start_and_stop_are_real_and_repeatable(scale, cam):
    info = scale.processinfo
    scale.run_stop()
    assert (info.state, info.pid, info.loopcnt) == ("stopped", None, 0)
    scale.run_start()
    pid, out = info.pid, Stream("out")
    scale.run_start()
    assert (info.state, info.pid) == ("running", pid)
    answer(cam, out, 1)
    scale.run_stop()
    assert (info.state, info.loopcnt, Path(f"/proc/{pid}").exists()) == ("stopped", 1, False)
    assert not any(semaphore.reader for semaphore in cam.semaphores)


def test_a_restart_keeps_the_output_and_clears_a_dead_writers_flag(scale, cam):
    out = Stream.create("out", data=np.ones(cam.shape, np.float32))
    inode, open_mapping(out.path).header.write = out.path.stat().st_ino, 1
    cam.write(np.ones(cam.shape))
    scale.run_start()
    assert (out.path.stat().st_ino, out.cnt0, out.read()[0, 0]) == (inode, 1, 0)
    assert "left in mid-frame" in scale.log()


@pytest.mark.parametrize("mode", ["cnt0", "semaphore"])
def test_pause_step_skip_and_stop_on_a_silent_input(scale, cam, mode):
    scale["procinfo.triggermode"] = mode
    scale.run_start()
    info, out = scale.processinfo, Stream("out")
    scale.pause()
    assert info.state == "paused"
    assert (scale.step(), info.state, info.loopcnt, out.cnt0) == (False, "paused", 0, 0)
    assert (answer(cam, out, 1) == 1).all()
    until(lambda: not info.as_dict()["step_pending"])
    for value in (2, 3):
        cam.write(np.full(cam.shape, value))
    assert (scale.step(), out.read()[0, 0], out.cnt0, info.state) == (True, 3, 2, "paused")
    scale.skip()
    cam.write(np.ones(cam.shape))
    until(lambda: info.loopcnt == 3)
    assert (info.as_dict()["skipping"], out.cnt0, info.missed) == (True, 2, 0)
    scale.resume()
    assert (answer(cam, out, 4) == 4).all()
    scale.pause()
    scale.run_stop()
    assert (info.state, info.message, info.loopcnt) == ("stopped", "stopped on request", 4)
    with pytest.raises(Refused, match="is stopped"):
        scale.pause()


def test_signals_show_as_what_they_are(scale):
    info = scale.processinfo
    scale.run_start()
    os.kill(info.pid, signal.SIGSTOP)
    until(lambda: info.state == "stalled")
    os.kill(info.pid, signal.SIGCONT)
    until(lambda: info.state == "running")
    os.kill(info.pid, signal.SIGKILL)  # our child, so it stays a zombie
    until(lambda: info.state == "crashed")
    with pytest.raises(FpsError, match="crashed"):
        scale.wait()
    scale.run_start()
    os.kill(info.pid, signal.SIGTERM)
    scale.wait(20)
    assert info.state == "stopped"


def test_a_reused_pid_is_not_taken_for_the_loop(scale):
    scale.run_start()
    info = scale.processinfo
    os.kill(info.pid, signal.SIGKILL)
    with python("input()") as stranger:
        info.record.status.pid, info.record.status.start_ticks = stranger.pid, 1
        assert info.state == "crashed"
        scale.run_stop()
        assert stranger.poll() is None


def test_a_stuck_step_stalls_and_is_killed(ticker):
    loop = ticker(step="time.sleep(1000)")
    loop.run_start()
    until(lambda: loop.processinfo.state == "stalled")
    loop.run_stop()
    assert (loop.processinfo.state, loop.processinfo.message) == ("stopped", "ended by SIGKILL")


def test_a_slow_start_can_be_stopped(ticker):
    loop = ticker(set_up="print('setting up'); time.sleep(1000)")
    with ThreadPoolExecutor() as pool:
        starting = pool.submit(fps, "runstart", "ticker", status=1)
        until(lambda: "setting up" in loop.log())
        assert loop.processinfo.state == "starting"
        loop.run_stop()
        assert "stopped by a signal" in starting.result().stderr


@pytest.mark.parametrize(
    ("set_up", "state", "reason"),
    [
        ("raise OSError(5, 'no mirror')", "failed", "no mirror .module.py, line 10"),
        ("os.kill(os.getpid(), signal.SIGKILL)", "crashed", "killed or crashed"),
        ("return 5", "failed", "must return a Step"),
    ],
)
def test_a_failed_start_gives_the_reason_and_makes_no_stream(ticker, set_up, state, reason):
    loop = ticker(set_up, out="out")
    with pytest.raises(FpsError, match=reason):
        loop.run_start()
    assert (loop.processinfo.state, fpsframe.stream_names()) == (state, [])
    assert f"the record of ticker, which {state}" in fpsframe.clean()
    assert loop.processinfo.state == "stopped"


def test_starts_at_once_give_one_run(scale):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(fps, ["runstart"] * 4, ["scale"] * 4))
    assert (scale.processinfo.state, scale.log().count(": starting")) == ("running", 1)


def test_a_second_writer_of_an_output_is_refused(scale, folder, tmp_path):
    Stream.create("small", 2)
    scale.run_start()
    (folder / "alias.im.shm").symlink_to("out.im.shm")
    before = sharing_files(folder)
    for name in ("out", "alias"):
        rival = FPS.create(name, EXAMPLES / "scale.py", {"sname_in": "small", "sname_out": name})
        with pytest.raises(FpsError, match=f"another RUN .process {scale.processinfo.pid}"):
            rival.run_start()
    np.save(tmp_path / "a.npy", np.ones(3))
    with pytest.raises(Refused, match="another RUN"):
        fpsframe.load_stream(tmp_path / "a.npy", "out")
    assert sharing_files(folder) == before


def test_an_output_may_not_be_an_input(scale, folder):
    (folder / "alias.im.shm").symlink_to("cam.im.shm")
    for name in ("cam", "alias"):
        scale["sname_out"] = name
        with pytest.raises(FpsError, match="would overwrite sname_in"):
            scale.run_start()


def test_run_in_the_foreground_ends_on_ctrl_c(ticker):
    loop = ticker(set_up="print('hello')")
    command = [*FPS_COMMAND, "run", "ticker"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        until(lambda: loop.processinfo.loopcnt)
        assert loop.processinfo.pid == process.pid
        assert "already runs" in fps("run", "ticker", status=1).stderr
        process.send_signal(signal.SIGINT)
        assert (process.stdout.read(), process.wait()) == ("hello\n", 0)
    assert (loop.processinfo.state, "hello" in loop.log()) == ("stopped", True)


def test_the_log_is_bounded(ticker):
    loop = ticker(step="print('x' * 9999)", **{"procinfo.loopcntMax": 1000})
    loop.run_start()
    loop.wait(60)
    assert log.MAX_BYTES <= len(loop.log()) < 5 * log.MAX_BYTES
    assert "finished after 1000 steps" in fps("logs", "ticker", "-n", 1).stdout


def test_removal_needs_force_and_leaves_only_streams(scale, folder):
    scale.run_start()
    scale.conf_start()
    with pytest.raises(Refused, match="stop it first"):
        scale.remove()
    scale.remove(force=True)
    assert sorted(os.listdir(folder)) == ["cam.im.shm", "out.im.shm"]


def test_a_loop_that_nobody_could_see_ends(scale, folder):
    scale.run_start()
    record = scale.processinfo.record
    (folder / "scale.fpsf-run").unlink()
    until(lambda: not record.process())


def test_pinning(scale):
    cpu = max(os.sched_getaffinity(0))
    for bad, reason in (("0-", "not a list"), ("8000", "no CPU of this machine")):
        scale["procinfo.taskset"] = bad
        with pytest.raises(Refused, match=reason):
            scale.run_start()
    scale["procinfo.taskset"] = f"{cpu},8000-8100"
    scale.run_start()
    assert os.sched_getaffinity(scale.processinfo.pid) == {cpu}


def test_priority_is_given_or_plainly_denied(scale):
    scale.update({"procinfo.RTprio": 5, "procinfo.wait": "sleep"})
    allowed = subprocess.run(["chrt", "-f", "5", "true"], capture_output=True).returncode == 0
    scale.run_start()
    assert scale.processinfo.as_dict()["priority"] == (5 if allowed else 0)
    scale.run_stop()

    unprivileged = ["setpriv", "--bounding-set=-sys_nice"] if os.geteuid() == 0 else []
    started = subprocess.run(
        [*unprivileged, *FPS_COMMAND, "runstart", "scale"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_RTPRIO, (0, 0)),
        capture_output=True,
        text=True,
    )
    assert (started.returncode, scale.processinfo.as_dict()["priority"]) == (0, 0)
    assert "real-time priority 5 was denied" in started.stderr


@pytest.mark.parametrize("name", ["loop1", "a b:$(x) #{pid} 'q';"])
def test_tmux_holds_the_processes(tmux, cam, name):
    tmux("new-session", "-d", "-s", "loop10")
    loop = FPS.create(name, EXAMPLES / "scale.py", {"sname_in": "cam", "sname_out": "out"})
    for _ in range(2):
        loop.run_start(tmux=True)
        loop.conf_start(tmux=True)
        rows = tmux("list-panes", "-a", "-F", "#{session_name} #{window_name} #{pane_pid}")
        panes = dict(row.split()[1:] for row in rows if not row.startswith("loop10 "))
        assert list(panes) == ["ctrl", "conf", "run"]
        pids = [loop.processinfo.pid, loop.conf_processinfo.pid]
        assert [int(panes["run"]), int(panes["conf"])] == pids
        assert (answer(cam, Stream("out"), 2) == 2).all()
        loop.run_stop()
    assert "stopped on request" in loop.log()


def test_anothers_tmux_session_is_left_alone(tmux, scale):
    tmux("new-session", "-d", "-s", "scale", "-n", "run")
    with pytest.raises(Refused, match="belongs to something else"):
        scale.run_start(tmux=True)
    without = fps("runstart", "scale", "--tmux", status=1, env=os.environ | {"PATH": "/nowhere"})
    assert "tmux is not installed" in without.stderr


def test_a_start_during_a_stop_gives_a_running_loop(ticker):
    loop = ticker(step="time.sleep(0.3)")
    loop.run_start()
    pid = loop.processinfo.pid
    os.kill(pid, signal.SIGTERM)
    until(lambda: loop.processinfo.record.status.control)
    loop.run_start()
    assert (loop.processinfo.is_live, loop.processinfo.pid != pid) == (True, True)


def test_a_stream_that_we_cannot_read_is_never_replaced(scale, folder, tmp_path):
    older = b"1.04" + Stream.create("out", 3).path.read_bytes()[4:]
    (folder / "out.im.shm").write_bytes(older)
    np.save(tmp_path / "a.npy", np.ones(3))
    for attempt in (scale.run_start, lambda: fpsframe.load_stream(tmp_path / "a.npy", "out")):
        with pytest.raises(FpsError, match=r"version 1\.04"):
            attempt()
    assert (folder / "out.im.shm").read_bytes() == older
