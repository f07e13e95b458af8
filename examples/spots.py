"""A stand-in for a Shack-Hartmann camera: spots that wander as under a moving tilt."""

import numpy as np

from fpsframe import Module, Step, param

module = Module(
    "Make frames of a Shack-Hartmann sensor",
    {
        "sname_out": param.output_stream("Frames"),
        "n_lenslet": param.integer(8, "Lenslets along a side", min=1, max=100),
        "n_pixel": param.integer(8, "Pixels along a lenslet's side", min=4, max=32),
        "tilt": param.number(1.0, "How far the spots wander", min=0, max=2, unit="px", live=True),
        "phase": param.number(0.0, "Where they are on their circle", unit="rad", set_by="run"),
    },
)


def step(p, pixels, frame):
    p.phase = (p.phase + 0.01) % (2 * np.pi)
    across = np.exp(-((pixels - p.tilt * np.cos(p.phase)) ** 2) / 2)
    down = np.exp(-((pixels - p.tilt * np.sin(p.phase)) ** 2) / 2)
    frame[:] = 100 + 4000 * np.outer(down, across)


@module.run
def run(run):
    cell = np.arange(run["n_pixel"]) - (run["n_pixel"] - 1) / 2
    pixels = np.tile(cell, run["n_lenslet"])
    return Step(step, pixels, run.output("sname_out", (len(pixels), len(pixels)), np.uint16))
