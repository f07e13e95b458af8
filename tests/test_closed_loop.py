"""Whole loops: around the simulator, and around a plant that others wrote."""

import os
import re
import signal
import subprocess
import sys

import numpy as np
import pytest
from astropy.io import fits
from fpsframe.modules.simulator.wavefront import von_karman_screen
from support import EXAMPLES, python, speckle, until

from fpsframe import FPS, Stream, call

RATE = 4000


def create(name, module, after=None, **values):
    return FPS.create(name, module, values | ({"procinfo.after": after} if after else {}))


@pytest.fixture
def calibrated():
    """A stopped telescope and centroider, and a control matrix for them."""
    Stream.create("dm", (7, 7))
    sensor = {"n_lenslet": 6, "n_pixel": 8}
    still = {"atmosphere": False, "rate": RATE, "flux": 1e5, "diameter": 1.8, "seed": 0}
    telescope = create("telescope", "simulator", sname_dm="dm", sname_out="cam", **sensor, **still)
    sensor |= {"bias": 100, "threshold": 3, "minflux": 3e4}
    create("slopes", "centroider", "telescope", sname_in="cam", sname_out="slopes", **sensor)
    telescope.run_start()
    call("respmat", {"sname_in": "slopes", "sname_dm": "dm", "sname_out": "response", "ampl": 0.1})
    call("pinv", {"sname_in": "response", "sname_out": "control", "svdlim": 0.03})
    telescope.run_stop()
    return telescope


def add_controller(mvm_after, filter_after, **values):
    streams = {"sname_in": "slopes", "sname_modes": "control", "sname_outmodesval": "error"}
    create("mvm", "mvm", mvm_after, **streams)
    return create("filter", "modalfilter", filter_after, sname_in="error", sname_out="dm", **values)


def test_a_sine_is_rejected_as_the_transfer_function_says(calibrated, tmp_path):
    gain, mult = 0.3, 0.99
    loop = add_controller("slopes", "mvm", loopgain=gain, loopmult=mult)
    recorder = create("r", "recorder", "filter", sname_in="error", dirname=tmp_path, saveON=False)
    calibrated.update({"vibration": 0.1})
    calibrated.run_start()

    def amplitude(frequency):
        calibrated["frequency"] = frequency
        calibrated.wait(20, frames=100)
        recorder["saveON"] = True
        recorder.wait(20, frames=500)
        recorder["saveON"] = False
        until(lambda: list(tmp_path.glob("*.fits")))
        [file] = tmp_path.glob("*.fits")
        errors = fits.getdata(file)[:400, 0]
        file.unlink()
        return np.linalg.norm(np.exp(2j * np.pi * frequency / RATE * np.arange(400)) @ errors)

    uncorrected = amplitude(100)
    loop["loopON"] = True
    for delay, frequency in [(0, 40), (0, 400), (1, 20), (1, 100), (1, 400), (2, 300), (2, 1000)]:
        calibrated["delay"] = delay
        z = np.exp(2j * np.pi * frequency / RATE)
        # A command acts on the next frame at the soonest.
        rejection = abs(1 / (1 + gain * z ** -(1 + delay) / (1 - mult / z)))
        assert amplitude(frequency) / uncorrected == pytest.approx(rejection, rel=0.03)


def test_the_loop_lives_through_nan_lost_light_and_a_dead_stage(calibrated):
    loop = add_controller(None, None, loopgain=0.3, loopmult=0.99, looplimit=3, loopON=True)
    calibrated.update({"atmosphere": True, "rate": 1000})
    calibrated.run_start()
    FPS("mvm").run_start()
    loop.run_start()
    dm = Stream("dm")

    def corrects():
        assert abs(dm.read()).max() <= 3  # false for NaN too
        return calibrated["status.residual"] < 0.4 * calibrated["status.uncorrected"]

    until(corrects)
    calibrated["flux"] = 0
    until(lambda: not corrects() and abs(dm.read()).max() < 0.01)
    calibrated["flux"] = 1e5
    until(corrects)

    os.kill(FPS("mvm").processinfo.pid, signal.SIGKILL)
    until(lambda: not corrects())
    held, errors = dm.read(), Stream("error")
    for count in range(1, 4):
        errors.write(np.full(errors.shape, np.nan))
        loop.wait(20, values={"status.nonfinite": count})
    np.testing.assert_array_equal(dm.read(), held)
    FPS("mvm").run_start()
    until(corrects)
    assert loop.processinfo.state == "running"


