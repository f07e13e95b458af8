"""The loop, through users' own modules: steps, triggers, and values and streams that change."""

import os
from itertools import pairwise

import numpy as np
import pytest
from support import EXAMPLES, answer, python, until

import fpsframe
from fpsframe import FPS, BadInput, FpsError, Refused, Stream
from fpsframe.streams.mapping import open_mapping

STREAMS = {"sname_in": "cam", "sname_out": "out"}
HEAD = """
    module = Module("", {
        "sname_in": param.input_stream(""),
        "sname_out": param.output_stream(""),
        "dark": param.input_stream("", required=False, live=True),
        "a": param.number(1, "", live=True),
        "b": param.number(1, "", live=True),
        "calls": param.integer(0, "", set_by="run"),
    })
"""
PLAIN_RUN = """
    @module.run
    def run(run):
        frame = run.input("sname_in")
        return Step(step, frame, run.output("sname_out", frame.shape))
"""
CAMERA = """
    cam, n = Stream('cam'), 0
    while n != int(sys.argv[1]):
        n += 1
        cam.write(np.full(cam.shape, n, cam.dtype))
        time.sleep(float(sys.argv[2]))
"""


@pytest.fixture
def start(module_file, cam):
    def start(text, **values):
        loop = FPS.create("loop", module_file(HEAD + text), STREAMS | values)
        loop.run_start()
        return loop, Stream("out")

    return start


@pytest.fixture
def out(scale):
    scale.run_start()
    return Stream("out")


@pytest.mark.parametrize("example", ["scale.py", "scale_compiled.py"])
@pytest.mark.parametrize("dtype", ["uint16", "float16", "float64"])
def test_the_examples_follow_a_change_from_the_next_frame(example, dtype):
    cam = Stream.create("cam", (3, 5), dtype)
    loop = FPS.create("loop", EXAMPLES / example, STREAMS | {"bias": 2})
    loop.run_start()
    out = Stream("out")
    for gain in range(100):
        loop["gain"] = gain
        assert (answer(cam, out, 5) == 3 * gain).all()
    assert (loop.processinfo.loopcnt, loop.processinfo.missed, out.cnt0) == (100, 0, 100)


def test_no_python_runs_per_frame_with_a_compiled_step(start, cam):
    hog = """
    import ctypes, sys, threading

    @compiled
    def step(p, frame, out):
        out[:] = frame

    def keep_the_gil():
        from fpsframe import Stream
        Stream("go").wait()
        print("holding", flush=True)
        ctypes.PyDLL(None).sleep(100)

    if sys.argv[1:] == ["loop", "run"]:
        threading.Thread(target=keep_the_gil, daemon=True).start()
    """
    go = Stream.create("go", 1)
    loop, out = start(hog + PLAIN_RUN)
    until(lambda: any(semaphore.reader for semaphore in go.semaphores))
    go.write([1])
    until(lambda: "holding" in loop.log())
    assert all((answer(cam, out, n) == n).all() for n in range(500))
    os.kill(loop.processinfo.pid, 9)


def test_keys_changed_together_reach_a_step_together(start, cam):
    step = """
    @compiled
    def step(p, frame, out):
        p.calls += p.a != p.b
    """
    loop, _ = start(step + PLAIN_RUN, **{"procinfo.triggermode": "immediate"})
    for n in range(3000):
        loop.update({"a": n, "b": n})
    assert loop.processinfo.loopcnt > 0
    assert loop["calls"] == 0


def test_a_live_key_that_run_read_sets_up_again_and_loses_no_frame(start, cam):
    run = """
    @module.run
    def run(run):
        frame, a = run.input("sname_in"), run["a"]
        dark = run.input("dark") if run["dark"] else 0
        out = run.output("sname_out", frame.shape)
        return Step(lambda p: np.copyto(out, a * (frame - dark)))
    """
    loop, out = start(run)
    for a in range(2, 20):
        loop["a"] = a
        assert (answer(cam, out, 1) == a).all()
    dark = Stream.create("dark", data=np.ones(cam.shape, np.uint8))
    loop.update({"dark": "dark", "a": 1})
    for level in range(1, 50):
        dark.write(np.full(cam.shape, level))
        assert (answer(cam, out, 100) == 100 - level).all()
    assert (loop.processinfo.loopcnt, loop.processinfo.missed) == (67, 0)


