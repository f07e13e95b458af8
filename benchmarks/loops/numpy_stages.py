"""The formulas of `acquire`, `modalfilter` and `dmcomb` as one would write them in NumPy."""

import numpy as np

from fpsframe import Module, Step, param

module = Module(
    "A stage of the loop, in NumPy",
    {
        "sname_in": param.input_stream("Frames"),
        "sname_out": param.output_stream("Result"),
        "stage": param.choice(("acquire", "modalfilter", "dmcomb"), "Which formula"),
    },
)


@module.run
def run(run):
    frame = run.input("sname_in")
    out = run.output("sname_out", frame.shape)
    zeros, ones = np.zeros_like(out), np.ones_like(out)

    def acquire(p):
        lit = (frame - zeros) * ones
        np.subtract(lit / lit.sum(), zeros, out=out)

    def modalfilter(p):
        np.clip(zeros * out + ones * (zeros - frame), -ones, ones, out=out)

    def dmcomb(p):
        np.clip(frame + zeros + zeros, -1, 1, out=out)

    return Step({"acquire": acquire, "modalfilter": modalfilter, "dmcomb": dmcomb}[run["stage"]])
