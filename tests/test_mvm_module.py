"""The `mvm` module as a running loop."""

import os
import signal
import time

import numpy as np
import pytest
from support import (
    answer,
    fps,
    fps_json,
    gpu_index,
    plain_mvm,
    python,
    relative_error,
    sharing_files,
    until,
)

import fpsframe
from fpsframe import FPS, Refused, Stream

STREAMS = {"sname_in": "cam", "sname_modes": "modes", "sname_outmodesval": "out"}
FEEDER = """
    cam, out, frames = Stream('cam'), Stream('out'), np.load(sys.argv[1])
    outputs, start = [], time.monotonic()
    for n in range(int(sys.argv[3])):
        time.sleep(max(start + n / 1000 - time.monotonic(), 0))
        cam.write(frames[n % len(frames)])
        outputs.append(out.wait(20))
    np.save(sys.argv[2], outputs)
"""


@pytest.fixture
def modes(rng):
    return Stream.create("modes", data=rng.standard_normal((5, 4, 6), np.float32))


@pytest.fixture
def start(cam, modes, gpu):
    def start(name="m", **values):
        on = {"GPUindex": 99 if gpu is None else gpu}
        loop = FPS.create(name, "mvm", STREAMS | on | values)
        loop.run_start()
        return loop, Stream(loop["sname_outmodesval"])

    return start


def options(**values):
    return {f"option.{key}": value for key, value in values.items()}


REAL_CASES = {
    "plain": [],
    "references": ["refin", "refout", "intot"],
    "everything": [
        "refin",
        "refout",
        "intot",
        "mask",
        "MODENORM",
        "PROCESS",
        "TRACEMODE",
        "threads",
    ],
    "expand": ["axmode"],
    "expand-everything": ["axmode", "refin", "refout", "intot", "mask", "MODENORM", "graph"],
    "float16": ["precision", "mask"],
}


@pytest.mark.parametrize("case", REAL_CASES)
@pytest.mark.parametrize("file", ["kalao_respM.fits", "ao3k_respM.fits.fz"])
def test_real_matrices_at_1_khz(data, tmp_path, rng, gpu, file, case, record_property):
    chosen = REAL_CASES[case]
    fps("stream", "load", data / "real/matrices" / file, "modes")
    matrix, axmode = Stream("modes").read(), int("axmode" in chosen)
    plane, planes = matrix.shape[1:], (len(matrix),)
    in_shape, out_shape = (planes, plane) if axmode else (plane, (1, *planes))
    # What a sensor sees of random mirror shapes, on top of its reference if there is one.
    pokes = rng.standard_normal((50, *planes))
    seen = pokes if axmode else np.tensordot(pokes, matrix, 1)
    arrays = {
        "refin": np.float32(20 * seen.std() * rng.random(in_shape)),
        "refout": np.float32(plain_mvm(matrix, seen[0], axmode=axmode).reshape(out_shape)),
        "intot": np.float32([1234.5]),
        "mask": np.abs(matrix).sum(0) > np.percentile(np.abs(matrix).sum(0), 35),
    }
    arrays = {name: array for name, array in arrays.items() if name in chosen}
    frames = np.float32((seen + arrays.get("refin", 0)) * arrays.get("intot", 1))
    for name, array in (arrays | {"cam": frames[0]}).items():
        Stream.create(name, data=array)
    words = {name: f"option.sname_{name}={name}" for name in arrays} | {
        **{name: f"option.{name}=1" for name in ("MODENORM", "PROCESS", "TRACEMODE", "axmode")},
        "precision": "option.precision=float16",
        "threads": "procinfo.NBthread=2",
        "graph": "option.gpupath=graph",
    }
    named = [f"{key}={value}" for key, value in STREAMS.items()]
    fps(
        "create",
        "m",
        "mvm",
        *named,
        f"GPUindex={gpu_index(gpu)}",
        *map(words.get, chosen),
    )
    fps("runstart", "m")

    np.save(tmp_path / "in.npy", frames)
    with python(FEEDER, tmp_path / "in.npy", tmp_path / "out.npy", 500) as feeder:
        assert feeder.wait() == 0
    outputs = np.load(tmp_path / "out.npy")
    formula = arrays | {"axmode": axmode, "modenorm": "MODENORM" in chosen}
    formula["intot"] = float(arrays.get("intot", [1])[0])
    exact = [plain_mvm(matrix, frame, **formula) for frame in frames]
    worst = max(relative_error(out, exact[n % len(exact)]) for n, out in enumerate(outputs))
    record_property("relative_error", float(worst))
    assert outputs.shape == (500, *out_shape)
    assert worst < (1e-3 if "precision" in chosen else 1e-5)
    [row] = fps_json("ps")
    assert (row["state"], row["loopcnt"], row["missed"]) == ("running", 500, 0)
    assert 0 < row["latency_us"]["p50"] <= row["latency_us"]["p99"] <= row["latency_us"]["max"]
    assert (fps("get", "m.status.path").stdout == "cpu\n") == (gpu is None)


