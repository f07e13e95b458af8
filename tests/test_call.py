"""`fps call` on files, folders and cubes."""

import csv
import os
import pty
import subprocess
from contextlib import suppress

import imageio.v3
import numpy as np
import pytest
import tifffile
from support import EXAMPLES, FPS_COMMAND, fps, gpu_index, python, speckle

from fpsframe import BadFile, BadInput, FpsError, Stream, call, read_image, write_image

SHIFTS = [(0.6 * n, -0.3 * n) for n in range(12)]


@pytest.fixture
def series(tmp_path, monkeypatch):
    """A moving speckle, as base.tif and as the folder `frames`, in the working directory."""
    monkeypatch.chdir(tmp_path)
    cube = np.array([np.uint16(9000 + 1500 * speckle((70, 80), shift)) for shift in SHIFTS])
    (tmp_path / "frames").mkdir()
    for n, frame in enumerate(cube):
        write_image(f"frames/shot, {n}.tif", frame)
    (tmp_path / "frames/notes.txt").write_text("not an image")
    write_image("base.tif", cube[0])
    return cube


def rows_of(text):
    return list(csv.DictReader(text.splitlines()))


def test_a_folder_is_tracked_in_natural_order_to_a_csv_and_a_plot(series, tmp_path, gpu):
    (tmp_path / "points.csv").write_text("x,y\n30,30\n50.5,40\n1,1\n")
    words = ["sname_in=frames", "sname_base=base.tif", "sname_points=points.csv", "corrsize=5"]
    fps(
        "call",
        "normxcorr",
        *words,
        f"GPUindex={gpu_index(gpu)}",
        "sname_out=o.csv",
        "--plot",
        "o.png",
    )
    rows = rows_of((tmp_path / "o.csv").read_text())
    assert list(rows[0]) == ["frame", "x", "y", "dx", "dy", "peak", "status"]
    assert [row["frame"] for row in rows[::3]] == [f"shot, {n}.tif" for n in range(12)]
    np.testing.assert_allclose(
        [(float(r["dx"]), float(r["dy"])) for r in rows[1::3]], SHIFTS, atol=0.02
    )
    assert (rows[1]["x"], rows[2]["dx"], rows[2]["status"]) == ("50.5", "nan", "4")
    assert imageio.v3.imread("o.png").std() > 10


@pytest.mark.parametrize("cube", ["cube.fits", "cube.fits.gz", "cube.tif", "cube.npy"])
@pytest.mark.parametrize("result", ["o.fits", "o.npy", "o.tif"])
def test_a_cube_is_a_series_in_any_format(series, cube, result, monkeypatch):
    monkeypatch.setattr("fpsframe.calls.sources._BATCH_PIXELS", 5 * series[0].size)
    write_image(cube, series)
    steps = []
    values = {"sname_in": cube, "sname_ref": "base.tif", "sname_out": result}
    [written] = call("xcorr", values, progress=lambda *done: steps.append(done))
    assert (written.shape, steps) == ((12, 4), [(n, 12) for n in range(1, 13)])
    np.testing.assert_allclose(read_image(result).data.reshape(12, 4)[:, 1:3], SHIFTS, atol=0.06)


def test_a_cube_stays_whole_for_a_module_that_takes_it(series, module_file):
    write_image("cube.npy", series)
    summing = """
        module = Module("", {"cube": param.input_stream(""), "out": param.output_stream("")})

        @module.run
        def run(run):
            cube, out = run.input("cube"), run.output("out", (70, 80))
            return Step(lambda p: np.copyto(out, cube.sum(axis=0)))
    """
    call(module_file(summing), {"cube": "cube.npy", "out": "sum"})
    np.testing.assert_array_equal(Stream("sum").read(), series.sum(axis=0))


def test_a_frame_with_no_result_is_nan(series):
    frames = series[:3].astype(np.float32)
    frames[1, 0, 0] = np.nan
    write_image("cube.npy", frames)
    write_image("modes.npy", np.ones((2, 70, 80)))
    call("mvm", {"sname_in": "cube.npy", "sname_modes": "modes.npy", "sname_outmodesval": "o.npy"})
    np.testing.assert_allclose(np.load("o.npy")[:, 0, 0], frames.sum(axis=(1, 2)), rtol=1e-6)


