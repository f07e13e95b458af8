"""Processes that die or stop on a card, a full card, new streams. Nothing else may use it."""

import os
import re
import signal
from contextlib import contextmanager

import numpy as np
import pytest
from support import answer, fps, plain_mvm, python, relative_error, until

from fpsframe import FPS, Stream

pytestmark = pytest.mark.gpu

STREAMS = {"sname_in": "cam", "sname_modes": "modes", "sname_outmodesval": "out", "GPUindex": 0}
CAMERA = """
    cam = Stream('cam')
    while True:
        cam.write(np.ones(cam.shape))
        time.sleep(0.001)
"""
FILL = """
    import cupy

    def fill():
        taken, size = [], 2**40
        while size >= 512:
            try:
                taken.append(cupy.cuda.Memory(size))
            except cupy.cuda.runtime.CUDARuntimeError:
                size //= 2
        return taken
"""
HOG = f"""{FILL}
    taken = fill()
    print('full')
    input()
"""
KERNELS_ON_A_FULL_CARD = f"""{FILL}
    from fpsframe import FpsError
    from fpsframe.modules.centroider import Centroider
    from fpsframe.modules.linalg import pinv
    from fpsframe.modules.mvm import MVM
    from fpsframe.modules.normxcorr import NormXCorr
    from fpsframe.modules.xcorr import XCorr

    image = np.random.default_rng(0).random((1000, 1000), np.float32)
    uses = [
        lambda: MVM(image, 0)(image[0]),
        lambda: Centroider(100, 10, dark=image / 9, gpu=0)(image).slopes,
        lambda: NormXCorr(image, [(500, 500)], 5, gpu=0)(image).peak,
        lambda: XCorr(image, shift=False, gpu=0)(image).score,
        lambda: pinv(image, gpu=0).inverse,
    ]
    taken = fill()
    for use in uses:
        try:
            use()
        except FpsError as error:
            print(error)
    taken.clear()
    print(all(np.isfinite(use()).all() for use in uses))
"""
NO_ROOM = r"GPU 0 has no room for (.*): [\d,]+ of its [\d,]+ bytes are free"


@pytest.fixture
def card():
    """As NVML sees it, which unlike CUDA leaves this process off the card."""
    import pynvml

    class Card:
        def is_busy(self):
            return pynvml.nvmlDeviceGetUtilizationRates(handle).gpu > 90

        def is_idle(self):
            return pynvml.nvmlDeviceGetUtilizationRates(handle).gpu == 0

        def used(self):
            return pynvml.nvmlDeviceGetMemoryInfo(handle).used

    pynvml.nvmlInit()
    handle = pynvml.nvmlDeviceGetHandleByIndex(0)
    return Card()


@pytest.fixture
def modes(rng):
    Stream.create("cam", 9000, "float32")
    return Stream.create("modes", data=rng.standard_normal((1000, 9000), np.float32))


@pytest.fixture
def loop(modes):
    return FPS.create("m", "mvm", STREAMS)


def check_a_frame(matrix):
    frame = np.linspace(-1, 2, 9000, dtype=np.float32)
    found = answer(Stream("cam"), Stream("out"), frame)
    assert relative_error(found, plain_mvm(matrix, frame)) < 1e-5


@contextmanager
def full_card():
    with python(HOG) as hog:
        assert hog.stdout.readline() == "full\n"
        yield


def test_killing_a_resident_kernels_process_frees_the_card(card, loop, modes):
    before = card.used()
    loop.run_start()
    with python(CAMERA):
        until(card.is_busy)
        assert card.used() > before + modes.read().nbytes
        os.kill(loop.processinfo.pid, signal.SIGKILL)
        until(lambda: card.is_idle() and card.used() <= before)
    loop.run_start()
    check_a_frame(modes.read())
    until(lambda: loop["status.path"] == "resident")