def test_changes_while_running_are_refused_unless_live_and_sound(start):
    conf = """
    step = lambda *_: None

    @module.conf
    def conf(conf):
        if conf["a"] > conf["b"]:
            conf.problem("a", "is above b")
    """
    loop, _ = start(conf + PLAIN_RUN)
    with pytest.raises(Refused, match="sname_out: it is not live"):
        loop.update({"sname_out": "other", "b": 5})
    with pytest.raises(BadInput, match="a: is above b"):
        loop["a"] = 2
    with pytest.raises(BadInput, match="no stream 'nothing'"):
        loop["dark"] = "nothing"
    assert (loop["a"], loop["b"], loop["dark"]) == (1, 1, "")
    fpsframe.remove_streams("cam")
    loop.update({"a": 2, "b": 3, "sname_out": "out"})
    assert loop["a"] == 2


@pytest.mark.parametrize("decorator", ["", "@compiled"])
def test_a_step_can_withhold_and_its_error_is_the_message(start, cam, decorator):
    step = f"""
    {decorator}
    def step(p, frame, out):
        if frame[0, 0] == 1:
            return False
        if frame[0, 0] == 2:
            raise ValueError("too bright")
        out[:] = frame
    """
    loop, out = start(step + PLAIN_RUN)
    cam.write(np.ones(cam.shape))
    until(lambda: loop.processinfo.withheld == 1)
    assert ((answer(cam, out, 3) == 3).all(), out.cnt0) == (True, 1)
    cam.write(np.full(cam.shape, 2))
    with pytest.raises(FpsError, match="ValueError: too bright"):
        loop.wait(20)
    assert (loop.processinfo.state, out.cnt0) == ("failed", 1)
    assert "Traceback" in loop.log()


def test_a_step_that_returns_its_result_is_told_how(start, cam):
    loop, out = start("\n    step = lambda p, frame, out: 2 * frame\n" + PLAIN_RUN)
    cam.write(np.ones(cam.shape))
    with pytest.raises(FpsError, match="in place"):
        loop.wait(20)
    assert out.cnt0 == 0


@pytest.mark.parametrize("wait", ["auto", "spin", "sleep"])
@pytest.mark.parametrize("mode", ["cnt0", "semaphore"])
def test_frames_done_and_missed_add_up(scale, out, mode, wait):
    scale.update({"procinfo.triggermode": mode, "procinfo.wait": wait})
    info = scale.processinfo
    with python(CAMERA, 3000, 0) as camera:
        camera.wait()
    until(lambda: out.read()[0, 0] == 3000)
    scale.run_stop()
    assert (info.loopcnt + info.missed, out.cnt0) == (3000, info.loopcnt)


def test_cnt1_mode_waits_for_a_new_slice():
    ring = Stream.create("cam", (3, 2, 2), rolling=True)
    loop = FPS.create("loop", EXAMPLES / "scale.py", STREAMS | {"procinfo.triggermode": 2})
    loop.run_start()
    out = Stream("out")
    for n in range(1, 8):
        ring.write(np.full((2, 2), n))
        assert out.wait(20)[n % 3, 0, 0] == n
    ring.write(np.zeros((3, 2, 2)))
    with pytest.raises(TimeoutError):
        out.wait(0.1)
    assert (loop.processinfo.loopcnt, loop.processinfo.missed) == (7, 0)


@pytest.mark.parametrize("mode", ["immediate", "delay"])
def test_modes_without_a_trigger_end_at_the_count(scale, cam, mode):
    cam.write(np.full(cam.shape, 4))
    scale.update({"procinfo.triggermode": mode, "procinfo.loopcntMax": 50})
    scale.run_start()
    scale.wait(20)
    assert (Stream("out").cnt0, Stream("out").read()[0, 0]) == (50, 4)
    assert "finished after 50" in scale.processinfo.message
    if mode == "delay":
        assert sum(scale.processinfo.samples().intervals) >= 0.045e9


