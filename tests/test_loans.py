"""Frames that a step reads in their stream: none that was torn gives a result."""

import numpy as np
import pytest
from support import answer, until

from fpsframe import FPS, Stream

STALL = -1
BORROWER = f"""
    from fpsframe.native.memory import relax
    from fpsframe.streams.loans import Loan, lent_frame, was_whole

    module = Module("", {{
        "sname_in": param.input_stream(""),
        "sname_out": param.output_stream(""),
        "stalls": param.integer(0, "", set_by="run"),
    }})

    @compiled
    def step(p, loan, array, out):
        frame = lent_frame(loan, array)
        if frame[0, 0] == {STALL} and loan.pixels:
            p.stalls += 1
            while frame[0, 0] == {STALL}:
                relax()
        out[0], out[1] = frame.mean(), loan.pixels != 0
        return was_whole(loan)

    @module.run
    def run(run):
        loan = Loan(lambda pixels: pixels[0, 1] != 99)
        return Step(step, loan, run.input("sname_in", "f4", loan=loan), run.output("sname_out", 2))
"""


@pytest.fixture
def start(cam, module_file):
    def start(**values):
        streams = {"sname_in": "cam", "sname_out": "out"}
        loop = FPS.create("loop", module_file(BORROWER), streams | values)
        loop.run_start()
        return loop, Stream("out")

    return start


def test_a_torn_frame_is_missed_and_ever_more_are_copied_after_it(start, cam):
    loop, out = start()
    assert answer(cam, out, 5).tolist() == [5, True]
    for tears, copies in enumerate([1, 2, 4], 1):
        cam.write(np.full(cam.shape, STALL))
        until(lambda: loop["stalls"] == tears)  # noqa: B023
        assert [answer(cam, out, n).tolist() for n in range(copies)] == [
            [n, False] for n in range(copies)
        ]
    assert answer(cam, out, 6).tolist() == [6, True]
    info = loop.processinfo
    assert (info.loopcnt, info.missed, info.withheld, out.cnt0) == (9, 3, 0, 9)


def test_each_new_stream_is_lent_only_if_it_can_be(start, cam):
    _, out = start()
    for value, dtype, is_lent in [(99, "f4", False), (2, "f4", True), (3, "u2", False)]:
        Stream.create("cam", data=np.full(cam.shape, value, dtype))
        assert out.wait(20).tolist() == [value, is_lent]


@pytest.mark.parametrize("values", [{"everyframe": True}, {"triggermode": "delay"}])
def test_a_loop_that_could_not_do_without_a_frame_gets_copies(start, cam, values):
    _, out = start(**{f"procinfo.{key}": value for key, value in values.items()})
    cam.write(np.full(cam.shape, 7))
    until(lambda: out.read()[0] == 7)
    assert not out.read()[1]
