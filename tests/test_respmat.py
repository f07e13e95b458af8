"""respmat, against a plant whose matrix and delay are known."""

import os
from signal import SIGKILL

import numpy as np
import pytest
from fpsframe.modules.respmat.delay import longest_lag, probe_lengths, probe_signs
from support import FPS_COMMAND, answer, fps, relative_error, until
from terminal import Terminal, then_report
from tui_support import driven, panel

import fpsframe
from fpsframe import FPS, FpsError, Stream, read_image, write_image

PLANT = """
    module = Module("A sensor that sees the mirror some frames late", {
        "sname_dm": param.input_stream("Mirror"),
        "sname_out": param.output_stream("Signal"),
        "sname_matrix": param.input_stream("Response"),
        "late": param.integer(0, "Frames"),
        "gain": param.number(1, "Of the signal", live=True),
        "noise": param.number(0, "Of the signal"),
        "lit": param.switch(True, "OFF gives zeros", live=True),
        "spoil": param.switch(False, "Every seventh frame is NaN"),
        "peak": param.number(0, "Largest command seen", set_by="run"),
    }, defaults={"procinfo.triggermode": "delay", "procinfo.triggerdelay": 0.0005})

    @module.run
    def run(run):
        dm, matrix = run.input("sname_dm"), run.read("sname_matrix")
        out, recent = run.output("sname_out", matrix.shape[1:]), [0 * dm] * run["late"]
        count = np.zeros(1)

        def step(p):
            recent.append(dm.copy())
            count[0] += 1
            p.peak = max(p.peak, abs(dm).max())
            out[:] = 0.5 + p.gain * np.tensordot(recent.pop(0).ravel(), matrix, 1)
            out[:] = (out + np.random.normal(0, p.noise, out.shape)) * p.lit
            out[0, 0] += np.nan if p.spoil and count[0] % 7 == 0 else 0

        return Step(step)
"""
STREAMS = {"sname_in": "signal", "sname_dm": "dm", "sname_out": "response"}


@pytest.fixture
def matrix(rng):
    return rng.normal(size=(12, 5, 6))


@pytest.fixture
def plant(module_file, matrix):
    Stream.create("dm", (3, 4))
    Stream.create("matrix", data=matrix)
    streams = {"sname_dm": "dm", "sname_out": "signal", "sname_matrix": "matrix"}
    return FPS.create("plant", module_file(PLANT), streams)


def measured(**values):
    job = FPS.create("job", "respmat", STREAMS | {"ampl": 0.25} | values)
    job.run_start()
    job.wait(60)
    return job, Stream("response").read()


@pytest.mark.parametrize(("method", "late"), [("hadamard", 0), ("zonal", 3), ("hadamard", 17)])
def test_the_matrix_is_right_whatever_the_delay(plant, matrix, method, late):
    plant["late"] = late
    plant.run_start()
    job, response = measured(method=method, cycles=2)
    assert relative_error(response, matrix) < 1e-5
    assert 0 < job["status.delay"] <= late + 3
    assert (plant["peak"], Stream("dm").read().any()) == (0.25, False)
    assert job.processinfo.message.startswith("finished: ")


@pytest.mark.parametrize("method", ["hadamard", "zonal"])
def test_modes_a_mask_and_nan_frames(plant, matrix, rng, method):
    modes, mask = rng.normal(size=(5, 3, 4)) * [[[1]], [[9]], [[0]], [[1]], [[0.1]]], np.eye(3, 4)
    Stream.create("modes", data=modes)
    Stream.create("mask", data=1 - mask)
    plant.update({"late": 2, "spoil": True})
    plant.run_start()
    job, response = measured(method=method, sname_modes="modes", sname_mask="mask", delay=4)
    exact = np.tensordot((modes * (1 - mask)).reshape(5, -1), matrix, 1)
    assert relative_error(response, exact) < 1e-5
    assert (job["status.unusable"] > 0, plant["peak"]) == (True, pytest.approx(0.25))


