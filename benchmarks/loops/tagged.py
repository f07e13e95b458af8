"""A stage whose output shows the value in use, and which counts torn inputs."""

import time

import numpy as np

from fpsframe import Module, Step, compiled, param

TAGS = 2**20

module = Module(
    "Append a tag to each pixel",
    {
        "sname_in": param.input_stream("Frames whose pixels are all alike"),
        "sname_out": param.output_stream("Each pixel times 2^20, plus the tag"),
        "tag": param.integer(0, "What is appended", min=0, max=TAGS - 1, live=True),
        "label": param.text("", "Text that goes with the tag", live=True),
        "torn": param.integer(0, "Inputs with two values", set_by="run"),
        **{f"spare{n}": param.integer(0, "For other writers", live=True) for n in range(35)},
    },
)


@module.conf
def conf(conf):
    if conf["tag"]:
        time.sleep(0.002)  # under the writers' lock, so that signals land there too


@compiled(checked=False)
def step(p, frame, out):
    unlike = 0
    for i in range(frame.size):
        unlike |= frame[i] ^ frame[0]
        out[i] = frame[i] * TAGS + p.tag
    p.torn += unlike != 0


@module.run
def run(run):
    frame = run.input("sname_in", np.int64)
    return Step(step, frame.ravel(), run.output("sname_out", frame.shape, np.int64).ravel())
