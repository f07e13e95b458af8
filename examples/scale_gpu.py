"""scale.py on a GPU, with CuPy.

fps create bright examples/scale_gpu.py sname_in=cam sname_out=bright
"""

import numpy as np

from fpsframe import Module, Step, param

module = Module(
    "Apply a gain on a GPU",
    {
        "sname_in": param.input_stream("Frames to scale"),
        "sname_out": param.output_stream("Scaled frames"),
        "gain": param.number(1.0, "Factor to apply", min=0, max=100, live=True),
        "GPUindex": param.gpu_index()._replace(default=0, min=0, max=98),
    },
)


@module.run
def run(run):
    import cupy

    cupy.cuda.Device(run.gpu).use()
    frame = run.input("sname_in", np.float32)
    out, on_card = run.output("sname_out", frame.shape), cupy.empty(frame.shape, np.float32)

    def step(p):
        on_card.set(frame)
        cupy.multiply(on_card, p.gain, out=on_card).get(out=out)

    return Step(step)
