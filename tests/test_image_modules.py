"""The centroider and the correlators as running loops."""

import importlib.util

import numpy as np
import pytest
from fpsframe.modules.centroider import Centroider
from fpsframe.modules.correlation.status import GOOD, NOT_FINITE, WEAK
from support import EXAMPLES, answer, fps, gpu_index, speckle, until

from fpsframe import FPS, Refused, Stream

SHAPE = (96, 96)


def camera(shift=(0, 0), seed=0):
    return np.float32(1000 + 200 * speckle(SHAPE, shift, seed=seed))


@pytest.fixture
def start(gpu):
    def start(module, cam, **values):
        cam = Stream.create("cam", data=cam)
        streams = {"sname_in": "cam", "sname_out": "out", "GPUindex": gpu_index(gpu)}
        loop = FPS.create("loop", module, streams | values)
        loop.run_start()
        return loop, cam, Stream("out")

    return start


def test_the_centroider_follows_its_calibrations(start, rng):
    dark = Stream.create("dark", data=np.zeros(SHAPE, np.uint16))
    mask = Stream.create("mask", data=np.ones((12, 12), np.uint8))
    names = {"sname_dark": "dark", "sname_mask": "mask"}
    loop, cam, out = start("centroider", np.uint16(camera()), n_lenslet=12, n_pixel=8, **names)
    mask.write(np.tri(12))
    until(lambda: loop["status.mask_cnt0"] == 2)
    for threshold in (0, 700, 1100):
        dark.write(rng.integers(0, 99, SHAPE))
        loop["threshold"] = threshold
        slopes = answer(cam, out, cam.read())
        wanted = Centroider(12, 8, threshold, dark=dark.read(), mask=np.tri(12))(cam.read())
        np.testing.assert_allclose(slopes, wanted.slopes, atol=1e-5)
        np.testing.assert_allclose(Stream("out_flux").read(), wanted.flux, rtol=1e-5)
        np.testing.assert_array_equal(Stream("out_valid").read(), wanted.valid)
        until(lambda: loop["status.valid"] == wanted.valid.sum())  # noqa: B023
    loop.pause()
    fps("set", "loop.reset", "ON")
    assert (out.wait(0).any(), Stream("out_valid").read().any(), loop["reset"]) == (False,) * 3
    loop.run_stop()
    with pytest.raises(Refused, match="running loop"):
        loop["reset"] = True


def test_a_centroider_and_an_mvm_share_a_process(start, gpu, rng):
    flat = Stream.create("flat", data=rng.uniform(0.5, 1.5, SHAPE))
    modes = Stream.create("modes", data=rng.standard_normal((150, 288), np.float32)).read()
    loop, cam, _ = start("centroider", camera(), n_lenslet=12, n_pixel=8, sname_flat="flat")
    loop.run_stop()
    streams = {"sname_in": "out", "sname_modes": "modes", "sname_outmodesval": "command"}
    mvm = FPS.create("mvm", "mvm", streams | {"GPUindex": gpu_index(gpu), "procinfo.after": "loop"})
    loop.run_start()
    command = Stream("command")
    for seed in range(4):
        if seed == 2:
            flat.write(rng.uniform(0.5, 1.5, SHAPE))
        slopes = Centroider(12, 8, flat=flat.read())(camera(seed=seed)).slopes.ravel()
        np.testing.assert_allclose(
            answer(cam, command, camera(seed=seed))[0], modes @ slopes, atol=1e-4
        )
    until(lambda: mvm["status.path"] == ("cpu" if gpu is None else "chain"))


@pytest.mark.parametrize("named", ["", "ref"])
def test_the_centroider_takes_a_reference(start, named):
    Stream.create("ref", data=np.zeros((2, 12, 12), np.float32))
    values = {"n_lenslet": 12, "n_pixel": 8, "threshold": 900, "sname_ref": named}
    loop, cam, out = start("centroider", camera(), **values)
    frames = [camera(seed=seed) for seed in (1, 2, 3)]
    centroids = Centroider(12, 8, 900, cx0=0, cy0=0)(frames).slopes
    loop.update({"refframes": 2, "takeref": True})
    for frame in frames[:2]:
        answer(cam, out, frame)
    until(lambda: "took a new ref" in loop.processinfo.message)
    np.testing.assert_allclose(Stream(named or "out_ref").read(), centroids[:2].mean(0), atol=1e-5)
    np.testing.assert_allclose(
        answer(cam, out, frames[2]), centroids[2] - centroids[:2].mean(0), atol=1e-5
    )
    frames[2][0, 0] = np.nan
    assert np.isfinite(answer(cam, out, frames[2])).all()
    assert (loop["status.nonfinite"], Stream("out_valid").read().sum()) == (1, 143)