def test_it_pokes_around_the_mirrors_shape_and_a_stop_puts_that_back(plant, rng):
    flat, old = (
        rng.random((3, 4), np.float32),
        Stream.create("response", data=np.ones((12, 5, 6), "f4")),
    )
    Stream("dm").write(flat)
    plant.run_start()
    job = FPS.create("job", "respmat", STREAMS | {"delay": 2, "cycles": 10**6})
    job.run_start()
    until(lambda: job.processinfo.progress[0] > 3)
    np.testing.assert_allclose(abs(Stream("dm").read() - flat), 0.01, rtol=1e-4)
    job.run_stop()
    np.testing.assert_array_equal(Stream("dm").read(), flat)
    assert old.cnt0 == 1


def test_the_poke_that_a_kill_leaves_is_taken_back_by_the_next_start():
    dm, signal = Stream.create("dm", data=np.ones(4, "f4")), Stream.create("signal", 3)
    job = FPS.create("job", "respmat", STREAMS | {"delay": 1})
    for rest in (1, 1, 5):
        job.run_start()
        dm.read()
        assert (answer(signal, dm, 1) != rest).any()
        os.kill(job.processinfo.pid, SIGKILL)
        until(lambda: job.processinfo.state == "crashed")
        assert (Stream("dm_unpoked").read() == rest).all()
        if job.log().count(": starting") == 2:
            dm.write(np.full(4, 5))  # whoever sets the mirror since has the last word
    job.run_start()
    job.run_stop()
    assert (dm.read() == 5).all()
    assert fpsframe.stream_names() == ["dm", "signal"]


@pytest.mark.parametrize(
    ("of_plant", "values", "cause"),
    [
        ({"gain": 0}, {}, "no clear answer"),
        ({"late": 9}, {"maxdelay": 5}, "no clear answer to the mirror within 5 frames"),
        ({"gain": 0}, {"delay": 1}, "did not change"),
        ({"gain": 0, "noise": 1}, {"delay": 1}, "signal is only [01].* times the noise"),
        ({}, {"sname_dm": "absent"}, "no stream 'absent' to poke"),
        ({}, {"sname_modes": "matrix"}, r"for each mode, shape \(5, 6\) does not fit"),
        ({}, {"sname_mask": "blank"}, "nothing to poke"),
    ],
)
def test_a_matrix_that_cannot_be_right_is_not_published(plant, of_plant, values, cause):
    Stream.create("blank", 12)
    Stream.create("response", data=[1, 2])
    plant.update(of_plant)
    plant.run_start()
    with pytest.raises(FpsError, match=cause):
        measured(**values)
    assert Stream("response").read().tolist() == [1, 2]
    assert not Stream("dm").read().any()


@pytest.mark.parametrize("seed", range(5))
def test_the_delay_of_a_slow_mirror_is_found_in_noise_and_turbulence(seed):
    rng, signs = np.random.default_rng(seed), probe_signs(300)
    shape = np.convolve(signs, [0, 0, 0, 0.2, 0.5, 0.3])[: len(signs)]
    drift = rng.normal(0, 0.3, (len(signs), 200)).cumsum(axis=0)
    disturbed = 50 + drift + rng.normal(size=drift.shape)
    assert longest_lag(signs, disturbed + np.outer(shape, rng.normal(size=200)), 30) == 5
    assert longest_lag(signs, disturbed, 30) is None


def test_turbulence_alone_is_never_taken_for_an_answer():
    FPS.create("sky", "simulator", {"sname_out": "cam", "rate": 1000, "seed": 0}).run_start()
    sensor = {"n_lenslet": 10, "n_pixel": 8, "bias": 100, "threshold": 3, "minflux": 500}
    FPS.create("slopes", "centroider", {"sname_in": "cam", "sname_out": "s", **sensor}).run_start()
    slopes, signs = Stream("s"), probe_signs(304)
    frames = np.array([slopes.wait(20).ravel() for _ in range(1500)])
    poked = 0.1 * np.outer(np.roll(signs, 2), np.random.default_rng(0).normal(size=200))
    for start in range(0, 1200, 40):
        assert longest_lag(signs, frames[start : start + 304], 30) is None
        assert longest_lag(signs, frames[start : start + 304] + poked, 30) == 2


