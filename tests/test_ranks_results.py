"""Work that is split over real ranks gives what one process gives."""

import imageio.v3
import numpy as np
import pytest
import tifffile
from fpsframe.modules.correlation.status import AT_EDGE, FLAT, GOOD, NOT_FINITE, WEAK
from ranks_support import PYTHON, both_ways, finished, on
from scipy import signal
from support import EXAMPLES, fps, plain_mvm, relative_error, speckle

from fpsframe import Stream, read_image, write_image
from fpsframe.ranks.launcher import gpu_in_turn

pytestmark = pytest.mark.usefixtures("mpirun")

XCORR_OUTPUTS = ["sname_out", "sname_surface"]
SHIFTS = [(1.6 * n, -0.7 * n) for n in range(7)]


@pytest.fixture
def cube(mpirun, tmp_path):
    """A moving speckle, as the folder `frames` and as cube.fits; its start is base.tif."""
    cube = np.array([np.uint16(9000 + 1500 * speckle((70, 90), shift)) for shift in SHIFTS])
    (tmp_path / "frames").mkdir()
    for n, frame in enumerate(cube):
        write_image(f"frames/{n}.tif", frame)
    write_image("cube.fits", cube)
    write_image("base.tif", cube[0])
    return cube


def assert_alike(results, atol):
    for case in results:
        for alone, split in case:
            np.testing.assert_allclose(split, alone, rtol=0, atol=atol, strict=True)


def test_the_command_prints_the_same_and_only_once(cube):
    words = ["call", "xcorr", "sname_in=frames", "sname_ref=base.tif"]
    alone = fps(*words).stdout
    assert finished(on(3, *words)) == (alone, "the frames are split over 3 of 3 ranks\n")


def test_xcorr_shares_out_a_batch(cube, rng):
    write_image("two.npy", cube[:2])
    write_image("wide.npy", rng.integers(0, 255, (29, 400, 450), np.uint8))  # several rounds
    write_image("wide.png", np.load("wide.npy")[3])
    Stream.create("batch", data=cube), Stream.create("ref", data=cube[0])
    cases = [
        {"sname_in": "cube.fits", "sname_ref": "ref", "sname_surface": True},
        {"sname_in": "two.npy", "sname_ref": "base.tif"},
        {"sname_in": "batch", "sname_ref": "ref", "sname_surface": True, "procinfo.NBthread": 2},
        {"sname_in": "wide.npy", "sname_ref": "wide.png", "sname_surface": True, "shift": False},
    ]
    results, said = both_ways(3, "xcorr", cases, XCORR_OUTPUTS)
    assert_alike(results, 0)
    np.testing.assert_allclose(results[2][0][1][:, 1:3], SHIFTS, atol=0.06)
    assert [line.split()[1::4] for line in said] == [
        ["frames", "3"],
        ["frames", "2"],
        ["images", "3"],
        ["frames", "3"],
    ]


@pytest.mark.parametrize("ranks", [2, 3])
def test_xcorr_splits_an_image_by_rows(cube, rng, ranks):
    shapes = {"a.fits": (131, 77), "b.npy": (64, 96), "c.tif": (49, 200), "d.png": (20, 33)}
    cases = []
    for name, shape in shapes.items():
        for prefix, shift in (("ref", (0, 0)), ("in", (3.3, -2.6))):
            image = 120 + 20 * speckle(shape, shift) + np.arange(shape[0])[:, None] / 8
            kind = {"a": np.uint16, "b": np.float64, "c": np.float32, "d": np.uint8}[name[0]]
            write_image(prefix + name, image.astype(kind))
        cases.append({"sname_in": f"in{name}", "sname_ref": f"ref{name}", "sname_surface": True})
    tifffile.imwrite("packed.tif", cube, compression="zlib", photometric="minisblack")
    write_image("line.npy", rng.random((1, 50)))
    Stream.create("batch", data=cube), Stream.create("ref", data=cube[0])
    cases += [
        {"sname_in": frames, "sname_ref": reference, "split": "rows"}
        for frames, reference in (("frames", "ref"), ("cube.fits", "base.tif"))
    ]
    cases += [
        {"sname_in": "packed.tif", "sname_ref": "base.tif", "split": "rows", "shift": False},
        {"sname_in": "batch", "sname_ref": "base.tif", "split": "rows"},
        {"sname_in": "line.npy", "sname_ref": "line.npy"},
    ]
    results, said = both_ways(ranks, "xcorr", cases, XCORR_OUTPUTS)
    assert_alike(results, 1e-4)
    assert said[0] == f"each image's rows are split over {ranks} of {ranks} ranks"
    assert all("rows" in line for line in said)
    for name, ((_, out), (_, surface)) in zip("abc", results, strict=False):
        np.testing.assert_allclose(out[0, 1:], (3.3, -2.6, GOOD), atol=0.1)
        file = next(file for file in shapes if file[0] == name)
        image, reference = (read_image(p + file).data.astype(float) for p in ("in", "ref"))
        image, reference = image - image.mean(), reference - reference.mean()
        exact = signal.correlate(image, reference) / (reference**2).sum()
        assert relative_error(surface, exact) < 1e-5