@pytest.mark.parametrize("maps", ["", "maps"])
def test_normxcorr_tracks_and_adopts_a_new_base(start, maps):
    base = Stream.create("base", data=camera())
    values = {"sname_base": "base", "corrsize": 6, "gridstep": 30, "procinfo.NBthread": 2}
    loop, cam, out = start("normxcorr", camera(), sname_maps=maps, **values)
    assert Stream("out_points").read()[:4].tolist() == [[17, 17], [47, 17], [77, 17], [17, 47]]
    for dx in (3.25, 6.5, 9.75):
        result = answer(cam, out, camera((dx, 1)))
        np.testing.assert_allclose(result[:, [0, 1, 3]], [(dx, 1, GOOD)] * 9, atol=0.02)
    if maps:
        assert Stream(maps).read()[:, 12:25, 12:25].max(axis=(1, 2)) == pytest.approx(
            result[:, 2], abs=1e-5
        )
    loop["minpeak"] = 1
    assert ((answer(cam, out, camera((9.5, 1)))[:, 3] == WEAK).all(), loop["status.good"]) == (
        True,
        0,
    )
    loop.update({"minpeak": 0.4, "reset": True})
    assert (answer(cam, out, camera((9.75, 1)))[:, 3] != GOOD).all()
    base.write(camera((8, 0)))
    until(lambda: loop["status.base_cnt0"] == 2)
    np.testing.assert_allclose(
        answer(cam, out, camera((9.75, 1)))[:, :2], [(1.75, 1)] * 9, atol=0.02
    )
    Stream.create("base", data=np.ones((50, 50)))
    until(lambda: "kept the old" in loop.processinfo.message)
    assert (answer(cam, out, np.nan)[:, 3] == NOT_FINITE).all()
    assert (loop["status.nonfinite"], answer(cam, out, camera((8, 0)))[:, 3].any()) == (1, False)


def test_xcorr_takes_a_batch_and_adopts_a_new_reference(start):
    reference, shifts = Stream.create("ref", data=camera()), [(0, 0), (2.5, -4), (-9, 1.25)]
    batch = np.array([camera(shift) for shift in shifts])
    values = {"sname_ref": "ref", "sname_surface": "surface", "procinfo.NBthread": 2}
    loop, cam, out = start("xcorr", batch, **values)
    result = answer(cam, out, batch)
    np.testing.assert_allclose(result[:, 1:3], shifts, atol=0.05)
    assert (result[0, 0], Stream("surface").read()[0, 95, 95]) == pytest.approx((1, 1), abs=1e-5)
    reference.write(batch[1])
    until(lambda: loop["status.ref_cnt0"] == 2)
    np.testing.assert_allclose(
        answer(cam, out, batch)[:, 1:3], np.subtract(shifts, shifts[1]), atol=0.05
    )


@pytest.mark.parametrize(
    ("module", "values", "reasons"),
    [
        (
            "centroider",
            {"n_lenslet": 10, "n_pixel": 9, "sname_mask": "small"},
            ["(90, 90)", "(10, 10)"],
        ),
        ("centroider", {}, ["n_lenslet: it must", "n_pixel: it must"]),
        (
            "normxcorr",
            {"sname_base": "colour", "sname_points": "small"},
            ["base's", "colour", "(N, 2)"],
        ),
        ("normxcorr", {"sname_base": "cam", "corrsize": 24}, ["97x97"]),
        ("xcorr", {"sname_ref": "small"}, ["(96, 96) is not the reference's, (3, 3)"]),
    ],
)
def test_conf_gives_every_reason(module, values, reasons):
    for name, shape in {"cam": SHAPE, "small": (3, 3), "colour": (*SHAPE, 3)}.items():
        Stream.create(name, shape)
    problems = FPS.create("loop", module, {"sname_in": "cam", "sname_out": "out"} | values).problems
    assert all(words in str(found) for words, found in zip(reasons, problems, strict=True))


@pytest.mark.gpu
@pytest.mark.skipif(not importlib.util.find_spec("pycuda"), reason="needs PyCUDA")
@pytest.mark.parametrize("gpu", [0])
def test_the_pycuda_example(start, rng):
    flat = Stream.create("flat", data=rng.uniform(0.5, 1.5, SHAPE)).read()
    Stream.create("ref", data=camera())
    values = {"sname_flat": "flat", "sname_ref": "ref", "bias": 5000}
    loop, cam, out = start(EXAMPLES / "pycuda_tracker.py", camera(), **values)
    for shift in ((1.5, -2), (-7, 3.25)):
        np.testing.assert_allclose(answer(cam, out, camera(shift) * flat + 5000), shift, atol=0.05)
    loop.run_stop()
    assert loop.processinfo.message == "stopped on request"