def test_another_stream_can_trigger(scale, cam):
    tick = Stream.create("tick", 1)
    scale["procinfo.triggersname"] = "tick"
    scale.run_start()
    out = Stream("out")
    for n in (1, 2):
        cam.write(np.full(cam.shape, n))
    assert ((answer(tick, out, 0) == 2).all(), out.cnt0) == (True, 1)


def test_a_timeout_is_counted_and_is_never_a_frame(scale, out):
    scale["procinfo.triggertimeout"] = 0.01
    until(lambda: scale.processinfo.timeouts >= 5)
    assert (scale.processinfo.state, scale.processinfo.loopcnt, out.cnt0) == ("running", 0, 0)
    assert scale.processinfo.idle_seconds >= 0.05


def test_timing_and_limits(start, cam):
    step = "\n    step = lambda p, frame, out: __import__('time').sleep(p.a / 1000)\n"
    loop, out = start(step + PLAIN_RUN, **{"procinfo.execlimit": 0.0005})
    for _ in range(30):
        answer(cam, out, 0)
    until(lambda: "execlimit 30 times" in loop.processinfo.message)
    figures = loop.processinfo.timings()
    for spread in (figures.execution, figures.latency):
        assert 1000 <= spread.p50 <= spread.p99 <= spread.max
    assert 0 < figures.rate_hz < 1000 or loop.processinfo.idle_seconds > 0.5
    until(lambda: loop.processinfo.timings().rate_hz == 0)
    loop["procinfo.limitaction"] = "pause"
    answer(cam, out, 0)
    until(lambda: loop.processinfo.state == "paused")


def test_the_trace_and_acquisition_time_pass_down_a_pipeline(scale, cam, out):
    second = FPS.create("second", EXAMPLES / "scale.py", {"sname_in": "out", "sname_out": "end"})
    second.run_start()
    end = Stream("end")
    cam.write(np.ones(cam.shape), atime_ns=12345)
    end.wait(20)
    pids = [second.processinfo.pid, scale.processinfo.pid, os.getpid()]
    assert ([entry.pid for entry in end.trace], end.atime_ns) == (pids, 12345)
    assert (end.trace[0].trigger_inode, end.trace[0].trigger_cnt0) == (out.path.stat().st_ino, 1)


def test_the_loop_follows_its_streams(scale, cam, out):
    fpsframe.remove_streams("cam")
    until(lambda: "is gone" in scale.processinfo.message)
    Stream.create("cam", data=np.full((4, 6), 2, np.float32))
    assert (out.wait(20) == 2).all()
    Stream.create("cam", data=np.full((2, 2), 3, np.uint8))
    assert out.wait(20).tolist() == [[3, 3], [3, 3]]
    fpsframe.remove_streams("out")
    until(out.path.exists)
    assert (answer(cam, out, 4) == 4).all()


def test_a_camera_that_died_in_mid_frame_is_reported(scale, cam):
    open_mapping(cam.path).header.write = 1
    scale.run_start()
    until(lambda: "stuck in mid-frame" in scale.processinfo.message)
    assert (answer(cam, Stream("out"), 4) == 4).all()


def test_more_loops_than_cores_all_deliver(cam):
    count = min(os.cpu_count(), 6) + 3
    names = ["cam", *(f"s{n}" for n in range(count))]
    loops = []
    for source, sink in pairwise(names):
        values = {"sname_in": source, "sname_out": sink, "bias": -1}
        loops.append(FPS.create(sink, EXAMPLES / "scale_compiled.py", values))
        loops[-1].run_start()
    end = Stream(names[-1])
    assert all((answer(cam, end, n) == n + count).all() for n in range(300))
    spinners = [loop for loop in loops if loop.processinfo.as_dict()["waiting"] != "sleep"]
    assert len(spinners) < len(os.sched_getaffinity(0))