def test_the_turbulence_has_von_karmans_structure_function(rng):
    from scipy.special import gamma, kv

    screens = np.array([von_karman_screen(512, 0.1, 10, rng) for _ in range(6)]) * 2 * np.pi / 0.5
    for steps in (3, 10, 30):
        x = 2 * np.pi * steps * 0.1 / 10
        exact = (
            0.1726 * 10 ** (5 / 3) * (1 - 2 ** (1 / 6) / gamma(5 / 6) * x ** (5 / 6) * kv(5 / 6, x))
        )
        found = np.mean((screens - np.roll(screens, steps, axis=2)) ** 2)
        assert found == pytest.approx(exact, rel=0.1)


def test_the_simulator_moves_spots_by_the_slope_and_has_the_noise_asked_for():
    tilt = np.tile(np.arange(11) * 0.1, (11, 1))  # µm, over lenslets of 0.3 m
    Stream.create("dm", data=tilt)
    values = {"sname_dm": "dm", "sname_out": "cam", "atmosphere": False, "readnoise": 3, "delay": 0}
    telescope = create("telescope", "simulator", flux=5000, **values)
    telescope.run_start()
    cam = Stream("cam")
    cells = np.array([cam.wait(20)[32:40, 32:40] for _ in range(400)]) - 100.0
    spot, places = cells.mean(axis=0), np.arange(8) - 3.5
    # Gaussians with a coupling of 0.15 add up to this at an actuator, and to its square in a plane.
    stroke = np.sum(0.15 ** np.arange(-4, 5) ** 2) * np.sqrt(np.pi / -np.log(0.15))
    motion = stroke * 0.1 / 0.3 / (0.5 * 4.848137)
    assert spot.sum() == pytest.approx(5000, rel=0.01)
    assert places @ spot.sum(axis=0) / spot.sum() == pytest.approx(motion, abs=0.01)
    assert places @ spot.sum(axis=1) / spot.sum() == pytest.approx(0, abs=0.01)
    assert np.mean(cells.var(axis=0) / (spot + 9)) == pytest.approx(1, abs=0.06)
    Stream("dm").write(tilt * np.nan)
    until(lambda: telescope["status.nonfinite"] > 3)
    wavefront = Stream("cam_wavefront").read()
    assert Stream("cam_residual").read() == pytest.approx(wavefront[wavefront != 0].std(), rel=0.03)


def test_the_loop_around_hcipy_raises_the_strehl_ratio():
    command = [sys.executable, EXAMPLES / "hcipy_loop.py"]
    printed = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    uncorrected, corrected = map(float, re.findall(r"loop: (\S+)", printed))
    assert uncorrected < 0.1 < 0.6 < corrected


def test_no_stage_allocates_for_a_frame(monkeypatch):
    Stream.create("dm", (11, 11))
    Stream.create("control", data=np.ones((5, 200), np.float32))
    Stream.create("modes", data=np.ones((5, 11, 11), np.float32))
    Stream.create("base", data=np.uint16(1000 + 100 * speckle((80, 80))))
    sensor = {"n_lenslet": 10, "n_pixel": 8, "noise": 0.1}
    statistics = {"option.PROCESS": True, "option.TRACEMODE": True}
    stages = {
        "simulator": {"sname_dm": "dm", "sname_out": "cam", "rate": 1e4},
        "acquire": {"sname_in": "cam", "sname_out": "signal"},
        "normxcorr": {"sname_in": "cam", "sname_base": "base", "sname_out": "a", "corrsize": 5},
        "xcorr": {"sname_in": "cam", "sname_ref": "base", "sname_out": "b"},
        "centroider": {"sname_in": "cam", "sname_out": "s", **sensor},
        "mvm": {"sname_in": "s", "sname_modes": "control", "sname_outmodesval": "e", **statistics},
        "modalfilter": {"sname_in": "e", "sname_out": "u", "loopON": True},
        "coeff2map": {"sname_in": "u", "sname_modes": "modes", "sname_out": "map"},
        "dmcomb": {"sname_in": "map", "sname_out": "dm"},
    }
    for before, (module, values) in zip([None, *stages], stages.items(), strict=False):
        create(module, module, before, **values)
    counting = """
        import threading
        from numba.core.runtime import rtsys

        def count():
            loop, counts = FPS("dmcomb"), []
            for _ in range(2):
                loop.wait(frames=300)
                counts.append(rtsys.get_allocation_stats().alloc)
            print(*counts, flush=True)

        threading.Thread(target=count).start()
        FPS("simulator").run()
    """
    monkeypatch.setenv("NUMBA_NRT_STATS", "1")
    with python(counting) as process:
        before, after = map(int, process.stdout.readline().split())
    assert after == before > 0
