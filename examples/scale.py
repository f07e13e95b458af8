"""A module in plain NumPy.

fps create bright examples/scale.py sname_in=cam sname_out=bright
"""

import numpy as np

from fpsframe import Module, Step, param

module = Module(
    "Subtract a bias and apply a gain",
    {
        "sname_in": param.input_stream("Frames to scale"),
        "sname_out": param.output_stream("Scaled frames"),
        "bias": param.number(0.0, "Level to subtract", unit="counts", live=True),
        "gain": param.number(1.0, "Factor to apply", min=0, max=100, live=True),
    },
)


def step(p, frame, out):
    out[:] = p.gain * (frame - p.bias)


@module.run
def run(run):
    frame = run.input("sname_in", np.float32)
    return Step(step, frame, run.output("sname_out", frame.shape))
