"""A centroider and an mvm as a chain, held against float64. On a GPU the slopes stay there."""

import numpy as np
import pytest
from support import answer, gpu_index, plain_mvm, python, relative_error, until
from test_centroider_kernel import plain_centroids

from fpsframe import FPS, Stream

N, P, SOURCES, MODES = 31, 5, 2, 333
FRAME, SLOPES = (SOURCES * N * P, N * P), (2 * SOURCES, N, N)
FLOOD = """
    cam, frames = Stream('cam'), np.load(sys.argv[1])
    for n in range(10**9):
        cam.write(frames[n % len(frames)])
        until = time.perf_counter() + n % 97 * 2e-6
        while time.perf_counter() < until:
            pass
"""


class Bench:
    def __init__(self, gpu, rng):
        self.gpu, self.rng = gpu, rng
        self.cam = Stream.create("cam", FRAME, "uint16")
        self.modes = Stream.create("modes", data=self.new_modes())

    def new_modes(self):
        return self.rng.standard_normal((MODES, np.prod(SLOPES)), np.float32)

    def frame(self):
        return self.rng.integers(0, 4000, FRAME)

    def start(self, sensor=None, product=None):
        on = {"GPUindex": gpu_index(self.gpu)}
        cells = {"n_lenslet": N, "n_pixel": P, "n_source": SOURCES}
        sensor = {"sname_in": "cam", "sname_out": "slopes"} | cells | on | (sensor or {})
        ends = {"sname_in": "slopes", "sname_modes": "modes", "sname_outmodesval": "command"}
        self.sensor = FPS.create("sensor", "centroider", sensor)
        self.mvm = FPS.create(
            "m", "mvm", ends | on | {"procinfo.after": "sensor"} | (product or {})
        )
        self.sensor.run_start()
        self.slopes, self.command = Stream("slopes"), Stream("command")

    def exact(self, frame, **formula):
        slopes = plain_centroids(frame, N, P)[0] - (P - 1) / 2
        return plain_mvm(self.modes.read(), slopes, **formula)

    def check_a_frame(self, path="chain", **formula):
        frame = self.frame()
        found = answer(self.cam, self.command, frame)
        assert relative_error(found, self.exact(frame, **formula)) < 1e-5
        self.check_path(path)

    def check_path(self, path):
        until(lambda: self.mvm["status.path"] == ("cpu" if self.gpu is None else path))


@pytest.fixture
def bench(gpu, rng):
    return Bench(gpu, rng)


def test_every_option_of_the_centroider_reaches_slopes_and_command(bench, rng):
    dark, flat = rng.integers(0, 60, FRAME), rng.integers(2, 8, FRAME) / 4
    mask = rng.random((SOURCES, N, N)) > 0.3
    arrays = {"dark": dark, "flat": flat, "mask": mask, "ref": np.zeros((2, N, N))}
    streams = {name: Stream.create(name, data=array) for name, array in arrays.items()}
    numbers = {"bias": 3, "threshold": 20.5, "units": -0.5, "minflux": 1000, "minarea": 3}
    bench.start({f"sname_{name}": name for name in arrays} | numbers | {"swapxy": True})
    for _ in range(5):
        frame, reference = bench.frame(), rng.uniform(0, P, (2, N, N))
        frame[:P, : 2 * P], frame[P : 2 * P, :P], frame[2, 2] = 0, dark[P : 2 * P, :P] + 40, 9999
        reference[1, 0, 2] = np.nan
        streams["ref"].write(reference)
        command = answer(bench.cam, bench.command, frame)
        centroids, flux = plain_centroids(frame, N, P, 20.5, dark + 3, flat)
        valid = mask.copy()
        valid[0, 0, :2] = valid[0, 1, 0] = valid[:, 0, 2] = False  # hot, empty, faint, no reference
        slopes = np.where(valid[:, None], (centroids[:, ::-1] - reference) * -0.5, 0)
        np.testing.assert_allclose(bench.slopes.read(), slopes.reshape(SLOPES), atol=1e-5)
        np.testing.assert_allclose(Stream("slopes_flux").read(), flux, rtol=1e-5)
        np.testing.assert_array_equal(Stream("slopes_valid").read(), valid)
        assert relative_error(command, plain_mvm(bench.modes.read(), slopes)) < 1e-5
    bench.check_path("chain")