def test_a_split_image_is_judged_as_a_whole_one(rng):
    scene = speckle((400, 160))
    reference = scene[100:300, 40:120]
    images = [scene[100 - dy : 300 - dy, 40:120] for dy in (0, 7, 8, -9, 56, -88, 99, 100)]
    # Rivals on the peak's own rank, and on another; then one that is too low to count.
    images += [reference + gain * images[n] for n, gain in ((1, 1), (5, 1.2), (5, 0.3))]
    images += [np.full((200, 80), 0.1), rng.random((200, 80)), reference.copy()]
    images[-1][150, 3] = np.nan
    write_image("cube.npy", np.float32(images))
    write_image("ref.npy", np.float32(reference))
    # One broad peak, which stays above the rivals' bar across the ranks' borders.
    y, x = np.mgrid[:200, :80]
    for name, centre in (("blob.npy", 92), ("moved.npy", 100)):
        write_image(name, np.exp(-((y - centre) ** 2 / 1500 + (x - 40) ** 2 / 60)))
    values = {"sname_in": "cube.npy", "sname_ref": "ref.npy", "split": "rows"}
    cases = [values | {"sname_surface": True}, values | {"margin": 0}, values | {"margin": 0.9}]
    cases.append({"sname_in": "moved.npy", "sname_ref": "blob.npy"})
    results, _ = both_ways(3, "xcorr", cases, XCORR_OUTPUTS)
    assert_alike(results, 2e-3)
    statuses = [*[GOOD] * 6, AT_EDGE, AT_EDGE, WEAK, WEAK, GOOD, FLAT, WEAK, NOT_FINITE]
    assert results[0][0][1][:, 3].tolist() == statuses
    np.testing.assert_allclose(results[3][0][1][0, 1:], (0, 8, GOOD), atol=0.01)


def test_no_rank_has_the_whole_of_an_image_that_one_process_refuses():
    scene = np.tile(speckle((1000, 512)), (17, 1)) + speckle((17000, 512))
    write_image("ref.fits", np.float32(scene[5:]))
    write_image("in.npy", np.float32(scene[:-5]))
    words = ["call", "xcorr", "sname_in=in.npy", "sname_ref=ref.fits", "shift=OFF"]
    assert "over the limit of 16384" in fps(*words, status=1).stderr
    unable_to_read_whole = """if True:
        import sys, fpsframe.cli, fpsframe.streams.files as files
        files._FORMATS = {key: kind._replace(read=None) for key, kind in files._FORMATS.items()}
        fpsframe.cli.main(sys.argv[1:])
    """
    printed, _ = finished(on(3, "-c", unable_to_read_whole, *words, command=PYTHON))
    image, reference = scene[:-5] - scene[:-5].mean(), scene[5:] - scene[5:].mean()
    exact = np.vdot(image[5:], reference[:-5]) / np.vdot(reference, reference)
    assert float(printed.split()[1].split(",")[0]) == pytest.approx(exact, abs=1e-5)