def test_a_rewritten_matrix_is_adopted_whole(gpu):
    cam = Stream.create("cam", data=np.ones(3000, np.float32))
    modes = Stream.create("modes", data=np.ones((400, 3000), np.float32))
    values = {"GPUindex": gpu_index(gpu), "procinfo.NBthread": 2}
    loop = FPS.create("m", "mvm", STREAMS | values)
    loop.run_start()
    out, level = Stream("out"), 1
    while level < 8:
        result = answer(cam, out, 1) / 3000
        assert result.min() == result.max()
        assert result[0, 0] in (level - 1, level)
        if result[0, 0] == level:
            until(lambda: loop["status.modes_cnt0"] == modes.cnt0)
            level += 1
            modes.write(np.full(modes.shape, level, np.float32))
    assert loop.processinfo.missed == 0


def test_a_bad_matrix_is_refused_and_the_old_one_kept(start, cam, modes):
    loop, out = start()
    good, matrix = answer(cam, out, 1), modes.read()
    bad = {"NaN": matrix * np.nan, "call for 25": np.ones((5, 5, 5)), "restart": np.ones((6, 4, 6))}
    for reason, contents in bad.items():
        Stream.create("modes", data=contents)
        until(lambda: reason in loop.processinfo.message)  # noqa: B023
        assert "kept the old" in loop.processinfo.message
        np.testing.assert_array_equal(answer(cam, out, 1), good)
    Stream.create("modes", (5, 24)).write(2 * matrix.reshape(5, 24))
    until(lambda: "adopted" in loop.processinfo.message)
    np.testing.assert_array_equal(answer(cam, out, 1), 2 * good)


def test_a_new_mask_is_adopted(start, cam, modes, rng):
    mask = Stream.create("mask", data=np.ones(cam.shape, np.uint8))
    loop, out = start(**options(sname_mask="mask", MODENORM=True))
    mask.write(rng.random(cam.shape) > 0.5)
    until(lambda: loop["status.mask_cnt0"] == 2)
    exact = plain_mvm(modes.read(), np.ones(24), mask=mask.read(), modenorm=True)
    assert relative_error(answer(cam, out, np.where(mask.read(), 1, np.nan)), exact) < 1e-5


def test_references_and_flux_apply_from_the_next_frame(start, cam, modes, rng):
    shapes = {"refin": cam.shape, "refout": (5, 1), "intot": (1,)}
    streams = {name: Stream.create(name, data=np.ones(shape)) for name, shape in shapes.items()}
    loop, out = start(**options(**{f"sname_{name}": name for name in shapes}))
    for _ in range(50):
        values = {name: rng.uniform(1, 2, shape) for name, shape in shapes.items()}
        for name, value in values.items():
            streams[name].write(value)
        result = answer(cam, out, 3)
        assert result.shape == (5, 1)
        assert relative_error(result, plain_mvm(modes.read(), cam.read(), **values)) < 1e-5
    Stream.create("refin", data=np.ones(7))
    until(lambda: "kept the old option.sname_refin" in loop.processinfo.message)
    np.testing.assert_array_equal(answer(cam, out, 3), result)


