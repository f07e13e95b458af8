"""`pinv`, `pca` and `coeff2map`, on files and on streams."""

import subprocess
import sys

import numpy as np
import pytest
from support import answer, fps, gpu_index, relative_error, sharing_files, until

from fpsframe import FPS, FpsError, Refused, Stream, call, read_image, write_image


@pytest.fixture
def response(rng):
    return Stream.create("response", data=rng.standard_normal((5, 4, 6), np.float32))


@pytest.fixture
def files(tmp_path, monkeypatch, rng):
    monkeypatch.chdir(tmp_path)
    write_image("cube.fits", rng.standard_normal((5, 4, 6), np.float32))
    return tmp_path


def test_pinv_of_a_real_file_with_its_masks(data, tmp_path, gpu):
    names = {"sname_in": "respM", "sname_mask": "WFSmask", "sname_modemask": "DMmaskCTRL"}
    paths = {key: data / f"real/matrices/kalao_{name}.fits" for key, name in names.items()}
    words = [f"{key}={path}" for key, path in paths.items()] + [f"GPUindex={gpu_index(gpu)}"]
    done = fps("call", "pinv", *words, "sname_out=cm.fits", cwd=tmp_path)
    assert "modes kept: 127 of 144" in done.stderr
    matrix, mask, modemask = (read_image(path).data.astype(float) for path in paths.values())
    exact = np.linalg.pinv((matrix * mask).reshape(144, -1) * modemask.reshape(-1, 1), rtol=0.01)
    assert relative_error(read_image(tmp_path / "cm.fits").data, exact.T) < 1e-5
    assert {path.stem: read_image(path).data.shape for path in tmp_path.iterdir()} == {
        "cm": (144, 11, 22),
        "cm_sv": (1, 144),
        "cm_planevec": (127, 144),
        "cm_pixelvec": (127, 11, 22),
        "cm_check": (144, 144),
    }


def test_pca_and_coeff2map_give_a_file_back(files, gpu):
    on = {"GPUindex": gpu_index(gpu)}
    call("pca", {"sname_in": "cube.fits", "sname_out": "m.fits", "nmodes": 2} | on)
    coefficients = read_image("m_coeff.fits").data
    assert np.allclose(read_image("m_var.fits").data, coefficients.var(axis=0, ddof=1))
    write_image("series.fits", coefficients[:, None])
    streams = {"sname_in": "series.fits", "sname_modes": "m.fits", "sname_offset": "m_mean.fits"}
    fps("call", "coeff2map", *(f"{k}={v}" for k, v in (streams | on).items()), "sname_out=b.fits")
    whole = read_image("b.fits").data + read_image("m_residual.fits").data
    assert relative_error(whole, read_image("cube.fits").data) < 1e-5


@pytest.mark.parametrize("module", ["pinv", "pca"])
@pytest.mark.parametrize(
    ("values", "cause"),
    [
        # One plane, taken as a matrix by itself, would fit this mask.
        ({"sname_mask": "row.fits"}, r"sname_mask: .*6 values.*\(5, 4, 6\) call for 24"),
        ({"sname_mask": "absent.fits"}, "sname_mask: .*absent.fits"),
        ({"sname_in": "row.fits"}, r"sname_in: .*\(6,\) is neither"),
        ({"sname_out": "cube.fits"}, "would overwrite sname_in"),
        ({"sname_out": "link.fits"}, "would overwrite an input"),
        ({"GPUindex": 50}, "GPU 50 is not available"),
    ],
)
def test_a_call_that_is_refused_says_why_and_writes_nothing(files, module, values, cause):
    write_image("row.fits", np.ones(6))
    (files / "link.fits").symlink_to("cube.fits")
    before = {path: path.read_bytes() for path in files.glob("*.fits")}
    with pytest.raises(FpsError, match=cause):
        call(module, {"sname_in": "cube.fits", "sname_out": "out.fits"} | values)
    assert {path: path.read_bytes() for path in files.glob("*.fits")} == before