def test_a_step_built_again_keeps_its_outputs_and_all_its_follow_ups(start, cam):
    matrix = Stream.create("matrix", data=np.float32([2]))
    run = """
    def tally(p):
        p.calls += 1

    @module.run
    def run(run):
        def build(factor):
            frame, out = run.input("sname_in"), run.output("sname_out", len(factor))
            return Step(lambda p: np.copyto(out, factor * frame[0, 0])).then(tally).then(tally)

        return run.prepared(build, "dark")
    """
    loop, out = start(run, dark="matrix")
    matrix.write([10])
    until(lambda: "adopted" in loop.processinfo.message)
    assert answer(cam, out, 3) == 30
    until(lambda: loop["calls"] == 2)


def test_every_watcher_is_called_until_its_step_is_built_again(start):
    matrix = Stream.create("matrix", data=[1])
    run = """
    @module.run
    def run(run):
        from functools import partial

        def build(factor):
            run.watch(partial(print, "factor", factor[0]))
            return Step(lambda p: None)

        run.output("sname_out", 1)
        run.watch(lambda: print("first"))
        run.watch(lambda: print("second"))
        return run.prepared(build, "dark")
    """
    loop, _ = start(run, dark="matrix")
    until(lambda: "factor 1" in loop.log())
    matrix.write([2])
    until(lambda: loop.log().count("factor 2") >= 2)
    one_round = loop.log().split("factor 2\n")[1].splitlines()
    assert [line for line in one_round if "adopted" not in line] == ["first", "second"]


def test_a_live_value_that_run_cannot_use_is_put_back(start, cam):
    run = """
    @module.run
    def run(run):
        frame = run.input("sname_in").reshape(int(run["a"]), -1)
        out = run.output("sname_out", 1)
        return Step(lambda p: out.fill(len(frame)))
    """
    loop, out = start(run, a=2)
    loop["a"] = 5
    until(lambda: "put a back: ValueError" in loop.processinfo.message)
    assert (loop["a"], answer(cam, out, 0)) == (2, 2)


def test_a_step_that_cannot_be_given_its_streams_is_closed(start):
    run = """
    @module.run
    def run(run):
        from types import SimpleNamespace

        a = run["a"]
        run.output("sname_out", 1)
        return Step(lambda p: None).holding(SimpleNamespace(close=lambda: print("closed", a)))
    """
    tick = Stream.create("tick", 1)
    loop, _ = start(run, **{"procinfo.triggersname": "tick"})
    tick.remove()
    loop["a"] = 5
    until(lambda: "put a back" in loop.log())
    assert [line for line in loop.log().splitlines() if line.startswith("closed")] == ["closed 5.0"]


def test_a_resized_calibration_is_refused_even_without_a_conf(start, cam):
    Stream.create("dark", data=np.ones(cam.shape))
    run = """
    @module.run
    def run(run):
        frame, dark = run.input("sname_in"), run.input("dark", np.float32)
        out = run.output("sname_out", frame.shape)
        return Step(lambda p: np.copyto(out, frame - dark))
    """
    loop, out = start(run, dark="dark")
    Stream.create("dark", data=np.zeros(3))
    until(lambda: "kept the old dark" in loop.processinfo.message)
    assert (answer(cam, out, 5) == 4).all()
    Stream.create("dark", data=np.full(cam.shape, 2, np.uint8))
    until(lambda: "following" in loop.processinfo.message)
    assert (answer(cam, out, 5) == 3).all()


def test_a_run_with_no_input_and_an_unnamed_outlet_still_steps(start):
    run = """
    from fpsframe import begin_update, end_update

    @compiled
    def step(p, outlet):
        begin_update(outlet, (3,))[0] = 1
        end_update(outlet, 0)

    @module.run
    def run(run):
        run.output("sname_out", 1)
        return Step(step, run.outlet("dark", "", (3,)))
    """
    loop, _ = start(run)
    until(lambda: loop.processinfo.loopcnt > 3)
    assert loop.processinfo.as_dict()["triggermode"] == "delay"


def test_a_camera_that_keeps_being_recreated(scale, out):
    while scale.processinfo.loopcnt < 12:
        fpsframe.remove_streams("cam")
        Stream.create("cam", data=np.ones((4, 6), np.float32))
        assert scale.processinfo.is_live