def test_unusable_frames_are_counted_and_reach_no_output(start, cam):
    intot = Stream.create("intot", data=[1.0])
    loop, out = start(**options(sname_intot="intot", PROCESS=True, TRACEMODE=True))
    for count, (value, flux) in enumerate([(np.nan, 1), (np.inf, 1), (1, 0), (1, -2)], 1):
        intot.write([flux])
        cam.write(np.full(cam.shape, value))
        until(lambda: loop.processinfo.loopcnt == count)  # noqa: B023
    assert (loop["status.rejected"], loop.processinfo.withheld) == (4, 4)
    assert [Stream(name).cnt0 for name in ("out", "out_ave", "out_trace")] == [0, 0, 0]
    until(lambda: "4 frames dropped" in loop.processinfo.message)
    intot.write([1])
    assert np.isfinite(answer(cam, out, 1)).all()


def check_statistics(outputs):
    outputs, gains = np.array(outputs, float), 0.3 ** np.arange(1, 11)[:, None]
    average = variance = np.zeros((10, outputs.shape[1]))
    for result in outputs:
        average = (1 - gains) * average + gains * result
        variance = (1 - gains) * variance + gains * (result - average) ** 2
    until(lambda: Stream("out_rms").cnt0 == len(outputs))
    np.testing.assert_allclose(Stream("out_ave").read(), average, rtol=1e-6)
    np.testing.assert_allclose(Stream("out_rms").read(), variance, rtol=1e-6)
    trace, kept = Stream("out_trace"), min(len(outputs), 2000)
    assert (trace.shape, trace.cnt1) == ((outputs.shape[1], 2000), (len(outputs) - 1) % 2000)
    oldest_first = np.roll(trace.read(), -trace.cnt1 - 1, axis=1)
    np.testing.assert_array_equal(oldest_first.T[-kept:], outputs[-kept:])


def test_trace_and_statistics(start, cam, rng):
    _, out = start(**options(PROCESS=True, TRACEMODE=True))
    check_statistics([answer(cam, out, rng.random(cam.shape))[0] for _ in range(2100)])


def test_pass_through_follows_anothers_output(start, cam, rng):
    theirs = Stream.create("out", (1, 5))
    loop, _ = start(outinit=False, **options(PROCESS=True, TRACEMODE=True))
    assert loop["status.path"] == "pass-through"
    assert "pass-through" in loop.processinfo.message
    cam.write(np.ones(cam.shape))
    values, averages = rng.random((20, 5), np.float32), Stream("out_ave")
    for value in values:
        answer(theirs, averages, value)
    check_statistics(values)
    assert theirs.cnt0 == 20


def test_twait_is_the_least_period_and_semwarn_reports_the_backlog(start, cam):
    loop, _ = start(**options(insem=4, semwarn=True))
    assert cam.semaphores[4].reader == loop.processinfo.pid
    fps("set", "m.option.twait", 5000)
    while loop.processinfo.loopcnt < 20:
        cam.write(np.ones(cam.shape))
    assert min(loop.processinfo.samples().intervals) >= 5_000_000
    until(lambda: "queue up" in loop.processinfo.message)


def test_a_resized_camera_fails_naming_both_shapes(start):
    loop, _ = start()
    Stream.create("cam", (5, 5))
    until(lambda: loop.processinfo.state == "failed")
    assert "(4, 6) to float32 (5, 5)" in loop.processinfo.message