def test_the_products_calibrations_apply_from_the_next_frame(bench, rng):
    shapes = {"refin": SLOPES, "refout": (1, MODES), "intot": (1,)}
    values = {name: np.ones(shape) for name, shape in shapes.items()}
    values["mask"] = np.uint8(rng.random(SLOPES) > 0.3)
    streams = {name: Stream.create(name, data=array) for name, array in values.items()}
    bench.start(product={f"option.sname_{name}": name for name in values} | {"option.MODENORM": 1})
    for name in [*shapes, *shapes]:
        values[name] = rng.uniform(0.1, 0.2, shapes[name])
        streams[name].write(values[name])
        for _ in range(2):
            bench.check_a_frame(modenorm=True, **values)
    streams["intot"].write([0])
    bench.cam.write(bench.frame())
    until(lambda: bench.mvm["status.rejected"] == 1)
    streams["intot"].write(values["intot"])
    bench.check_a_frame(modenorm=True, **values)


def test_either_member_is_rebuilt_while_frames_come(bench):
    mask = Stream.create("mask", data=np.ones((N, N), np.uint8))
    bench.start({"sname_mask": "mask"})
    frame = bench.frame()
    for count in (2, 3):
        old = bench.exact(frame)
        bench.modes.write(bench.new_modes())
        mask.write(mask.read())
        new = bench.exact(frame)
        while (bench.mvm["status.modes_cnt0"], bench.sensor["status.mask_cnt0"]) != (count, count):
            found = answer(bench.cam, bench.command, frame)
            assert min(relative_error(found, exact) for exact in (old, new)) < 1e-5
        bench.check_a_frame()
    for dtype in ("uint16", "float32"):
        bench.cam = Stream.create("cam", data=frame.astype(dtype))
        assert relative_error(bench.command.wait(60), new) < 1e-5
        bench.check_a_frame()


def test_the_command_follows_the_published_slopes_whatever_made_them(bench):
    bench.start()
    bench.check_a_frame()
    bench.sensor["reset"] = True
    assert not bench.command.wait(20).any()
    bench.mvm.pause()
    for _ in range(3):
        answer(bench.cam, Stream("slopes"), frame := bench.frame())
    bench.mvm.resume()
    assert relative_error(bench.command.wait(20), bench.exact(frame)) < 1e-5
    bench.sensor["noise"] = 0.1
    found = answer(bench.cam, bench.command, frame)
    assert relative_error(found, plain_mvm(bench.modes.read(), bench.slopes.read())) < 1e-5
    assert relative_error(found, bench.exact(frame)) > 0.1
    bench.check_path("graph")
    bench.sensor["noise"] = 0
    bench.check_a_frame()


def test_the_graph_path_goes_by_way_of_the_host(bench):
    bench.start(product={"option.gpupath": "graph"})
    for _ in range(5):
        bench.check_a_frame("graph")


def check_whole_under_a_flood(frames, exact, out, tmp_path):
    np.save(tmp_path / "frames.npy", frames)
    with python(FLOOD, tmp_path / "frames.npy"):
        for _ in range(1000):
            found = out.wait(20)
            assert min(relative_error(found, whole) for whole in exact) < 1e-5


def test_a_camera_that_outruns_the_chain_tears_no_frame(bench, tmp_path):
    bench.start()
    frames = np.uint16([bench.frame() for _ in range(3)])
    check_whole_under_a_flood(frames, list(map(bench.exact, frames)), bench.command, tmp_path)


@pytest.mark.gpu
@pytest.mark.parametrize(("columns", "dtype"), [(1001, "f4"), (14401, "f4"), (14401, "i2")])
def test_a_camera_that_outruns_an_mvm_tears_no_frame(rng, tmp_path, columns, dtype):
    frames = rng.integers(-999, 999, (3, columns)).astype(dtype)
    modes = Stream.create("modes", data=rng.standard_normal((500, columns), np.float32)).read()
    Stream.create("cam", data=frames[0])
    streams = {"sname_in": "cam", "sname_modes": "modes", "sname_outmodesval": "out"}
    FPS.create("m", "mvm", streams | {"GPUindex": 0}).run_start()
    exact = [plain_mvm(modes, frame) for frame in frames]
    check_whole_under_a_flood(frames, exact, Stream("out"), tmp_path)