def test_from_a_reference_to_slopes_by_files_alone(data, tmp_path):
    frames = data / "real/shack-hartmann"
    reference = f"sname_in={frames / 'mmirs_camera2_ref.fits'}"
    found = fps("call", "shgrid", reference, "sname_out=c.csv", "--plot", "c.svg", cwd=tmp_path)
    assert "pitch 22.7" in found.stderr
    words = [reference, "sname_centres=c.csv", "n_pixel=21", "bias=1240", "threshold=3000"]
    rows = rows_of(fps("call", "centroider", *words, "--plot", "s.png", cwd=tmp_path).stdout)
    assert list(rows[0]) == ["cell", "sx", "sy", "flux", "valid"]
    assert np.median([abs(float(row["sx"])) for row in rows if row["valid"] == "1"]) < 0.05
    assert sorted(path.name for path in tmp_path.iterdir()) == ["c.csv", "c.svg", "s.png"]


def test_the_other_drawings_and_outputs(series):
    write_image("cube.npy", series[:, :70, :70])
    values = {"sname_in": "cube.npy", "n_lenslet": 7, "n_pixel": 10, "sname_out": "s.fits"}
    written = call("centroider", values, plot="a.png")
    assert [read_image(name).data.shape for name, *_ in written] == [
        (12, 2, 7, 7),
        *[(12, 1, 7, 7)] * 2,
    ]
    call("xcorr", {"sname_in": "frames", "sname_ref": "base.tif", "sname_out": "x"}, plot="b.png")
    write_image("pupil.npy", np.ones((6, 6)))
    call("fried", {"sname_in": "pupil.npy", "n_lenslet": 3, "sname_out": "m"}, plot="c.png")
    assert (Stream("x").shape, Stream("m_actuators").read().sum()) == ((12, 4), 16)
    assert all(imageio.v3.imread(f"{name}.png").std() > 10 for name in "abc")


def test_a_failure_half_way_replaces_nothing(series, tmp_path):
    values = {"sname_in": "frames", "sname_base": "base.tif", "corrsize": 5, "sname_out": "o.npy"}
    (tmp_path / "o.npy").write_text("precious")
    before = sorted(os.listdir())
    write_image("frames/shot, 7.tif", series[7, :50])
    with pytest.raises(BadInput, match=r"shot, 7\.tif .* \(50, 80\)"):
        call("normxcorr", values, plot="o.png")
    (tmp_path / "frames/shot, 7.tif").unlink()
    (tmp_path / "o_points.npy").mkdir()
    with pytest.raises(FpsError, match="o_points"):
        call("normxcorr", values)
    assert (tmp_path / "o.npy").read_text() == "precious"
    assert sorted(os.listdir()) == sorted([*before, "o_points.npy"])


def test_an_input_is_never_overwritten(series, cam, folder):
    (folder / "alias.im.shm").symlink_to("cam.im.shm")
    for source, sink in (
        ("cam", "alias"),
        ("base.tif", "./base.tif"),
        ("frames", "frames/shot, 3.tif"),
    ):
        with pytest.raises(FpsError, match="overwrite"):
            call(EXAMPLES / "scale.py", {"sname_in": source, "sname_out": sink})


def test_a_plot_overwrites_no_input_and_joins_no_series(series):
    write_image("base.png", series[0])
    values = {"sname_in": "frames", "sname_ref": "base.png", "sname_out": "o.csv"}
    for picture in ("base.png", "frames/plot.png"):
        with pytest.raises(FpsError, match="overwrite"):
            call("xcorr", values, plot=picture)
    np.testing.assert_array_equal(read_image("base.png").data, series[0])


