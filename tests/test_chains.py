"""Several FPS in one process; restarts; and waiting for conditions."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import EXAMPLES, FPS_COMMAND, answer, fps, python, until

from fpsframe import FPS, FpsError, Refused, Stream


def link(name, source, leader="", module="scale_compiled.py", **values):
    streams = {"sname_in": source, "sname_out": name, "procinfo.after": leader}
    return FPS.create(name, EXAMPLES / module, streams | values)


@pytest.fixture
def chain(cam):
    members = [
        link("a", "cam", gain=2),
        link("b", "a", "a", "scale.py"),
        link("c", "b", "b", bias=-1),
    ]
    members[1].run_start()
    return members


def test_a_chain_gives_what_separate_processes_give(rng):
    cam = Stream.create("cam", (56, 56), "uint16")
    Stream.create("modes", data=rng.standard_normal((97, 98), np.float32))
    slopes = {"sname_in": "cam", "sname_out": "slopes", "n_lenslet": 7, "n_pixel": 8}
    command = {"sname_in": "slopes", "sname_modes": "modes", "sname_outmodesval": "out"}
    first, second = FPS.create("s", "centroider", slopes), FPS.create("m", "mvm", command)
    frames, results = rng.integers(0, 999, (50, 56, 56)), []
    for leader in ("", "s"):
        second["procinfo.after"] = leader
        first.run_start()
        second.run_start()
        out, flux = Stream("out"), Stream("slopes_flux")
        results.append(
            [(answer(cam, out, frame).tolist(), flux.read().tolist()) for frame in frames]
        )
        rows = [loop.processinfo.as_dict() for loop in (first, second)]
        assert (rows[0]["pid"] == rows[1]["pid"]) == bool(leader)
        assert all(row["loopcnt"] == 50 and row["latency_us"]["p50"] > 0 for row in rows)
        second.run_stop()
        first.run_stop()
    assert results[0] == results[1]


def test_no_frame_is_lost_inside_a_chain(chain, cam):
    with python(
        "cam = Stream('cam')\nfor n in range(5000): cam.write(np.full((4, 6), n))"
    ) as camera:
        camera.wait()
    until(lambda: Stream("c").read()[0, 0] == 9999)
    head, *others = (member.processinfo for member in chain)
    assert head.loopcnt + head.missed == 5000
    assert [(info.loopcnt, info.missed) for info in others] == [(head.loopcnt, 0)] * 2


def test_each_member_is_steered_by_itself_and_they_stop_together(chain, cam):
    out = Stream("c")
    chain[1]["gain"] = 10
    assert (answer(cam, out, 1) == 21).all()
    chain[1].pause()
    assert (answer(cam, Stream("a"), 2) == 4).all()
    assert [member.processinfo.state for member in chain] == ["running", "paused", "running"]
    assert (out.cnt0, chain[1].step(), out.wait(20)[0, 0]) == (1, True, 41)
    chain[1].resume()
    Stream.create("cam", data=np.ones(3, np.float32))
    assert out.wait(20).tolist() == [21] * 3
    chain[2].run_stop()
    assert [member.processinfo.state for member in chain] == ["stopped"] * 3
    assert chain[0].processinfo.message == "ended with c: stopped on request"


@pytest.mark.parametrize("decorator", ["", "@compiled\n"])
def test_a_failure_is_laid_at_the_member_that_failed(cam, tmp_path, decorator):
    text = (EXAMPLES / "scale_compiled.py").read_text().replace("@compiled\n", decorator)
    (tmp_path / "bad.py").write_text(text.replace("out[:] = ", "raise ValueError('no')  # "))
    members = [link("a", "cam"), link("b", "a", "a", tmp_path / "bad.py"), link("c", "b", "b")]
    members[0].run_start()
    cam.write(np.ones(cam.shape))
    with pytest.raises(FpsError, match="a failed: ended with b: ValueError: no"):
        members[0].wait(20)
    assert members[1].processinfo.message.startswith("ValueError: no")


def test_chains_that_cannot_run_are_refused(scale):
    stray = link("stray", "cam", "scale")
    with pytest.raises(FpsError, match="output of an FPS before it"):
        stray.run_start()
    stray.update({"procinfo.after": "", "sname_in": "out"})
    scale.run_start()
    stray["procinfo.after"] = "scale"
    with pytest.raises(Refused, match="restart scale"):
        stray.run_start()
    link("twin", "out", "scale")
    with pytest.raises(Refused, match="stray and twin"):
        stray.run_start()


def test_a_dead_loop_is_restarted_with_a_growing_delay_until_it_is_stopped(scale, cam):
    scale["procinfo.restart"] = True
    scale.run_start()
    info, out, keeper = scale.processinfo, Stream("out"), scale.processinfo.record
    for delay in (0.25, 0.5):
        os.kill(pid := info.pid, signal.SIGKILL)
        until(lambda: info.pid != pid and info.state == "running")
        assert f"due after {delay} s" in scale.log()
        assert (answer(cam, out, delay) == delay).all()
    os.kill(pid := info.pid, signal.SIGKILL)
    until(lambda: "restart 3 is due" in info.message)
    assert info.state == "crashed"
    scale.run_stop()
    assert (keeper.keeper(), info.pid, info.message) == (None, pid, "")
    scale.run_start()
    record = info.record
    scale.run_stop()
    assert (info.state, record.keeper()) == ("stopped", None)


def test_a_start_that_fails_is_not_tried_again(cam):
    link("a", "cam").run_start()
    rival = link("b", "cam", sname_out="a", **{"procinfo.restart": True})
    with pytest.raises(FpsError, match="another RUN"):
        rival.run_start()
    until(lambda: not rival.processinfo.record.keeper())
    assert rival.log().count(": starting") == 1


def test_waiting_for_a_state_frames_and_a_value(scale):
    scale["procinfo.triggermode"] = "delay"
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(fps, "wait", "scale", "--state", "paused", "--value", "gain=3e0")
        scale.run_start()
        fps("wait", "scale", "--loopcnt", 20)
        count = scale.processinfo.loopcnt
        fps("wait", "scale", "--frames", 50)
        assert scale.processinfo.loopcnt >= count + 50 >= 70
        scale.pause()
        assert not waiting.done()
        scale["gain"] = 3
        waiting.result(20)
    late = fps("wait", "scale", "--frames", 1, "--value", "gain=4", "--timeout", 0.05, status=1)
    assert ("0 of 1 frames" in late.stderr, "gain is 3.0" in late.stderr) == (True, True)
    assert "did you mean 'paused'" in fps("wait", "scale", "--state", "pause", status=1).stderr
    scale["procinfo.loopcntMax"] = scale.processinfo.loopcnt + 300
    scale.resume()
    with pytest.raises(FpsError, match="stopped first"):
        scale.wait(frames=10**6)
    scale["procinfo.loopcntMax"] = -1
    scale.run_start()
    os.kill(scale.processinfo.pid, signal.SIGKILL)
    scale.wait(20, state="crashed")
    with pytest.raises(FpsError, match="crashed first"):
        scale.wait(20, frames=1)


def test_attach_shows_the_run_window(tmux, scale):
    assert "no tmux session" in fps("attach", "scale", status=1).stderr
    scale.run_start(tmux=True)
    inner = ["env", "-u", "TMUX", *FPS_COMMAND, "attach", "scale"]
    tmux("new-session", "-d", "-s", "outer", "--", *inner)
    until(lambda: tmux("list-clients", "-F", "#{session_name} #{window_name}") == ["scale run"])