def test_a_bad_start_gives_every_reason_and_changes_nothing(folder, modes):
    Stream.create("cam", (6, 4), "complex64")
    Stream.create("three", 3)
    (folder / "cut.im.shm").write_bytes(modes.path.read_bytes()[:500])
    before = sharing_files(folder)
    bad = options(sname_refin="gone", sname_refout="three", sname_intot="three", sname_mask="cut")
    loop = FPS.create("m", "mvm", STREAMS | bad | {"GPUindex": 77})
    with pytest.raises(Refused) as refusal:
        loop.run_start()
    wanted = ["complex64", "transpose", "GPU 77", "not 1", "no stream 'gone'", "for 5", "truncated"]
    assert len(refusal.value.reasons) == len(wanted)
    assert all(words in reason for words, reason in zip(wanted, refusal.value.reasons, strict=True))
    assert (sharing_files(folder), loop.processinfo.state) == (before, "stopped")


def test_call_takes_files_and_streams(tmp_path, modes, rng, gpu):
    x = rng.integers(0, 4000, (4, 6), np.uint16)
    fpsframe.write_image(tmp_path / "x.png", x)
    words = [
        "call",
        "mvm",
        "sname_in=x.png",
        "sname_modes=modes",
        f"GPUindex={gpu_index(gpu)}",
    ]
    fps(*words, "sname_outmodesval=y.fits", "option.PROCESS=ON", cwd=tmp_path)
    fps(*words, "sname_outmodesval=out", cwd=tmp_path)
    exact = plain_mvm(modes.read(), x)
    assert relative_error(fpsframe.read_image(tmp_path / "y.fits").data, exact) < 1e-5
    assert relative_error(fpsframe.read_image(tmp_path / "y_ave.fits").data[0], 0.3 * exact) < 1e-5
    assert relative_error(Stream("out").read(), exact) < 1e-5
    assert "overwrite" in fps(*words, "sname_outmodesval=./x.png", cwd=tmp_path, status=1).stderr
    assert (fpsframe.fps_names(), fpsframe.stream_names()) == ([], ["modes", "out"])


def on_gpu(test):
    return pytest.mark.gpu(pytest.mark.parametrize("gpu", [0])(test))


@on_gpu
def test_loops_that_share_a_card_leave_no_kernel_resident(start, cam, modes):
    first, out = start()
    until(lambda: first["status.path"] == "resident")
    second, other = start("second", sname_outmodesval="other")
    until(lambda: [loop["status.path"] for loop in (first, second)] == ["graph", "graph"])
    for n in range(1, 1000):
        exact = plain_mvm(modes.read(), np.full(24, n))
        assert relative_error(answer(cam, out, n), exact) < 1e-5
        assert relative_error(other.wait(20), exact) < 1e-5
    os.kill(second.processinfo.pid, signal.SIGKILL)
    until(lambda: first["status.path"] == "resident")
    assert relative_error(answer(cam, out, 999), exact) < 1e-5


@on_gpu
def test_frames_that_come_as_the_resident_kernel_leaves(start, cam, modes):
    _, out = start(**options(gpupath="resident"))
    for n, silence in enumerate([*np.linspace(0.2495, 0.2515, 20), 0.6, 0, 0], 1):
        time.sleep(silence)  # the kernel gives up after 0.25 s
        assert relative_error(answer(cam, out, n), plain_mvm(modes.read(), cam.read())) < 1e-5


def test_a_matrix_that_cannot_be_prepared_for_want_of_its_mask_is_reported(start, cam, modes):
    mask = Stream.create("mask", data=np.ones(cam.shape))
    loop, _ = start(**options(sname_mask="mask"))
    mask.remove()
    modes.write(modes.read())
    until(lambda: "no stream 'mask'" in loop.processinfo.message)
    Stream.create("mask", data=np.ones(cam.shape))
    until(lambda: loop["status.modes_cnt0"] == 2)


def test_a_loop_does_not_pass_its_own_output_through(start, cam, modes):
    _, out = start(outinit=False)
    Stream.create("cam", data=np.ones(24, np.uint16))
    assert relative_error(out.wait(20), plain_mvm(modes.read(), np.ones(24))) < 1e-5