def test_each_frame_has_the_map_that_gave_its_result(series):
    tifffile.imwrite("stack.tif", series[[0, 5]], imagej=True, truncate=True)
    write_image("points.npy", [[40, 35]])
    values = {"sname_in": "stack.tif", "sname_base": "base.tif", "sname_points": "points.npy"}
    call("normxcorr", values | {"corrsize": 5, "sname_out": "o.npy", "sname_maps": "m.npy"})
    maps = np.load("m.npy")[:, 0]
    assert [np.argwhere(m == m.max())[0, 1] for m in maps] == [15, 12]
    np.testing.assert_allclose(maps.max(axis=(1, 2)), np.load("o.npy")[:, 0, 2], atol=1e-5)


def test_a_colour_array_is_no_series_and_an_unknown_ending_no_file(series):
    write_image("rgb.npy", np.zeros((70, 80, 3)))
    for source, sink, reason in (("rgb.npy", "o.npy", "colour"), ("frames", "./o.xlsx", "endings")):
        with pytest.raises(BadInput, match=reason):
            call("xcorr", {"sname_in": source, "sname_ref": "base.tif", "sname_out": sink})


def test_memory_does_not_grow_with_the_series(series):
    peak = """
        import fpsframe, resource
        values = {"sname_in": sys.argv[1], "sname_out": "o.fits", "n_lenslet": 64, "n_pixel": 2}
        fpsframe.call("centroider", values)
        print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
    """
    kibibytes = []
    for count in (10, 10, 2000):  # the first compiles
        np.save("cube.npy", np.ones((count, 128, 128), np.uint16))
        with python(peak, "cube.npy") as process:
            kibibytes.append(int(process.stdout.read()))
    assert read_image("o.fits").data.nbytes > 60e6
    assert kibibytes[2] - kibibytes[1] < 8000


def test_a_terminal_gets_a_progress_bar(series):
    ours, theirs = pty.openpty()
    command = [*FPS_COMMAND, "call", "xcorr", "sname_in=frames", "sname_ref=base.tif"]
    terminal = {"stderr": theirs, "env": os.environ | {"TERM": "xterm"}}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **terminal) as process:
        os.close(theirs)
        shown = b""
        with suppress(OSError):  # how a terminal says that it has been closed
            while True:
                shown += os.read(ours, 4096)
        os.close(ours)
        assert (b"100%" in shown, len(rows_of(process.stdout.read()))) == (True, 12)


POINTS = [[10.5, 20], [30, 1040.25]]


@pytest.mark.parametrize(
    "text",
    [
        "10.5,20\n30,1040.25",
        "\ufeffX,Y\r\n10.5,20\r\n\r\n,\r\n30,1040.25\r\n",
        "Points of run 7\n\nx;y\n10,5;20\n30;1040,25\n",
        'id,Y (px),X (px),note\n1,"20","10.5",a\n2,1040.25,30,\n',
        "# x y\n  1.05e1   20\n# moved\n 30  1040.25\n",
        " \tArea\tX\tY\n1\t0\t10.5\t20\n2\t0\t30\t1040.25\n",
        "\tx\ty\n0\t10.5\t20\n1\t30\t1040.25\n",
        "X (px) Y (px) id\n10.5 20 101\n30 1040.25 102\n",
        "10.5\t20\t\n30\t1040.25\t\n",
    ],
)
def test_a_point_list_as_people_save_it(tmp_path, text):
    (tmp_path / "p.CSV").write_text(text, newline="")
    assert read_image(tmp_path / "p.CSV").data.tolist() == POINTS


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("x,y\n1,2\n3\n", "line 3"),
        ("x,y\n1,\n3,4", "line 2"),
        ("1;1,040\n", "thousands"),
        ("x,y", "no rows"),
        ('"x" "y"\n"1" 200 300', "line up"),
        ("1,5;1.040\n", "both"),
        ("x,y\n#DIV/0!,2\n3,4", "line 2"),
    ],
)
def test_a_doubtful_point_list_is_refused(tmp_path, text, reason):
    (tmp_path / "p.csv").write_text(text)
    with pytest.raises(BadFile, match=reason):
        read_image(tmp_path / "p.csv")
