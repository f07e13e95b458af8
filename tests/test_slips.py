"""A newcomer's mistakes give an error that says what to do, never a wrong result."""

import numpy as np
import pytest
from support import answer, fps, speckle

from fpsframe import FPS, BadInput, FpsError, Stream, call, stream_names, write_image

MODULE = """
    module = Module("", {{
        "sname_in": param.input_stream(""),
        "sname_out": param.output_stream(""),
        "tau": param.number(1, "", live=True),
        "status.peak": param.number(0, "", set_by="run"),
    }})

    {decorator}
    def step(p, frame, out):
        {body}

    module.run(lambda run: Step(step, run.input("sname_in"), run.output("sname_out", (4, 6))))
"""
STREAMS = {"sname_in": "cam", "sname_out": "out"}


@pytest.mark.parametrize("decorator", ["", "@compiled"])
@pytest.mark.parametrize(
    ("body", "advice"),
    [
        ("out = frame * 2", r"line 13: `out = ...` leaves .* write `out\[:\] = ...`"),
        ("p.tau += 1", 'p.tau only if it is declared set_by="run"'),
        ("out[:] = p.Tau", "did you mean 'tau'"),
        ("p.status.peak = 1", "did you mean 'status_peak'"),
    ],
)
def test_a_slip_in_a_step_is_refused_with_its_line(cam, module_file, decorator, body, advice):
    with pytest.raises(BadInput, match=advice):
        call(module_file(MODULE.format(decorator=decorator, body=body)), STREAMS)
    assert stream_names() == ["cam"]


def test_what_only_looks_like_a_slip_runs(cam, module_file):
    body = "out = out.ravel(); frame = frame.ravel(); out[:] = p.status_peak = p.tau"
    call(module_file(MODULE.format(decorator="", body=body)), STREAMS)
    assert (Stream("out").read() == 1).all()


def test_an_index_out_of_bounds_fails_the_loop(cam, module_file):
    file = module_file(MODULE.format(decorator="@compiled", body="out[int(frame[0, 0]), 0] = 7"))
    loop = FPS.create("loop", file, STREAMS)
    loop.run_start()
    assert answer(cam, Stream("out"), 3)[3, 0] == 7
    cam.write(np.full(cam.shape, 4))
    with pytest.raises(FpsError, match="out of bounds"):
        loop.wait(20)


def test_a_call_names_a_format_that_it_lacks_and_points_that_it_lost(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_image("base.npy", speckle((99, 99)))
    (tmp_path / "mm.csv").write_text("1.5,2.5\n3,4\n")
    words = ["call", "normxcorr", "sname_in=base.npy", "sname_base=base.npy"]
    assert ".csv" in fps(*words, "sname_out=field.xlsx", status=1).stderr
    assert not stream_names()
    remarks = fps(*words, "sname_points=mm.csv").stderr
    assert "0 of 2 points followed in the last image; 2 are outside the image" in remarks
    assert "followed" not in fps(*words).stderr


def test_commands_that_are_nearly_right_get_the_right_hint(scale):
    assert "did you mean 'runstop'" in fps("stop", "scale", status=2).stderr
    assert "fps set scale.gain 2" in fps("set", "scale", "gain", "2", status=1).stderr