def test_it_waits_out_lost_light_and_says_so(plant, matrix):
    plant["noise"] = 1e-4
    plant.run_start()
    job = FPS.create("job", "respmat", STREAMS | {"ampl": 1, "delay": 4, "cycles": 8})
    job.run_start()
    until(lambda: job.processinfo.progress[0] > 10)
    plant["lit"] = False
    until(lambda: "with no light" in job.processinfo.message)
    plant["lit"] = True
    job.wait(20)
    assert relative_error(Stream("response").read(), matrix) < 1e-4
    assert job["status.snr"] == pytest.approx(np.sqrt(12 * 2 * 5 * 8) / 1e-4, rel=0.3)


def test_a_signal_that_is_resized_ends_it_with_the_mirror_put_back():
    dm, signal = Stream.create("dm", 4), Stream.create("signal", 3)
    job = FPS.create("job", "respmat", STREAMS | {"delay": 1})
    job.run_start()
    assert answer(signal, dm, 1).any()
    Stream.create("signal", 5)
    with pytest.raises(FpsError, match="changed its shape during"):
        job.wait(20)
    assert not dm.read().any()


def test_a_delay_that_varies_is_given_at_its_longest(rng):
    signs = probe_signs(probe_lengths(12)[-1])
    shape = signs[np.arange(len(signs)) - rng.integers(2, 5, len(signs))]
    assert longest_lag(signs, np.outer(shape, rng.normal(size=20)), 12) == 4


def test_a_call_measures_into_a_file_and_leaves_nothing(plant, matrix, tmp_path, folder):
    plant.run_start()
    before = set(folder.iterdir())
    write_image(tmp_path / "modes.fits", np.eye(12)[:3])
    words = "call", "respmat", "sname_in=signal", "sname_dm=dm", "sname_modes=modes.fits", "ampl=1"
    assert (
        "overwrite an input" in fps(*words, "sname_out=modes.fits", cwd=tmp_path, status=1).stderr
    )
    assert "wrote" in fps(*words, "sname_out=r.fits", cwd=tmp_path).stderr
    assert relative_error(read_image(tmp_path / "r.fits").data, matrix[:3]) < 1e-5
    assert set(folder.iterdir()) == before


def test_a_pipeline_waits_for_it_and_does_not_measure_twice(plant, matrix, tmp_path):
    plant.run_start()
    (file := tmp_path / "calibrate.toml").write_text("""
        streams.poke = { shape = [3, 4] }
        streams.loop = { shape = [3, 4] }
        fps.invert = { module = "pinv", sname_in = "response", sname_out = "control" }
        [fps.job]
        module = "respmat"
        sname_in = "signal"
        sname_dm = "poke"
        sname_out = "response"
        ampl = 1
        frames = 1
        delay = 60
        [fps.mirror]
        module = "dmcomb"
        sname_in = "loop"
        sname_poke = "poke"
        sname_out = "dm"
    """)
    fpsframe.up(file)
    fpsframe.up(file)
    exact = np.linalg.pinv(matrix.reshape(12, -1)).T
    assert relative_error(Stream("control").read(), exact) < 1e-4
    assert Stream("response").cnt0 == 1


@pytest.fixture
def long_job(plant):
    plant.run_start()
    job = FPS.create("job", "respmat", STREAMS | {"delay": 2, "cycles": 200})
    job.run_start()
    return job


def test_the_command_line_shows_progress(long_job, tmux):
    assert "% done" in fps("ps").stdout
    terminal = Terminal(tmux, *then_report(*FPS_COMMAND, "wait", "job"))
    first = terminal.sees(r"job .* (\d+)%")[1]
    terminal.sees(rf"job .* (?!{first}%)\d+%")
    long_job.run_stop()
    terminal.sees("status 0")


@driven
async def test_the_panel_shows_progress(long_job):
    async with panel() as operator:
        await operator.sees(r"▰+▱+ [1-9]\d?% done")


def test_a_long_set_up_shows_progress_and_is_waited_for_while_it_gets_on(module_file, tmux):
    text = """
        import time
        module = Module("Slow", {}, once=True)

        @module.run
        def run(run):
            for done in range(100):
                run.progress(done, 100)
                time.sleep(0.04)
            return Step(lambda p: None)
    """
    slow = FPS.create("slow", module_file(text))
    terminal = Terminal(tmux, *then_report(*FPS_COMMAND, "runstart", "slow"))
    terminal.sees(r"slow .* [1-9]\d%")
    slow.run_start(timeout=1)
    terminal.sees("status 0")
    slow.wait(20)
