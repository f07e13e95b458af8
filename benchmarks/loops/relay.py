"""A module that passes each frame on, so that only the framework is timed."""

from typing import Any

from fpsframe import Module, Run, Step, compiled, param

module = Module(
    "Pass frames on",
    {"sname_in": param.input_stream("Frames"), "sname_out": param.output_stream("The same")},
)


@compiled(checked=False)
def step(p: Any, frame: Any, out: Any) -> None:
    for i in range(frame.size):
        out[i] = frame[i]


@module.run
def run(run: Run) -> Step:
    frame = run.input("sname_in")
    return Step(step, frame.ravel(), run.output("sname_out", frame.shape, frame.dtype).ravel())