def test_a_stopped_process_leaves_the_card_idle_and_goes_on_rightly(card, loop, modes):
    loop.run_start()
    with python(CAMERA):
        for _ in range(2):
            until(card.is_busy)
            os.kill(loop.processinfo.pid, signal.SIGSTOP)
            until(card.is_idle)
            out = Stream("out")
            os.kill(loop.processinfo.pid, signal.SIGCONT)
            assert relative_error(out.wait(20), plain_mvm(modes.read(), np.ones(9000))) < 1e-5


def test_each_kernel_names_the_size_that_a_full_card_refuses_and_recovers():
    with python(KERNELS_ON_A_FULL_CARD) as process:
        *refusals, recovered = process.stdout.read().splitlines()
    wanted = [re.fullmatch(NO_ROOM, refusal)[1] for refusal in refusals]
    assert len(wanted) == 5
    assert all(re.fullmatch(r"[\d,]+ bytes more", words) for words in wanted), wanted
    assert recovered == "True"


def test_a_start_on_a_full_card_says_so(loop, modes):
    with full_card():
        assert re.search(NO_ROOM, fps("runstart", "m", status=1).stderr)
        words = ["sname_in=modes", "sname_out=inverse", "GPUindex=0"]
        assert re.search(NO_ROOM, fps("call", "pinv", *words, status=1).stderr)
    loop.run_start()
    check_a_frame(modes.read())


def test_a_matrix_that_the_card_has_no_room_for_is_refused_and_the_old_one_kept(loop, modes):
    loop.run_start()
    old = modes.read()
    with full_card():
        modes.write(-old)
        until(lambda: re.search(f"kept the old: {NO_ROOM}", loop.processinfo.message))
        check_a_frame(old)
    modes.write(2 * old)
    until(lambda: loop["status.modes_cnt0"] == 3)
    check_a_frame(2 * old)


@pytest.mark.parametrize("on_disk", [False, True])
def test_a_wide_product_follows_new_streams_and_outlives_a_nan(on_disk, tmp_path, monkeypatch, rng):
    if on_disk:  # where the card may not be let at a stream
        monkeypatch.setenv("MILK_SHM_DIR", str(tmp_path))
    modes = Stream.create("modes", data=rng.standard_normal((300, 9000), np.float32)).read()
    Stream.create("cam", 9000, "float32")
    loop = FPS.create("m", "mvm", STREAMS)
    try:
        loop.run_start()
        out = Stream("out")
        for count, dtype in enumerate(["f4", "f4", "f8", "f2", "f4"], 1):
            frame = rng.standard_normal(9000).astype(dtype)
            cam = Stream.create("cam", data=frame)
            assert relative_error(out.wait(60), plain_mvm(modes, frame)) < 1e-5
            cam.write(np.full(frame.nbytes, 0xFF, np.uint8).view(dtype))
            until(lambda: loop["status.rejected"] == count)  # noqa: B023
            assert relative_error(answer(cam, out, -frame), plain_mvm(modes, -frame)) < 1e-5
        until(lambda: loop["status.path"] == "resident")
    finally:
        loop.remove(force=True)


def test_two_loops_on_one_card_each_do_every_frame(loop, modes, rng):
    Stream.create("cam2", 9000, "float32")
    second = FPS.create("m2", "mvm", STREAMS | {"sname_in": "cam2", "sname_outmodesval": "out2"})
    loop.run_start()
    second.run_start()
    cams, outs = [Stream("cam"), Stream("cam2")], [Stream("out"), Stream("out2")]
    frames = rng.standard_normal((7, 9000), np.float32)
    exact = [plain_mvm(modes.read(), frame) for frame in frames]
    for n in range(500):
        for k, cam in enumerate(cams):
            cam.write(frames[(n + k) % 7])
        for k, out in enumerate(outs):
            assert relative_error(out.wait(20), exact[(n + k) % 7]) < 1e-5
    for each in (loop, second):
        assert (each.processinfo.loopcnt, each.processinfo.missed) == (500, 0)
        assert each["status.path"] == "graph"