def test_pinv_feeds_a_chain_of_mvm_and_coeff2map(response, cam, rng, gpu):
    on = {"GPUindex": gpu_index(gpu)}
    inverter = FPS.create("i", "pinv", {"sname_in": "response", "sname_out": "cm"} | on)
    inverter.run_start()
    assert (inverter["status.kept"], inverter["status.method"]) == (5, "gram")
    assert inverter["status.condition"] == pytest.approx(
        np.linalg.cond(response.read().reshape(5, -1)), 1e-5
    )
    assert np.abs(Stream("cm_check").read() - np.eye(5)).max() < 1e-5
    inverter.wait(20)
    assert inverter.processinfo.message.startswith("finished; modes kept: 5 of 5")

    extract = {"sname_in": "cam", "sname_modes": "cm", "sname_outmodesval": "c"}
    expand = {"sname_in": "c", "sname_modes": "response", "sname_out": "map", "procinfo.after": "m"}
    first, second = FPS.create("m", "mvm", extract | on), FPS.create("e", "coeff2map", expand | on)
    first.run_start()
    assert first.processinfo.pid == second.processinfo.pid
    pokes, out = rng.standard_normal(5), Stream("map")
    seen = np.tensordot(pokes, response.read(), 1)
    assert relative_error(answer(cam, out, seen), seen) < 1e-5
    assert relative_error(Stream("c").read(), pokes) < 1e-5

    inverter["maxmodes"] = 2
    inverter.run_start()
    until(lambda: first["status.modes_cnt0"] == 2)
    assert relative_error(answer(cam, out, seen), seen) > 0.01


def test_a_failed_start_changes_no_stream(response, folder):
    Stream.create("m", data=np.ones(3))
    Stream.create("m_mean", data=np.ones((4, 6)))
    job = FPS.create("p", "pca", {"sname_in": "response", "sname_out": "m", "sname_mask": "m"})
    with pytest.raises(Refused, match=r"(?s)overwrite sname_mask.*call for 24, one per pixel"):
        job.run_start()
    job["sname_mask"] = "m_mean"
    before = sharing_files(folder)
    with pytest.raises(FpsError, match=r"m_mean.* would overwrite sname_mask"):
        job.run_start()
    assert sharing_files(folder) == before
    response.write(np.full(response.shape, np.nan))
    job["sname_mask"] = ""
    with pytest.raises(FpsError, match="120 values that are NaN"):
        job.run_start()
    assert Stream("m").shape == (3,)


def test_coeff2map_follows_its_modes_and_offset(response, rng, gpu):
    source = Stream.create("c", (1, 5), "float64")
    offset = Stream.create("flat", data=rng.standard_normal((4, 6)))
    streams = {"sname_in": "c", "sname_modes": "response", "sname_offset": "flat"}
    loop = FPS.create("e", "coeff2map", streams | {"sname_out": "map", "GPUindex": gpu_index(gpu)})
    loop.run_start()
    out = Stream("map")
    assert out.shape == (4, 6)
    assert (loop["status.path"] == "cpu") == (gpu is None)

    def is_right_for(modes):
        values = rng.standard_normal(5)
        exact = np.tensordot(values, modes, 1) + offset.read()
        return relative_error(answer(source, out, values), exact) < 1e-5

    assert is_right_for(response.read())
    offset.write(rng.standard_normal((4, 6)))
    response.write(modes := rng.standard_normal((5, 4, 6), np.float32))
    until(lambda: loop["status.modes_cnt0"] == response.cnt0)
    assert is_right_for(modes)
    response.write(modes * np.nan)
    until(lambda: "refused the new 'response'" in loop.processinfo.message)
    source.write(np.full((1, 5), np.nan))
    until(lambda: "1 frames dropped so far: result not finite" in loop.processinfo.message)
    assert is_right_for(modes)


def test_coeff2map_names_what_does_not_fit(response, cam):
    Stream.create("flat", (6, 4))
    streams = {"sname_in": "cam", "sname_modes": "response", "sname_offset": "flat"}
    with pytest.raises(Refused, match=r"(?s)sname_in: .*one per plane.*sname_offset: .*transpose"):
        FPS.create("e", "coeff2map", streams | {"sname_out": "map"}).run_start()


def test_conf_needs_no_numpy():
    imports = "import fpsframe.modules.linalg.module, fpsframe.modules.linalg.coeff2map"
    code = f"import sys; {imports}; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-P", "-c", code]).returncode == 0


def test_a_folder_is_taken_as_one_cube(files):
    cube = read_image("cube.fits").data
    (files / "frames").mkdir()
    for index, plane in enumerate(cube):
        write_image(f"frames/{index + 8}.fits", plane)
    for name, source in (("stacked.fits", "frames"), ("whole.fits", "cube.fits")):
        call("pinv", {"sname_in": source, "sname_out": name})
    np.testing.assert_array_equal(read_image("stacked.fits").data, read_image("whole.fits").data)