def test_normxcorr_follows_its_points_beyond_the_search_range(cube):
    write_image("points.npy", [[30, 40], [1, 1]])
    values = {"sname_in": "frames", "sname_base": "base.tif", "corrsize": 5, "gridstep": 15}
    cases = [
        values,
        values | {"track": False, "refine": "quadratic"},
        values | {"sname_points": "points.npy", "sname_maps": True},
    ]
    results, said = both_ways(3, "normxcorr", cases, ["sname_out", "sname_maps"], plot="plot.png")
    assert_alike(results, 0)
    np.testing.assert_allclose(results[2][0][1][:, 0, :2], SHIFTS, atol=0.02)
    assert "points followed in the last image" in said.pop(2)  # untracked, they are out of range
    assert [line.split()[1::4] for line in said] == [
        ["points", "3"],
        ["frames", "3"],
        ["points", "2"],
    ]
    assert imageio.v3.imread("plot.png").std() > 10


def test_mvm_keeps_its_options(rng):
    arrays = {"modes": rng.normal(size=(11, 5, 7)), "mask": rng.random((5, 7)) > 0.3}
    arrays |= {"x": rng.random((4, 5, 7)), "refin": rng.random((5, 7)), "intot": [2.5]}
    arrays |= {"coefficients": rng.random(11), "refout": rng.random(11)}
    arrays["modes"][4], arrays["x"][2] = 0, np.nan
    arrays |= {"two": arrays["modes"][:2], "none": np.zeros((3, 5, 7))}
    for name, array in arrays.items():
        write_image(f"{name}.npy", array)
    named = {f"option.sname_{name}": f"{name}.npy" for name in ("mask", "refin", "refout", "intot")}
    values = {"sname_in": "x.npy", "sname_modes": "modes.npy"}
    cases = [
        values | named | {"option.MODENORM": True},
        values
        | {"sname_in": "coefficients.npy", "option.axmode": 1, "option.sname_mask": "mask.npy"},
        values | {"option.precision": "float16"},
        values | {"sname_modes": "two.npy"},
        values | {"sname_modes": "none.npy"},
    ]
    results, _ = both_ways(3, "mvm", cases, ["sname_outmodesval"])
    assert_alike(results, 1e-5)
    [(_, extracted)], [(_, expanded)] = results[:2]
    options = {name: arrays[name] for name in ("mask", "refin", "refout", "intot")}
    exact = plain_mvm(arrays["modes"], arrays["x"][3], modenorm=True, **options)
    assert relative_error(extracted[3], exact) < 1e-5
    assert np.isnan(extracted[2]).all()
    exact = plain_mvm(arrays["modes"], arrays["coefficients"], axmode=1, mask=arrays["mask"])
    assert relative_error(expanded, exact) < 1e-5


def test_a_users_module_may_say_that_its_frames_are_apart(cube, tmp_path):
    text = (EXAMPLES / "scale.py").read_text()
    (tmp_path / "own.py").write_text(text.replace("\n    },\n", "}, apart=lambda *_: True\n"))
    words = ["call", "own.py", "sname_in=frames", "gain=2", "sname_out=out.fits"]
    assert "over 2 of 2" in finished(on(2, *words))[1]
    np.testing.assert_array_equal(read_image("out.fits").data, 2.0 * cube)


def test_a_hosts_ranks_take_its_cards_in_turn():
    assert [gpu_in_turn(0, rank, 4) for rank in range(4)] == [0, 1, 2, 3]
    assert [gpu_in_turn(2, rank, 3) for rank in range(4)] == [2, 0, 1, 2]


@pytest.mark.gpu
def test_two_ranks_multiply_on_cards(rng):
    modes, x = rng.normal(size=(301, 1000)), rng.normal(size=1000)
    write_image("modes.npy", modes), write_image("x.npy", x)
    words = ["sname_in=x.npy", "sname_modes=modes.npy", "sname_outmodesval=y.npy", "GPUindex=0"]
    finished(on(2, "call", "mvm", *words))
    assert relative_error(np.load("y.npy"), plain_mvm(modes, x)) < 1e-5
