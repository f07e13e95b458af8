"""Calibrate and close a loop around hcipy_bench.py, and print the Strehl ratio before and after."""

import os
import tempfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np

import fpsframe
from fpsframe import FPS, Stream


def long_exposure_strehl(frames=150):
    psf = Stream("camera_psf")
    return np.mean([psf.wait(60) for _ in range(frames)], axis=0).max()


def close_the_loop(start):
    for channel in ("loop", "poke"):
        Stream.create(channel, (12, 12))
    start("dm", "dmcomb", sname_in="loop", sname_poke="poke", sname_out="mirror", stroke=3)
    bench = Path(__file__).with_name("hcipy_bench.py")
    bench = start("bench", bench, sname_dm="mirror", sname_out="camera", atmosphere=False)

    sensor = {"n_lenslet": 11, "n_pixel": 12, "threshold": 20, "minflux": 4000, "refframes": 10}
    slopes = start("slopes", "centroider", sname_in="camera", sname_out="slopes", **sensor)
    slopes["takeref"] = True
    slopes.wait(60, values={"status.refframes_left": 0})

    poking = {"sname_dm": "poke", "ampl": 0.05, "frames": 1, "maxdelay": 5}
    start("measure", "respmat", sname_in="slopes", sname_out="response", **poking).wait()
    fpsframe.call("pinv", {"sname_in": "response", "sname_out": "control", "svdlim": 0.05})

    start("error", "mvm", sname_in="slopes", sname_modes="control", sname_outmodesval="error")
    gains = {"loopgain": 0.4, "loopmult": 0.995, "looplimit": 3}
    integrator = start("filter", "modalfilter", sname_in="error", sname_out="loop", **gains)

    bench["atmosphere"] = True
    print(f"Strehl ratio, open loop: {long_exposure_strehl():.3f}")
    integrator["loopON"] = True
    integrator.wait(60, frames=20)
    print(f"Strehl ratio, closed loop: {long_exposure_strehl():.3f}")


with tempfile.TemporaryDirectory(dir="/dev/shm") as folder, ExitStack() as cleanup:
    os.environ["MILK_SHM_DIR"] = folder  # of its own, so that these short names are free

    def start(name, module, **values):
        fps = FPS.create(name, module, values)
        cleanup.callback(fps.remove, force=True)
        fps.run_start()
        return fps

    close_the_loop(start)
