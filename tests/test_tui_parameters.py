"""Editing parameters by the keyboard."""

from decimal import Decimal

import pytest
from fpsframe.tui import editing
from support import EXAMPLES, answer, fps
from tui_support import SMALL, driven, panel

from fpsframe import FPS, Stream, param

MODULE = """
    module = Module("Every type", {
        "sname_in": param.input_stream("Frames"),
        "loop.on": param.switch(False, "Close it"),
        "loop.gain": param.number(0.2, "Gain", min=0, max=0.35, unit="V"),
        "loop.law.order": param.integer(0, "Order", names=("first", "second")),
        "label": param.text("a\\x1bb", "Label"),
        "twice": param.number(0, "Derived", set_by="conf"),
    })

    @module.conf
    def conf(conf):
        conf["twice"] = 2 * conf["loop.gain"]
        if conf["loop.on"]:
            conf.note("loop.on", "mind the mirror")
            conf.hide("label")

    @module.run
    def run(run):
        return Step(lambda p: None)
"""


@pytest.fixture
def every(module_file):
    return FPS.create("every", module_file(MODULE), {"sname_in": "absent"})


@driven
async def test_an_edit_reaches_the_running_loop_and_a_locked_one_says_why(scale, cam):
    scale.run_start()
    out = Stream("out")
    async with panel(SMALL) as operator:
        await operator.press("enter")
        await operator.sees("Locked: it is not live; stop RUN first")
        await operator.press("enter")
        await operator.sees("sname_in: it is not live")
        await operator.press("down", "down", "down", "enter")
        await operator.answer("1000")
        await operator.sees("1000.0 is above[^$]*the maximum, 100")
        await operator.press("backspace", "backspace", "enter")
        await operator.sees(r"▌ +gain +10\.0 +live")
        assert (answer(cam, out, 2) == 20).all()
        await operator.press("z")
        await operator.sees("Undone: gain is 1.0")
        assert (answer(cam, out, 2) == 2).all()


@driven
async def test_each_type_has_its_editor(every, cam):
    Stream.create("dark", (4, 6))
    async with panel(SMALL) as operator:
        await operator.press("2")
        await operator.sees("▌ +sname_in +absent +✖ no stream 'absent'")
        await operator.press("enter")
        await operator.sees("cam +4x6 float32")
        await operator.press("r", "tab", "enter")
        await operator.sees("▌ +sname_in +dark +Frames")

        await operator.press("down", "down", "down", "down", "down", "enter")
        await operator.sees("Enter picks")
        await operator.press("down", "enter")
        await operator.sees("▌ +order +second")
        assert every["loop.law.order"] == 1

        await operator.press("down", "enter", "enter")
        await operator.sees(r"▌ +label +a\\x1bb")
        assert every["label"] == "a\x1bb"
        await operator.press("down")
        await operator.sees("Locked: it is an output, set by CONF")

        await operator.press("home", "down", "down", "space")
        await operator.sees("▌ +on +■ ON +! mind the mirror")
        assert "label" not in operator.screen
        await operator.press("v")
        await operator.sees(r"label .*\(hidden\)")
        await operator.press("left")
        await operator.sees("▌▸ loop +! mind the mirror")
        assert "gain" not in operator.screen


@driven
async def test_nudges_are_exact_stop_at_limits_and_are_undone_one_by_one(every):
    async with panel() as operator:
        await operator.press("2")
        await operator.find("gain")
        await operator.press("plus", "plus", "plus", "minus")
        await operator.sees(r"gain +0\.22 V")
        await operator.press("]", "plus", "plus")
        await operator.sees(r"gain +0\.35 V")
        assert every["twice"] == 0.7
        await operator.press("z", "z")
        await operator.sees(r"gain +0\.22 V")


@driven
async def test_a_change_from_the_command_line_appears_and_is_not_undone(every):
    async with panel() as operator:
        await operator.press("2")
        await operator.find("gain")
        await operator.press("plus")
        await operator.sees(r"gain +0\.21 V")
        fps("set", "every.loop.gain", "0.125")
        await operator.sees(r"gain +0\.125 V")
        await operator.press("z")
        await operator.sees("not undone: loop.gain was changed elsewhere")
        assert every["loop.gain"] == 0.125


@driven
async def test_keys_never_fall_on_a_neighbour_when_the_fps_goes(scale):
    other = FPS.create("other", EXAMPLES / "scale.py")
    async with panel() as operator:
        await operator.press("2", ".", "down", "down", "down")
        await operator.sees("scale +○ stopped[^$]*▌ +gain")
        before = other.as_dict()
        scale.remove()
        await operator.sees("scale is gone")
        await operator.press("plus", "R")
        await operator.sees("no FPS 'scale'")
    assert (other.as_dict(), other.processinfo.pid) == (before, None)


@pytest.mark.parametrize(
    ("declared", "value", "step"),
    [
        (param.number(0, ""), 0.25, "0.01"),
        (param.number(0, ""), -4000.0, "100"),
        (param.number(0, ""), 0.0, "0.1"),
        (param.number(0, "", min=0, max=0.01), 0.0, "0.0001"),
        (param.seconds(0, ""), 0.0, "0.0001"),
        (param.integer(0, ""), 5000, "1"),
    ],
)
def test_the_first_nudge_suits_the_value(declared, value, step):
    assert editing.natural_step(declared, value) == Decimal(step)
